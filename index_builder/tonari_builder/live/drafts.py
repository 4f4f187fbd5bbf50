"""A build's open files with its tail, and the next folder that is drafted from them."""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tonari_builder import publish
from tonari_builder.live.segments.sealing import Sealing
from tonari_builder.live.segments.trial import lists_find_last_segment
from tonari_builder.live.survey import with_holders
from tonari_builder.training.lists.encoding import StoredEncoder
from tonari_index.changes.log.fit import lost
from tonari_index.changes.log.records import END, ItemLog, Record
from tonari_index.changes.merge_policy import MAX_TAIL_BYTES, with_compaction
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.format import layout
from tonari_index.format.files import Fingerprint
from tonari_index.format.manifest import FACTORS, Live, Manifest, SegmentEntry
from tonari_index.format.residency import Budget
from tonari_index.search.engines.packed_lists import STRAYS
from tonari_index.sets.store import SetStore

# However long the log is, a tail is sealed at this size.
MAX_READ, MAX_READ_BYTES = 100_000, 64 << 20
# Or at this share of the bound, since a tail is held several times over while it is sealed.
READ_SHARE = 1 / 16
# An open build may map this share of the bound. Its successor needs as much, and the work the rest.
MAPPED_SHARE = 1 / 6


class OpenBuild:
    """A live version's folder, with a ledger for the index or for each shard."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        version: str,
        store: SetStore,
        memory: int,
        previous: "OpenBuild | None" = None,
    ) -> None:
        """`memory` is the bound on the process, in bytes."""
        assert manifest.live
        self.folder, self.manifest, self.live = folder, manifest, manifest.live
        self.version, self.store, self.memory = version, store, memory
        self.shards: list[int | None] = [*range(len(manifest.shards))] or [None]
        earlier = [it.stack for it in previous.ledgers] if previous else [None] * len(self.shards)
        budget = Budget(max(memory * MAPPED_SHARE, 1), may_overrun=True)
        placement = budget.place(version, manifest.files)
        self.ledgers: list[Ledger] = []
        self._is_paged = bool(placement.on_disk)
        if previous:
            previous.release()
        for shard, own in zip(self.shards, earlier, strict=True):
            stack = Stack.open(folder, manifest, version, shard, store, "kernel", own, placement)
            self.ledgers.append(Ledger(stack, manifest, shard))
            self.release()
        is_same = previous and all(
            a.stack.first is b.stack.first
            for a, b in zip(self.ledgers, previous.ledgers, strict=True)
        )
        self._encoders: dict[int, StoredEncoder] = (
            previous._encoders if previous and is_same else {}
        )

    @property
    def position(self) -> int:
        return self.ledgers[0].mark[0]

    @property
    def tail_bytes(self) -> int:
        return self.ledgers[0].size

    @property
    def count(self) -> int:
        """This counts the items in the files."""
        return sum(it.stack.count - len(it.stack.holes) for it in self.ledgers)

    def reopened(self, folder: Path, manifest: Manifest) -> "OpenBuild":
        """Opens files of the same build with no tail, and takes over those that are the same."""
        return OpenBuild(folder, manifest, self.version, self.store, self.memory, self)

    def release(self) -> None:
        """Lets go of the mapped pages, if memory is so short that some files stay on disk."""
        for ledger in self.ledgers if self._is_paged else ():
            for files in ledger.stack.files:
                files.release()

    def encoder(self, part: int) -> StoredEncoder | None:
        if part not in self._encoders and self.manifest.of_shard(part).stop_rule:
            self._encoders[part] = StoredEncoder.read(self.ledgers[part].stack.first.files)
        return self._encoders.get(part)

    def read(self, log: ItemLog, until: int) -> None:
        """Adds the log's records to the tail, up to that position or for as long as it is short."""
        until = min(until, self.live.position + MAX_READ)
        limit = min(max(self.memory * READ_SHARE, MAX_TAIL_BYTES), MAX_READ_BYTES)
        while self.position < until and self.tail_bytes < limit:
            records = list(map(Record.decode, log.read(self.position)[1]))
            if not records or records[0][:2] != self.ledgers[0].mark:
                raise lost(log, log.read(END)[0], self.position)
            for record in records:
                for ledger in self.ledgers:
                    ledger.apply(record)


