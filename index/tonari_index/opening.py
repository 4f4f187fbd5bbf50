"""Opening a version, and moving on to its compactions and to later builds."""

import functools
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, TypeAlias

from tonari._core.items import ItemChange
from tonari._core.steps import Steps, done, run
from tonari._wire.rpc import C, R, Rpc
from tonari._wire.rpcs.items import WRITES, Written
from tonari.errors import SettingsError, TonariError
from tonari_index.buckets.watching import Watcher
from tonari_index.changes.backend import LiveBackend, write_to_latest
from tonari_index.changes.compactor import Compactor
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import LostLogError, check_fit
from tonari_index.changes.log.note import checked_head
from tonari_index.changes.log.records import END
from tonari_index.changes.snapshot.stack import Stack
from tonari_index.changes.text_writes import TextWrite, has_text
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.format.residency import Budget, files_read
from tonari_index.search.backend import SnapshotBackend
from tonari_index.search.snapshot import open_snapshot
from tonari_index.sets.cache import SetBitmaps
from tonari_index.sets.store import SetStore
from tonari_index.shards.local import LiveShards, LocalShards
from tonari_index.stored_model import embedder_of

View: TypeAlias = SnapshotBackend | LocalShards
"""An index that does not change. Its steps never wait, so they are for `steps.run`."""
LocalBackend: TypeAlias = View | LiveBackend | LiveShards
"""A version that is open in this process."""

# A version that failed its check may have been half copied.
RETRY_SECONDS = 5.0
# For so long, a job of several calls can stay with a version that has been replaced.
GRACE_SECONDS = 30.0


def open_version(
    directory: Directory,
    stored_as: str,
    sets: SetStore,
    shard: int | None = None,
    engine: str = "kernel",
    previous: LocalBackend | None = None,
    budget: Budget | None = None,
) -> LocalBackend:
    """Opens all of a version, or one shard. What stays in memory is checked before it is parsed.

    A live one takes over whichever segments of the `previous` are still the same files.
    """
    name, manifest = directory.name, directory.manifest(stored_as)
    version, count = manifest.version_in(stored_as), len(manifest.shards)
    if manifest.live and not (previous and live_parts(previous) and not is_lost(previous)):
        # Before the files are read, since this is tried again and again while the log is lost.
        sets.check_durable()
        checked_head(directory, log := open_log(sets), manifest)
        check_fit(directory, manifest, log)
    if shard is not None and shard >= count:
        has = f"the shards 0 to {count - 1}" if count else "no shards"
        raise SettingsError(f"There is no shard {shard}: version {version} of {name} has {has}.")
    is_all = shard is None and count > 0
    numbers = range(count) if is_all else [shard]
    placement = (budget or Budget()).place(name, files_read(manifest.files, shard, engine))
    folder = directory.fetch(stored_as, shard)
    embedder = embedder_of(folder, manifest)
    if manifest.live:
        same = live_parts(previous) if previous and previous.version == version else []
        parts = []
        for number, earlier in zip_longest(numbers, (it.stack for it in same)):
            stack = Stack.open(folder, manifest, version, number, sets, engine, earlier, placement)
            parts.append(LiveBackend(directory, manifest, stack, sets, number, embedder))
        return LiveShards(parts) if is_all else parts[0]
    views = []
    for number in numbers:
        files = Files(*placement.part(folder, number))
        own = open_snapshot(version, manifest.of_shard(number or 0), files, engine)
        bitmaps = SetBitmaps(sets, own.items.keys)
        views.append(SnapshotBackend(name, manifest, own, sets, bitmaps, embedder=embedder))
    return LocalShards(views) if is_all else views[0]


def live_parts(backend: LocalBackend) -> list[LiveBackend]:
    if isinstance(backend, LiveShards):
        return backend.parts
    return [backend] if isinstance(backend, LiveBackend) else []


def is_lost(backend: LocalBackend) -> bool:
    """Says whether it has lost its place in the log, and has to be opened again."""
    return any(it.follower.lost for it in live_parts(backend))


def succeeding(old: LocalBackend, open_new: Callable[[], LocalBackend]) -> LocalBackend:
    """Opens what replaces a backend, and loses none of the changes that only that one may know."""
    trails = [it.follower.mend_log() for it in live_parts(old)[:1]]
    new = open_new()
    for trail, part in zip(trails, live_parts(new), strict=False):
        if trail:
            part.follower.succeed(trail)
    return new


