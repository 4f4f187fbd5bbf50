"""Check the on-disk benchmark's counting against known reads, and run all of it on small data."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.disk import page_cache, timing
from benchmarks.peers import systems
from benchmarks.peers.corpus import Corpus, Extras
from benchmarks.peers.system import Setting, System
from benchmarks.peers.trials import Trial
from benchmarks.peers.workloads import WORKLOADS, draw_workloads

FILE_BYTES = 1 << 20
ROWS = np.random.default_rng(0).standard_normal((1500, 64), np.float32)
KEYS = [f"k{row}" for row in range(len(ROWS))]


@pytest.fixture
def on_a_disk(tmp_path):
    if not page_cache.can_evict(tmp_path):
        pytest.skip("The temporary folder is not on a local disk.")
    return tmp_path


class ReadsFiles(System):
    """Each query reads as many whole files as its setting's effort."""

    label, packages = "Reader", ()

    def recipe(self):
        return ""

    def build(self, threads):
        for number in range(3):
            (self.folder / str(number)).write_bytes(os.urandom(FILE_BYTES))

    def ways(self, workload):
        return []

    def searcher(self, setting):
        return lambda _: [(self.folder / str(it)).read_bytes() for it in range(setting.effort)]


def test_every_cold_query_reads_afresh_at_a_setting_that_reaches_the_recall(on_a_disk):
    corpus = Corpus("noise", ROWS, KEYS)
    [workload] = draw_workloads(corpus, ["page-100"], 12, on_a_disk)
    (system := ReadsFiles(corpus, on_a_disk)).built(threads=1)
    short, enough = Trial(Setting("a", 0, 1), 0.9, 12, 0), Trial(Setting("a", 0, 3), 0.96, 12, 0)
    cold, warm, _ = timing.time_workload(workload, {system: [short, enough]}, 1)["Reader"]
    assert cold.recall == warm.recall == 0.96
    assert cold.bytes == pytest.approx(3 * FILE_BYTES, rel=0.1)
    assert warm.bytes < FILE_BYTES / 2
    opening = timing.opening(system, short.setting, workload.queries[0])
    assert opening.bytes == pytest.approx(FILE_BYTES, rel=0.5)


def test_each_way_of_asking_lancedb_can_give_the_true_page(tmp_path):
    pytest.importorskip("lance")
    extras = Extras(None, ROWS[:10] + 0.5, {"kind": [str(it % 7) for it in range(len(ROWS))]})
    corpus = Corpus("noise", ROWS, KEYS, extras)
    (peer := systems.named("lancedb")(corpus, tmp_path)).built(threads=1)
    with peer.opened():
        for workload in draw_workloads(corpus, WORKLOADS, 10, tmp_path):
            for way in peer.ways(workload):
                search = peer.searcher(Setting(way.name, corpus.count, way.max_effort))
                recalls = [workload.recall(*it) for it in enumerate(map(search, workload.queries))]
                if "re-rank" in way.name:
                    assert min(recalls) == 1, (workload.name, way.name)
                # The codes alone cannot order the rows of a deep page, whose scores are close.
                elif workload.name in ("plain", "random-10k", "vector-where"):
                    assert np.mean(recalls) > 0.5, (workload.name, way.name)


def test_one_command_measures_an_index_whose_rows_do_not_fit(on_a_disk):
    np.save(on_a_disk / "noise.npy", ROWS)
    (on_a_disk / "keys.txt").write_text("\n".join(KEYS))
    names = ["near-100", "opposite", "mixed-10"]
    command = [sys.executable, "-m", "benchmarks.disk", on_a_disk / "noise.npy"]
    command += [on_a_disk / "keys.txt", "--cache", on_a_disk, "--memory", "300kB", "--compare"]
    command += ["--queries", "20", "--turn", "0.002", "--workloads", *names]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = (line.strip("| ").split(" | ") for line in done.stdout.splitlines())
    rows = {name: cells for name, *cells in lines}
    for name in names:
        recall, read, _, _, peak = map(float, rows[name])
        assert recall >= 0.9
        assert read > 0
        assert peak > 20
