"""A build onto a live index, and what becomes of the changes that its source knows nothing of."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from tonari.errors import TonariError, quote
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.carry_over.deletions import LeftOut, deletions_of, keep_deleted
from tonari_builder.carry_over.kept import KeptBuild, kept_builds
from tonari_builder.carry_over.likeness import SourceVectors
from tonari_builder.carry_over.logged_keys import LoggedKeys
from tonari_builder.carry_over.spaces import find_space
from tonari_builder.identifying import claimed_for_build, store_for_build
from tonari_builder.live import handover
from tonari_builder.live.compaction import catch_up
from tonari_builder.live.segments.folding import no_drift
from tonari_builder.live.survey import surveyed
from tonari_builder.live.upgrade import upgrade
from tonari_builder.training.tuning import Goal
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import NOTE, checked_head, identified, started
from tonari_index.changes.log.records import Head, Record
from tonari_index.changes.log.stamps import time_of
from tonari_index.changes.merge_policy import MAX_TAIL, with_compaction
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Live, Manifest
from tonari_index.format.residency import memory_bound
from tonari_sources.errors import BuildError

# A longer replay is compacted before anyone has to follow it.
MAX_REPLAYED = MAX_TAIL
# Each round takes in what was written during the one before.
MAX_CATCH_UPS = 5
_REFUSAL = (
    "The replay cannot take {}. Make the build agree with those changes, by its --types or "
    "--aliases, or export a source that holds them and give its time as --replay-since."
)


class Publisher:
    """Publishes a build, live or not. It is entered first, so that a refusal costs no wait."""

    def __init__(
        self,
        directory: Directory,
        *,
        live: bool,
        sets: str | os.PathLike[str] | None,
        drop_changes: bool,
        replay_since: str | datetime | None = None,
        same_space: bool = False,
    ) -> None:
        self._directory, self._drop_changes, self._same_space = directory, drop_changes, same_space
        self._since = None if replay_since is None else _as_time(replay_since)
        if drop_changes and self._since is not None:
            raise BuildError("Give --drop-changes or --replay-since, but not both.")
        self._before = _current(directory)
        if same_space and self._since is None and not self._before:
            raise BuildError(f"--same-space needs --replay-since, or a live index in {directory}.")
        self.is_live = bool(live or self._before or directory.note(NOTE) is not None)
        self._sets, self._store = sets, store_for_build(directory, sets, self.is_live)
        if not self.is_live and self._since is not None:
            raise BuildError(f"{directory} is not live, so it has no changes to replay.")
        self._log, self._held = open_log(self._store), ExitStack()

    def __enter__(self) -> Self:
        """Keeps whatever is to be replayed in the log, for however long the build takes."""
        with ExitStack() as held:
            if self._since is not None and self._directory.path.is_dir():
                with publish.disk_errors(self._directory, "build in"):
                    held.enter_context(publish.holding_log(self._directory))
            if self.is_live:
                self._start(self._head())
            if self._before:
                handover.settle_log(self._directory, self._log)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def publish(
        self,
        folder: Path,
        manifest: Manifest,
        keep: int,
        goal: Goal,
        declared: Mapping[str, str] | None = None,
    ) -> IndexInfo:
        """`declared` are the types that the build was given, which a live index remembers."""
        (directory := self._directory).look()
        publish.refuse_if_overtaken(directory)
        # Again, since another first build may have given the directory its identity meanwhile.
        self._store = store_for_build(directory, self._sets, self.is_live)
        self._log, manifest = open_log(self._store), claimed_for_build(manifest, self._store)
        if not self.is_live:
            return manifest.info(directory.name, publish.publish(directory, folder, manifest, keep))
        self._held.enter_context(publish.holding_log(directory))
        upgrade(directory, self._store)
        # A compaction or a rollback may have come between.
        self._before = _current(directory)
        head = started(self._log, self._head())
        manifest = self._continuing(SourceVectors(folder, manifest), head, goal, declared or {})
        assert manifest.live
        manifest = replace(manifest, live=(live := surveyed(manifest.live, manifest, folder)))
        version = publish.store(directory, folder, identified(manifest, self._log, head))
        coming = self._caught_up(version, memory_bound(goal.memory))
        leaving = next(iter(kept_builds(directory, self._store)), None)
        taking = handover.Handover(coming, leaving, live.position, _REFUSAL)
        try:
            with publish.pointing(directory, coming.name, keep):
                takes_later = self._drop_changes or self._since is not None
                limit = None if takes_later else head.position
                if not handover.declare(directory, self._log, version, limit):
                    raise self._changed()
                taking.finish(self._log)
                count = taking.count
        finally:
            handover.settle_log(directory, self._log)
        info = manifest.info(directory.name, version)
        return replace(info, count=count, notes=[*info.notes, *taking.notes])

    def _continuing(
        self, source: SourceVectors, head: Head, goal: Goal, declared: Mapping[str, str]
    ) -> Manifest:
        """Gives the staged build its place in the log, its space and the index's deletions."""
        manifest, before, (position, stamp) = (
            source.manifest,
            self._before or Live(),
            self._start(head),
        )
        builds = kept_builds(self._directory, self._store)
        replayed = LoggedKeys(self._log, position)
        space = find_space(builds, source, replayed, self._same_space)
        live = Live(
            position=position,
            stamp=stamp,
            built_at=head.position,
            space=space.names[0],
            spaces=space.names[1:],
            landmarks=source.landmarks(),
            precompute=goal.table_width,
            allow_low_recall=goal.allow_low_recall,
            wear=[no_drift(it.count, manifest.dimensions) for it in source.parts],
            compactions=with_compaction(before.compactions, position),
            declared_types={n: it for n, it in declared.items() if n in manifest.attributes},
        )
        left_out = LeftOut()
        if not self._drop_changes:
            deleted = deletions_of(builds, self._log, head)
            left_out = keep_deleted(source, deleted, replayed.of("delete", head.position))
        changes = self._notes(head.position - before.built_at, head.position - position)
        notes = [*manifest.notes, *space.notes, *changes, *left_out.notes]
        return replace(
            manifest, live=live, notes=notes, aliases=manifest.aliases - left_out.aliases
        )

    def _caught_up(self, name: str, memory: int) -> KeptBuild:
        """Seals a long replay, so that no worker has to follow it."""
        directory, store = self._directory, self._store
        build = KeptBuild(directory, store, name, directory.manifest(name))
        for _ in range(MAX_CATCH_UPS):
            if self._head().position - build.live.position <= MAX_REPLAYED:
                break
            name = catch_up(directory, build.name, store, memory)
            build = KeptBuild(directory, store, name, directory.manifest(name))
        return build

    def _head(self) -> Head:
        head, before = checked_head(self._directory, self._log), self._before
        # A log that has had no write begins where the files stand.
        return head if head.id or not before else Head("", "", before.position, before.stamp)

    def _start(self, head: Head) -> tuple[int, str]:
        """The position and stamp from which the new build follows the log."""
        if self._since is None:
            built_at = self._before.built_at if self._before else 0
            if head.position > built_at and not self._drop_changes:
                raise self._changed()
            return head.position, head.stamp
        first = self._log.first_since(self._since)
        first = head.position if first is None else min(first, head.position)
        oldest = head.trimmed if head.id else head.position
        if oldest and first <= oldest:
            cut_at = self._time_before(oldest, head)
            if first < oldest or self._since <= cut_at:
                reach = datetime.fromtimestamp(cut_at + 0.002, UTC).isoformat("T", "milliseconds")
                raise BuildError(
                    f"The log no longer reaches back to --replay-since, but only to {reach}: it is "
                    f"trimmed by age and by size. Export the source again, and start the build "
                    f"soon after. Or give that time, and lose the upserts and attributes written "
                    f"between; deleted items stay deleted."
                )
        return first, self._stamp_before(first, head)

    def _stamp_before(self, position: int, head: Head) -> str:
        entries = self._log.read(position)[1] if position < head.position else []
        return Record.decode(entries[0]).follows if entries else head.stamp

    def _time_before(self, position: int, head: Head) -> float:
        """Gives the time of the last change before that position, or else a later one."""
        if nanoseconds := time_of(self._stamp_before(position, head)):
            return nanoseconds / 1e9
        known = self._before.compactions if self._before else []
        return min((when + 1 for when, it in known if it >= position), default=time.time())

    def _notes(self, since_build: int, replayed: int) -> list[str]:
        if self._since is not None:
            when = datetime.fromtimestamp(self._since, UTC).isoformat(timespec="seconds")
            return [f"Changes replayed, since {when}: {replayed:,}."]
        return [f"Changes dropped, by --drop-changes: {since_build:,}."] if since_build > 0 else []

    def _changed(self) -> BuildError:
        return BuildError(
            f"The items of {self._directory} have been changed since its last build, and the "
            f"source may lack those changes. Pass --replay-since TIME, with the time at which the "
            f"source was exported, or --drop-changes."
        )


def _current(directory: Directory) -> Live | None:
    try:
        return directory.with_current(directory.manifest).live
    except TonariError:
        return None


def _as_time(given: object) -> float:
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(str(given))
    except ValueError:
        raise BuildError(
            f"--replay-since takes a time such as 2026-01-31T18:00:00+09:00, not {quote(given)}."
        ) from None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if seconds > time.time():
        raise BuildError(
            f"--replay-since {moment.isoformat()} is in the future. A time with no zone is UTC."
        )
    return seconds
