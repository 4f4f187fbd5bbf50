"""Handing a live index's log over to another build, in a replay or a rollback."""

from collections import Counter
from contextlib import suppress

from filelock import FileLock

from tonari.errors import TonariError
from tonari_builder.carry_over.attributes import MissingAttributes
from tonari_builder.carry_over.kept import KeptBuild
from tonari_builder.publish import DECLARED, POINTER_LOCK
from tonari_index.changes.log.note import write_note
from tonari_index.changes.log.records import END, Head, ItemLog
from tonari_index.changes.snapshot.ledger import OTHER_SHARD, OTHER_TYPE
from tonari_index.format.directory import Directory, version_number
from tonari_sources.errors import BuildError


def declare(directory: Directory, log: ItemLog, version: str, limit: int | None) -> Head | None:
    """Stops the writes to any other version. Returns `None` if the log is past `limit`."""
    log.store.binding.refuse_copy()
    with (directory.path / DECLARED).open("a") as file:
        file.write(f"\n{version}")
    if head := log.declare(version, limit):
        write_note(directory, log, head)
    return head


def settle_log(directory: Directory, log: ItemLog) -> None:
    """Tells the log of the current version, if a handover was cut short or the store set back."""
    with suppress(OSError, TonariError), FileLock(directory.path / POINTER_LOCK):
        name, declared = directory.history()[0], log.read(END)[0].version
        current = directory.manifest(name).version_in(name)
        if declared in ("", current):
            return
        # Otherwise this is a copy of the directory, which has yet to be given that version.
        if (
            version_number(declared) < version_number(current)
            or declared in (directory.path / DECLARED).read_text().split()
        ):
            log.declare(current)


class Handover:
    """Checks that the build that is `coming` can take the changes, while writes go on.

    It stays open, so little is left to do for as long as the writes are stopped.
    """

    def __init__(
        self, coming: KeptBuild, leaving: KeptBuild | None, start: int, refusal: str
    ) -> None:
        """With a `refusal` to fill in, it refuses to give an item a stale value, or a twin."""
        self._coming, self._refusal, self._skipped = coming, refusal, Counter[str]()
        self._missing = leaving and MissingAttributes(coming, leaving, start)
        self._check()

    @property
    def count(self) -> int:
        return sum(it.view().snapshot.items.count for it in self._coming.parts)

    @property
    def notes(self) -> list[str]:
        return [f"Skipped {what}: {count:,}." for what, count in self._skipped.items()]

    def finish(self, log: ItemLog) -> None:
        """Takes in the last writes, once the log has been told of the build."""
        self._check()
        if self._missing and self._missing.log(log):
            self._check()

    def _check(self) -> None:
        followers = [it.follower for it in self._coming.parts]
        position = min(it.catch_up().position for it in followers)
        self._skipped = sum(
            (it.ledger.skipped for it in followers), Counter(self._coming.live.skipped)
        )
        for what, count in self._skipped.items():
            if self._refusal and what.startswith((OTHER_TYPE, OTHER_SHARD)):
                raise BuildError(self._refusal.format(f"{what} ({count:,})"))
        if self._missing:
            self._missing.look(position)
