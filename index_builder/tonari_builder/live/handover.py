"""Handing a live index's log over to another build, in a replay or a rollback."""

import time
from collections import Counter
from contextlib import suppress

from filelock import FileLock

from tonari.errors import TonariError
from tonari_builder import uploading
from tonari_builder.carry_over.attributes import MissingAttributes
from tonari_builder.carry_over.kept import KeptBuild
from tonari_builder.publish import DECLARED
from tonari_index.buckets import BucketDirectory
from tonari_index.changes.log.note import write_note
from tonari_index.changes.log.records import END, Head, ItemLog
from tonari_index.changes.snapshot.ledger import OTHER_SHARD, OTHER_TYPE
from tonari_index.format.directory import POINTER_LOCK, Directory, version_number
from tonari_sources.errors import BuildError

# Another machine that has told the log of a version is given so long to publish it.
HANDOVER_SECONDS, LOOK_SECONDS = 5.0, 0.1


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
        if isinstance(directory, BucketDirectory):
            _settle_across_machines(directory, log)
        elif astray := _astray(directory, log):
            declared, current = astray
            # Otherwise this is a copy of the directory, which has yet to be given that version.
            if version_number(declared) < version_number(current) or _is_own(directory, declared):
                log.declare(current)


def _settle_across_machines(directory: BucketDirectory, log: ItemLog) -> None:
    """No lock says whether that handover still goes on, so it is first made to fail."""
    deadlines: dict[object, float] = {}
    while True:
        directory.look()
        turn = directory.turn()
        if not (astray := _astray(directory, log)):
            return
        deadline = deadlines.setdefault((turn, astray), time.monotonic() + HANDOVER_SECONDS)
        if time.monotonic() < deadline and not _is_own(directory, astray[0]):
            time.sleep(LOOK_SECONDS)
        elif uploading.forestall(directory, turn):
            log.declare(astray[1])


def _astray(directory: Directory, log: ItemLog) -> tuple[str, str] | None:
    """Gives the version that the log was told of and the current one, if they differ."""
    name, declared = directory.history()[0], log.read(END)[0].version
    current = directory.manifest(name).version_in(name)
    return None if declared in ("", current) else (declared, current)


def _is_own(directory: Directory, version: str) -> bool:
    return (path := directory.path / DECLARED).exists() and version in path.read_text().split()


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
