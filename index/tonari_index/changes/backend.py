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
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.changes.writes import LogWriter, OtherBuildError
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest
from tonari_index.search.backend import SnapshotBackend
from tonari_index.sets.store import SetStore
from tonari_index.text.embedding import Embedder

T = TypeVar("T")

# A build tells the log of itself a moment before it tells the directory.
PUBLISHING_SECONDS, RETRY_SECONDS = 2.0, 0.05


class LiveBackend:
    """A `Backend`: one build of a live index, or one shard of it. Each call has one snapshot."""

    def __init__(
        self,
        directory: Directory,
        manifest: Manifest,
        stack: Stack,
        store: SetStore,
        shard: int | None,
        embedder: Embedder | None,
    ) -> None:
        self.embedder = embedder
        self.name, self.version = directory.name, stack.first.snapshot.version
        self.manifest, self.stack, self._store, log = manifest, stack, store, open_log(store)
        new_ledger = functools.partial(Ledger, stack, manifest, shard)
        self.follower = Follower(log, new_ledger, checked_head(directory, log, manifest))
        self._writer = LogWriter(directory, manifest, self.version, self.follower)
        self._view: SnapshotBackend | None = None

    @property
    def tail(self) -> tuple[int, int]:
        """This counts the changes that are not sealed, and their bytes."""
        assert self.manifest.live
        ledger = self.follower.ledger
        return ledger.mark[0] - self.manifest.live.position, ledger.size

    def view(self, at: int | None = None, least: int = 0) -> SnapshotBackend:
        """Gives the index as of the position `at`, or else as of now, having looked for `least`."""
        snapshot, sets, position = self.follower.moment(at, least)
        # Calls share their scans only where they share the very backend.
        if not (view := self._view) or view.snapshot is not snapshot:
            view = SnapshotBackend(
                self.name, self.manifest, snapshot, self._store, sets, position, self.embedder
            )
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
    """Retries a write on any new build, which `refresh` opens and reports."""
    deadline = time.monotonic() + PUBLISHING_SECONDS * follows
    while True:
        try:
            return write()
        except LostLogError:
            if not refresh():
                raise
        except OtherBuildError:
            if not (follows and refresh()):
                if time.monotonic() >= deadline:
                    raise
                time.sleep(RETRY_SECONDS)