def each_part(directory: Directory, stored_as: str, sets: SetStore) -> Iterator[LocalBackend]:
    """Opens a plain index, or one shard at a time, since all of them need not fit this machine."""
    for shard in range(len(directory.manifest(stored_as).shards)) or [None]:
        yield open_version(directory, stored_as, sets, shard)


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


class Following:
    """A `Backend` that looks at the directory before each call. Threads may share one."""

    def __init__(
        self,
        directory: Directory,
        first: tuple[str, LocalBackend],
        opener: Callable[..., LocalBackend],
        follows_builds: bool,
        sets: str | None,
        budget: Budget,
    ) -> None:
        self._directory, self._opener, self._follows = directory, opener, follows_builds
        self._stored_as, self._current = first
        self._previous: LocalBackend | None = None
        self._previous_until = 0.0
        self._seen: object = None
        self._watcher = Watcher(directory, build="" if follows_builds else self._stored_as)
        self._fault = ""
        self._retry_at, self._process, self._lock = 0.0, os.getpid(), threading.Lock()
        self.name, self._compactor = (
            directory.name,
            Compactor(directory, sets, warn, budget=budget),
        )
        self.close = weakref.finalize(self, self._compactor.finish)
        """Waits for any compaction that its writes began. So does the program's exit."""

    @property
    def version(self) -> str:
        return self._current.version

    def view(self) -> View:
        return self._on_latest(lambda: self._current.view())

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]:
        return self._on_latest(lambda: self._answer(rpc, call))

    def _on_latest(self, work: Callable[[], R]) -> R:
        self._refresh()
        try:
            return work()
        except LostLogError:
            if not self._refresh(waits=True) and is_lost(self._current):
                raise
            return work()

    def _answer(self, rpc: Rpc[C, R], call: C) -> Steps[R]:
        if isinstance(call, ItemChange):
            written: Any
            if has_text(call, self._current.manifest.text_columns):
                written = run(TextWrite(call).make(self._latest, self._write_embedded))
            else:
                written = self._write(rpc, call)
            return done(written)
        previous = self._previous
        is_earlier = previous and rpc.version(call) == previous.version != self.version
        return (previous if previous and is_earlier else self._current).answer(rpc, call)

    def _latest(self) -> Steps[View]:
        return done(self._current.view(least=END))

    def _write_embedded(self, change: ItemChange) -> Steps[Written]:
        return done(self._write(WRITES[change.action], change))

    def _write(self, rpc: Rpc[Any, R], change: ItemChange) -> R:
        refresh = functools.partial(self._refresh, waits=True)
        self._compactor.make_room(lambda: live_parts(self._current), refresh, change)
        written = write_to_latest(
            lambda: run(self._current.answer(rpc, change)), refresh, self._follows
        )
        self._compactor.poll(live_parts(self._current))
        return written

    def _refresh(self, waits: bool = False) -> bool:
        """Says whether it moved on. While one thread opens new files, others use the old ones."""
        if self._previous and time.monotonic() > self._previous_until:
            self._previous = None
        if self._directory.is_remote:
            self._watch_bucket(waits)
        before, state = self._current, self._directory.state()
        is_settled = not state or state == self._seen or time.monotonic() < self._retry_at
        if is_settled and not (waits and is_lost(before)):
            return False
        if self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.Lock()
        if self._lock.acquire(waits):
            try:
                self._directory.with_version("" if self._follows else self.version, self._move_to)
                self._seen = state
            except TonariError as error:
                if is_lost(self._current):
                    raise
                self._retry_at = time.monotonic() + RETRY_SECONDS
                warn(f"{self.name} stays as it was. {error}")
            finally:
                self._lock.release()
        return self._current is not before

    def _watch_bucket(self, waits: bool) -> None:
        (self._watcher.catch_up if waits else self._watcher.start)()
        said, self._fault = self._fault, self._watcher.fault
        if self._fault not in ("", said):
            warn(f"{self.name} stays as it was. {self._fault}")

    def _move_to(self, stored_as: str) -> None:
        # A version that the directory no longer keeps stays open, as it is.
        is_new = stored_as != self._stored_as or is_lost(self._current)
        if is_new and stored_as in self._directory.history():
            opened = succeeding(old := self._current, lambda: self._opener(stored_as, previous=old))
            if opened.version != self.version:
                self._previous_until = time.monotonic() + GRACE_SECONDS
                self._previous = self._current
            self._stored_as, self._current = stored_as, opened
