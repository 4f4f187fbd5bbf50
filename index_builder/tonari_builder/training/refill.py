"""Puts changed rows into lists that are already trained, and measures that recall still holds."""

import math
from dataclasses import replace
from functools import partial
from statistics import fmean, pstdev

import numpy as np

from tonari_builder.threads import in_threads
from tonari_builder.training import judging
from tonari_builder.training.drawing import Sampler
from tonari_builder.training.lists.encoding import StoredEncoder
from tonari_builder.training.lists.filling import write_lists
from tonari_builder.training.searching import TrialSearch
from tonari_builder.training.tuning import Tuned, Tuner
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.format.reach import DOT_SEARCH, REACH
from tonari_index.native.kernel import Rows
from tonari_index.recall import mixed, workloads
from tonari_index.search.metrics import METRICS
from tonari_index.search.segment import open_segment

# A spot check asks this many of each workload, and this share of them is about the new rows.
SPOT_QUERIES, SPOT_NEW = 64, 0.25
# Past this many standard errors below the target, it gives way to the full measurement.
SUSPECT = 2.0


def refill(
    tuner: Tuner, old: Files, manifest: Manifest, owners: Rows, new: Rows, in_full: bool
) -> tuple[Tuned, bool] | None:
    """Also returns whether recall was measured in full. `None` if it fell short.

    `old` and `manifest` are those of the earlier index, or of one shard. `owners` has each row's
    list, and `new` are the rows that are likeliest to be missed.
    """
    goal, folder, live = tuner.goal, tuner.folder, tuner.live
    # Unlike a build, each compaction is checked on other queries than the last.
    sampler = replace(tuner.sampler, rng=np.random.default_rng())
    trained = StoredEncoder.read(old), owners[:, None]
    write_lists(*trained, tuner.vectors, live, METRICS[goal.metric], folder, tuner.progress)
    for name in filter(old.has, (REACH, DOT_SEARCH)):
        (folder / name).write_bytes(old.mapped(name).read())

    tuner.progress("Measuring recall", 0, None)
    plain = replace(manifest, precomputed=0)
    segment = open_segment(plain, tuner.files, tuner.vectors, tuner.numbers, "kernel")
    metrics = workloads.metrics_of(goal.metric)
    trials = [TrialSearch(segment.scorer, it, segment.planners[METRICS[it]]) for it in metrics]
    is_sound = partial(_passes_spot_check, sampler, new, goal.recall)
    recall = dict(manifest.recall)
    if in_full := in_full or not all(map(is_sound, trials)):
        for trial in trials:
            fresh = sampler.fresh(trial)
            measured = judging.measure(trial, fresh, fresh.measured, goal.recall, each=True)
            for name, found in measured.items():
                if found < goal.recall - workloads.SLACK / 2 and not goal.allow_low_recall:
                    return None
                recall[workloads.named_for(name, trial.metric.name, goal.metric)] = found
    tuned = Tuned(manifest.stop_rule, recall)
    if goal.table_width:
        tuned = tuner.add_table(tuned, trials[0], sampler.fresh(trials[0]))
    return tuned, in_full


def _passes_spot_check(sampler: Sampler, new: Rows, target: float, trial: TrialSearch) -> bool:
    pool, about_new = sampler.rows(), int(SPOT_QUERIES * SPOT_NEW)
    if len(new):
        pool[:about_new] = sampler.rng.choice(new, about_new)
    fresh = sampler.around(trial, pool)
    names = [it for it in fresh.measured if it not in (*workloads.FAR, *mixed.NAMES)]
    recalls = in_threads(trial.recalls, fresh.draw(dict.fromkeys(names, SPOT_QUERIES)).values())
    return all(fmean(it) >= target - SUSPECT * pstdev(it) / math.sqrt(len(it)) for it in recalls)
