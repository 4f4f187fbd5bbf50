"""Merging all of a build's segments into one, while later ones go on being sealed."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tonari_builder.live.drafts import Draft, OpenBuild, after
from tonari_builder.live.segments.folding import Folding
from tonari_builder.publish import link
from tonari_builder.query_samples import SAMPLES, read_samples
from tonari_builder.training.tuning import Goal, Tuner, is_about_search, with_searches
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.format.layout import prefix_of
from tonari_sources.progress import Progress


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
        manifest, live, old, new = (
            self.build.manifest,
            self.build.live,
            self._old.folder,
            self.draft.folder,
        )
        goal = Goal(
            recall=manifest.recall_target,
            metric=manifest.metric,
            table_width=live.precompute,
            allow_low_recall=live.allow_low_recall,
            is_live=True,
            is_sharded=bool(manifest.shards),
        )
        tuner, parts = partial(Tuner, goal=goal, samples=read_samples(old), progress=progress), []
        for number, (ledger, shard) in enumerate(
            zip(self._ledgers, self.build.shards, strict=True)
        ):
            progress("Writing", number, len(manifest.shards) or None)
            (new / (own := prefix_of(shard))).mkdir(exist_ok=True)
            parts.append(Folding(ledger, manifest, number, old / own, new / own).write(tuner))
        link((it for it in old.glob(SAMPLES.format("*")) if not (new / it.name).exists()), new)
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

    def pinned(self, latest: OpenBuild) -> OpenBuild:
        """Opens the build from links of its own, which no later seal removes."""
        self._pinned.keep(latest, ["", *(it.name for it in latest.live.segments)])
        return self._pinned.opened(latest.manifest, latest)

    def carry_over(self, merged: OpenBuild, latest: OpenBuild, is_current: bool) -> OpenBuild:
        """Gives the draft the segments that the `latest` has sealed since it was `merged`."""
        later = [it for it in latest.live.segments if it.start >= merged.live.position]
        if not later:
            return merged
        first = len(latest.live.segments) - len(later)
        if not all(self._suits(merged, latest, first, part) for part in range(len(latest.shards))):
            # With no tail, so that the draft ends where one of the build's segments does.
            source = OpenBuild(latest.folder, latest.manifest, latest.version, latest.store, latest)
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