class Draft:
    """A folder that is to replace a build's. It links whichever files stay as they are."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self.folder, self._files = folder, dict[str, Fingerprint]()

    def keep(self, build: OpenBuild, segments: Iterable[str] | None = None) -> None:
        """Links the files of those segments, or of all. The first segment's name is empty."""
        later, files = {it.name for it in build.live.segments}, build.manifest.files
        wanted = {"", *later} if segments is None else set(segments)

        def segment_of(name: str) -> str:
            return own if (own := name.rpartition("/")[0].rpartition("/")[2]) in later else ""

        self.link(build.folder, {it: files[it] for it in files if segment_of(it) in wanted})

    def link(self, folder: Path, files: Mapping[str, Fingerprint]) -> None:
        """They keep their fingerprints, so that damage which nothing has read yet still shows."""
        for name in files.keys() - self._files.keys():
            (place := (self.folder / name).parent).mkdir(parents=True, exist_ok=True)
            publish.link([folder / name], place)
        self._files = self._files | dict(files)

    def opened(self, manifest: Manifest, like: OpenBuild) -> OpenBuild:
        """Opens the files as they are now, which `manifest` describes but for their checksums."""
        self._files = publish.fingerprints(self.folder, self._files)
        return like.reopened(self.folder, replace(manifest, files=self._files))

    def seal(self, source: OpenBuild, first: int, onto: OpenBuild, is_current: bool) -> OpenBuild:
        """Writes the source's tail, with its later segments from `first` on, as one segment.

        `onto` has the first segment that is in this folder, and the later ones before the new.
        """
        later = source.live.segments[first:]
        start, (end, stamp) = (
            later[0].start if later else source.live.position,
            source.ledgers[0].mark,
        )
        types, parts = source.ledgers[0].types, []
        entry = SegmentEntry(
            start=start, end=end, attributes={n: it.kind for n, it in types.items()}
        )
        places = [self.folder / layout.prefix_of(it, entry.name) for it in source.shards]
        for part, (ledger, place) in enumerate(zip(source.ledgers, places, strict=True)):
            encoder, own = onto.encoder(part), source.encoder(part)
            keeps_lists = bool(encoder and own and np.array_equal(encoder.centroids, own.centroids))
            parts.append(Sealing(ledger, first, place).write(encoder, keeps_lists))
            for files in ledger.stack.files[first + 1 :]:
                files.check_again()
        entry = replace(
            entry,
            retyped=parts[0].retyped,
            vectors=sum(it.vectors for it in parts),
            deleted=sum(it.deleted for it in parts),
        )
        kept = [it for it in onto.live.segments if it.end <= start]
        skipped = sum((it.skipped for it in source.ledgers), Counter(source.live.skipped))
        live = replace(
            after(onto.live, source.live),
            version=source.version,
            position=end,
            stamp=stamp,
            skipped={} if is_current else dict(skipped),
            compactions=with_compaction(source.live.compactions, end),
            declared_types={name: it.declared for name, it in types.items() if it.declared},
            long_integers=[name for name, it in types.items() if it.has_long_integers],
            segments=[*kept, entry],
        )
        new = self.opened(replace(onto.manifest, live=live), onto)
        unlisted = sum(map(self._unlist_if_missed, [new] * len(parts), range(len(parts))))
        live = replace(live, segments=[*kept, replace(entry, unlisted=unlisted)])
        stacks = (it.stack for it in new.ledgers)
        live = with_holders(live, new.manifest, ((it.keys_of, it.attributes) for it in stacks))
        return self.opened(replace(new.manifest, live=live), new)

    def _unlist_if_missed(self, build: OpenBuild, part: int) -> int:
        """Leaves a shard's last segment to be scanned if the lists fail it, and gives its rows."""
        stack = build.ledgers[part].stack
        last = stack.sealed[-1].segment
        if not (last and last.codes) or lists_find_last_segment(stack, build.manifest):
            return 0
        prefix = layout.prefix_of(build.shards[part], build.live.segments[-1].name)
        for name in (layout.CODES, layout.LIST_STARTS, FACTORS, STRAYS):
            (self.folder / prefix / name).unlink(missing_ok=True)
        return last.scorer.vectors.count


def after(merged: Live, latest: Live) -> Live:
    """Gives what the `latest` says, but for what describes the first segment."""
    return replace(latest, wear=merged.wear, merged_at=merged.merged_at)
