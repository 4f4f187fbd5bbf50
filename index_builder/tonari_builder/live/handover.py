"""Handing a live index's log over to another build, in a replay or a rollback."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from filelock import FileLock

from tonari.errors import TonariError
from tonari_builder.publish import DECLARED, POINTER_LOCK
from tonari_index.changes.log.note import write_note
from tonari_index.changes.log.records import Head, ItemLog
from tonari_index.changes.snapshot.ledger import OTHER_SHARD, OTHER_TYPE
from tonari_index.format.directory import Directory, version_number
from tonari_index.opening import each_part, live_parts
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError


def declare(directory: Directory, log: ItemLog, version: str, limit: int | None) -> Head | None:
    """Stops the writes to any other version. Returns `None` if the log is past `limit`."""
    log.store.binding.refuse_copy()
    (directory.path / DECLARED).write_text(version)
    if head := log.declare(version, limit):
        write_note(directory, log, head)
    return head


def settle_log(directory: Directory, log: ItemLog) -> None:
    """A build or a rollback that was cut short may have told the log, but not the directory."""
    with suppress(OSError, TonariError), FileLock(directory.path / POINTER_LOCK):
        name, declared = directory.history()[0], log.read(2**62)[0].version
        current = directory.manifest(name).version_in(name)
        if declared in ("", current):
            return
        # Otherwise this is a copy of the directory, which has yet to be given that version.
        if (
            version_number(declared) < version_number(current)
            or declared == (directory.path / DECLARED).read_text()
        ):
            log.declare(current)


def reported(skipped: Mapping[str, int]) -> list[str]:
    return [f"Skipped {what}: {count:,}." for what, count in skipped.items()]


def skipped_by(directory: Directory, name: str, sets: SetStore, refusal: str) -> Counter[str]:
    """Opens a version, and counts the changes to other builds that it cannot take.

    With a `refusal` to fill in, it is refused if an item would have a stale value, or a twin.
    """
    skipped = Counter(live.skipped if (live := directory.manifest(name).live) else {})
    for part in chain.from_iterable(map(live_parts, each_part(directory, name, sets))):
        skipped += part.follower.ledger.skipped
    for what, count in skipped.items():
        if refusal and what.startswith((OTHER_TYPE, OTHER_SHARD)):
            raise BuildError(refusal.format(f"{what} ({count:,})"))
    return skipped
