"""Merging all of a build's segments into one, while later ones go on being sealed."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tonari_builder.live.drafts import Draft, OpenBuild, after
from tonari_builder.live.segments.folding import Folded, Folding
from tonari_builder.query_samples import SAMPLES, read_samples
from tonari_builder.training.allowance import Needs
from tonari_builder.training.tuning import Goal, Tuner, is_about_search, with_searches
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.format.files import check_file
from tonari_index.format.layout import files_in, is_about_model, prefix_of
from tonari_index.format.manifest import Manifest
from tonari_index.format.residency import Size
from tonari_index.machine import give_back_memory
from tonari_sources.ingest import Extent
from tonari_sources.progress import Progress

# Making the search has this share of the bound. The rest is for the old rows' places, and seals.
SEARCH_SHARE = 0.75


def check_memory(manifest: Manifest, memory: Size | None) -> None:
    """Refuses a bound that would be too small to build one shard, with its largest attribute."""
    assert manifest.live
    sizes = Counter[str]()
    for name, it in manifest.files.items():
        sizes[name.partition(".")[0]] += it["size"]
    item_bytes = max((it for name, it in sizes.items() if "attribute-" in name), default=0)
    text = sum(it["size"] for name, it in manifest.files.items() if name.endswith("keys.text.npy"))
    count = manifest.count + sum(it.vectors for it in manifest.live.segments)
    rows = math.ceil(count / max(len(manifest.shards), 1))
    extent = Extent(rows, True, manifest.dimensions, text / max(count, 1))
    Needs(memory, manifest.metric, item_bytes, aliases=0).check(extent)


class FullMerge:
    """It is begun and ended while nothing else compacts the build, and does its work between."""

    def __init__(self, build: OpenBuild, folder: Path) -> None:
        self.build, self.frozen = build, len(build.live.segments)
        # The build's own folder is about to be replaced, and its ledgers to be given a tail.
        self._old, self.draft = Draft(folder / "old"), Draft(folder / "new")
        self._old.keep(build, [""])
        self._pinned = Draft(folder / "later")
        own = zip(build.ledgers, build.shards, strict=True)
        self._ledgers = [Ledger(it.stack, build.manifest, shard) for it, shard in own]

    def write(self, progress: Progress) -> OpenBuild:
        """Writes the new first segment."""
        manifest, live, old = self.build.manifest, self.build.live, self._old.folder
        goal = Goal(
            recall=manifest.recall_target,
            metric=manifest.metric,
            table_width=live.precompute,
            allow_low_recall=live.allow_low_recall,
            is_live=True,
            is_sharded=bool(manifest.shards),
            memory=max(int(self.build.memory * SEARCH_SHARE), 1),
        )
        samples = {n: it for n, it in manifest.files.items() if fnmatch(n, SAMPLES.format("*"))}
        for name, expected in samples.items():
            check_file(old / name, expected)
        tuner = partial(Tuner, goal=goal, samples=read_samples(old), progress=progress)
        parts = [self._fold(it, tuner, progress) for it in range(len(self._ledgers))]
        self.draft.link(old, samples)
        self.draft.link(old, {n: it for n, it in manifest.files.items() if is_about_model(n)})
        notes = manifest.notes
        if any(it.is_retrained for it in parts):
            about_search = dict.fromkeys(note for it in parts for note in it.tuned.notes)
            notes = [*(it for it in notes if not is_about_search(it)), *about_search]
        wear, now = [it.drift for it in parts], int(time.time())
        manifest = replace(
            manifest,
            notes=notes,
            aliases=sum(it.aliases for it in parts),
            attributes=manifest.kinds,
            live=replace(live, version=self.build.version, wear=wear, merged_at=now, segments=[]),
        )
        manifest = with_searches(manifest, [it.items for it in parts], [it.tuned for it in parts])
        return self.draft.opened(manifest, self.build)

    def _fold(self, number: int, tuner: Callable[..., Tuner], progress: Progress) -> Folded:
        manifest, shard, old = self.build.manifest, self.build.shards[number], self._old.folder
        progress("Writing", number, len(manifest.shards) or None)
        self.build.release()
        (new := self.draft.folder / (prefix := prefix_of(shard))).mkdir(exist_ok=True)
        folded = Folding(self._ledgers[number], manifest, number, new).write(tuner)
        give_back_memory()
        # What was read from disk was checked then, but not what was read through a mapping.
        for files in self._ledgers[number].stack.files:
            files.check_again()
        own = files_in(old, manifest.files, shard)[1]
        self.draft.link(old, {prefix + name: it for name, it in own.items() if folded.keeps(name)})
        return folded

    def pinned(self, latest: OpenBuild) -> OpenBuild:
        """Opens the build from links of its own, which no later seal removes."""
        self._pinned.keep(latest)
        return self._pinned.opened(latest.manifest, latest)

    def carry_over(self, merged: OpenBuild, latest: OpenBuild, is_current: bool) -> OpenBuild:
        """Gives the draft the segments that the `latest` has sealed since it was `merged`."""
        later = [it for it in latest.live.segments if it.start >= merged.live.position]
        if not later:
            return merged
        first = len(latest.live.segments) - len(later)
        if not all(self._suits(merged, latest, first, part) for part in range(len(latest.shards))):
            # With no tail, so that the draft ends where one of the build's segments does.
            source = latest.reopened(latest.folder, latest.manifest)
            return self.draft.seal(source, first, merged, is_current)
        self.draft.keep(latest, [it.name for it in later])
        live = replace(after(merged.live, latest.live), segments=[*merged.live.segments, *later])
        return self.draft.opened(replace(merged.manifest, live=live), merged)

    @staticmethod
    def _suits(merged: OpenBuild, latest: OpenBuild, first: int, part: int) -> bool:
        """Says whether those segments' codes are for the draft's lists, and no empty one."""
        new, old = merged.encoder(part), latest.encoder(part)
        if not new or not old:
            return not new
        segments = (it.segment for it in latest.ledgers[part].stack.sealed[first:])
        starts = (it.codes.fields["starts"] for it in segments if it and it.codes)
        pairs: Any = (new.centroids, old.centroids), (new.centre, old.centre)
        return all(np.array_equal(*it) for it in pairs) and not any(
            np.diff(it)[new.sizes == 0].any() for it in starts
        )
