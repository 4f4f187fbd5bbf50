"""A build onto a live index, and what becomes of the changes that its source knows nothing of."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tonari.errors import TonariError, quote
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.carry_over.deletions import keys_by_action
from tonari_builder.carry_over.likeness import SourceVectors
from tonari_builder.carry_over.spaces import find_space
from tonari_builder.identifying import claimed_for_build, store_for_build
from tonari_builder.live import handover
from tonari_builder.live.compaction import catch_up
from tonari_builder.live.folding import no_drift
from tonari_builder.live.survey import surveyed
from tonari_builder.training.tuning import Goal
from tonari_index.changes.log import open_log
from tonari_index.changes.log.note import NOTE, checked_head, identified, started
from tonari_index.changes.log.records import Head, Record
from tonari_index.changes.merge_policy import MAX_TAIL, with_compaction
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Live, Manifest
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress

# A longer replay is compacted before anyone has to follow it.
MAX_REPLAYED = MAX_TAIL
_REFUSAL = (
    "The replay cannot take {}. Make the build agree with those changes, by its --types or "
    "--aliases, or export a source that holds them and give its time as --replay-since."
)


class Publisher:
    """Publishes a build, live or not. It is made first, so that a refusal costs no wait."""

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
            raise BuildError(
                f"--same-space needs --replay-since, or a live index in {directory.path}."
            )
        self.is_live = bool(live or self._before or (directory.path / NOTE).exists())
        self._sets, self._store = sets, store_for_build(directory, sets, self.is_live)
        if not self.is_live:
            if self._since is not None:
                raise BuildError(f"{directory.path} is not live, so it has no changes to replay.")
            return
        self._log = open_log(self._store)
        self._start(self._head())
        if self._before:
            handover.settle_log(directory, self._log)

    def publish(
        self,
        folder: Path,
        manifest: Manifest,
        keep: int,
        goal: Goal,
        progress: Progress,
        declared: Mapping[str, str] | None = None,
    ) -> IndexInfo:
        """`declared` are the types that the build was given, which a live index remembers."""
        directory = self._directory
        # Again, since another first build may have given the directory its identity meanwhile.
        self._store = store_for_build(directory, self._sets, self.is_live)
        self._log, manifest = open_log(self._store), claimed_for_build(manifest, self._store)
        if not self.is_live:
            return manifest.info(directory.name, publish.publish(directory, folder, manifest, keep))
        # A compaction or a rollback may have come between.
        self._before = _current(directory)
        before, head = self._before or Live(), started(self._log, self._head())
        position, stamp = self._start(head)
        source = SourceVectors(folder, manifest)
        replayed = keys_by_action(self._log, position, head.position)
        space = find_space(directory, self._store, source, replayed["upsert"], self._same_space)
        counts = [it.count for it in manifest.shards] or [manifest.count]
        live = Live(
            position=position,
            stamp=stamp,
            built_at=head.position,
            space=space.names[0],
            spaces=space.names[1:],
            landmarks=source.landmarks(),
            precompute=goal.table_width,
            allow_low_recall=goal.allow_low_recall,
            wear=[no_drift(it, manifest.dimensions) for it in counts],
            compactions=with_compaction(before.compactions, position),
            declared_types={
                name: it for name, it in (declared or {}).items() if name in manifest.attributes
            },
        )
        changes = self._notes(head.position - before.built_at, head.position - position)
        notes = [*manifest.notes, *space.notes, *changes]
        manifest = replace(manifest, live=surveyed(live, manifest, folder), notes=notes)
        name = version = publish.store(directory, folder, identified(manifest, self._log, head))
        if head.position - position > MAX_REPLAYED:
            # As one that is not current, it remembers what it has skipped.
            name = catch_up(directory, name, self._store)
        checked = partial(handover.skipped_by, directory, name, self._store, _REFUSAL)
        skipped: Mapping[str, int] = checked() if head.position > position else {}
        try:
            with publish.pointing(directory, name, keep):
                takes_later = self._drop_changes or self._since is not None
                limit = None if takes_later else head.position
                if not (last := handover.declare(directory, self._log, version, limit)):
                    raise self._changed()
                if last.position > head.position:
                    skipped = checked()
        finally:
            handover.settle_log(directory, self._log)
        info = manifest.info(directory.name, version)
        return replace(info, notes=[*info.notes, *handover.reported(skipped)])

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
        oldest = head.trimmed if head.id else head.position
        may_be_cut = oldest and (head.position if first is None else first) <= oldest
        if may_be_cut and self._since < self._compacted_at(oldest):
            raise BuildError(
                "The log no longer reaches back to --replay-since: changes are kept for 7 days "
                "after they are compacted. Export the source again."
            )
        if first is None:
            return head.position, head.stamp
        return first, Record.decode(self._log.read(first)[1][0]).follows

    def _compacted_at(self, position: int) -> float:
        """A time by which every change before that position had been made."""
        known = self._before.compactions if self._before else []
        return min((when + 1 for when, it in known if it >= position), default=time.time())

    def _notes(self, since_build: int, replayed: int) -> list[str]:
        if self._since is not None:
            when = datetime.fromtimestamp(self._since, UTC).isoformat(timespec="seconds")
            return [f"Changes replayed, since {when}: {replayed:,}."]
        return [f"Changes dropped, by --drop-changes: {since_build:,}."] if since_build > 0 else []

    def _changed(self) -> BuildError:
        return BuildError(
            f"The items of {self._directory.path} have been changed since its last build, and the "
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
