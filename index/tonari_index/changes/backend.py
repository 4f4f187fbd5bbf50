"""Each RPC, answered by a live index in this process."""

import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tonari._core.items import ItemChange
from tonari._core.steps import Steps, done
from tonari._wire.rpc import C, R, Rpc
from tonari.errors import unknown_version
from tonari_index.changes.follower import Follower
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import LostLogError
from tonari_index.changes.log.note import checked_head
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.writes import BacklogError, LogWriter, OtherBuildError
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest
from tonari_index.search.backend import SnapshotBackend
from tonari_index.search.snapshot import StoredSnapshot
from tonari_index.sets.cache import SetBitmaps
from tonari_index.sets.store import SetStore

T = TypeVar("T")

# A build tells the log of itself a moment before it tells the directory.
PUBLISHING_SECONDS, RETRY_SECONDS = 2.0, 0.05


class LiveBackend:
    """A `Backend`: one build of a live index, or one shard of it. Each call has one snapshot."""

    def __init__(
        self,
        directory: Directory,
        manifest: Manifest,
        stored: StoredSnapshot,
        store: SetStore,
        shard: int | None,
    ) -> None:
        self.name, self.version, self.manifest = directory.name, stored.version, manifest
        self.stored, self._store, log = stored, store, open_log(store)
        sets = SetBitmaps(store, stored.items.keys, is_live=True)
        new_ledger = functools.partial(Ledger, stored, sets, manifest, shard)
        self.follower = Follower(log, new_ledger, checked_head(directory, log, manifest))
        self._writer = LogWriter(directory, manifest, self.version, self.follower)
        self._view: SnapshotBackend | None = None

    def view(self, at: int | None = None, least: int = 0) -> SnapshotBackend:
        """Gives the index as of the position `at`, or else as of now, having looked for `least`."""
        snapshot, sets, position = self.follower.moment(at, least)
        # Calls share their scans only where they share the very backend.
        if not (view := self._view) or view.snapshot is not snapshot:
            view = SnapshotBackend(self.name, self.manifest, snapshot, self._store, sets, position)
            self._view = view
        return view

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]:
        if not isinstance(call, ItemChange):
            return self.view(getattr(call, "position", None)).answer(rpc, call)
        if call.version not in ("", self.version):
            raise unknown_version(call.version, self.name, self.version)
        written: Any = self._writer.write(call)
        return done(written)


def write_to_latest(write: Callable[[], T], refresh: Callable[[], bool], follows: bool) -> T:
    """Retries a write on any new build or compaction, which `refresh` opens and reports."""
    deadline = time.monotonic() + PUBLISHING_SECONDS * follows
    while True:
        try:
            return write()
        except (BacklogError, LostLogError):
            if not refresh():
                raise
        except OtherBuildError:
            if not (follows and refresh()):
                if time.monotonic() >= deadline:
                    raise
                time.sleep(RETRY_SECONDS)
