"""The indexes that a server has open, and their swaps to newly published versions."""

import ctypes
import math
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tonari._core.cost import IndexSize
from tonari.errors import (
    SettingsError,
    TonariError,
    UnavailableError,
    UnknownIndexError,
    quote,
    quote_some,
    unknown_version,
)
from tonari_index.buckets import directory_at, name_of
from tonari_index.buckets.watching import Watcher
from tonari_index.changes.compactor import Compactor
from tonari_index.format.directory import VERSION_NAME, Directory
from tonari_index.format.files import Stamps, damaged
from tonari_index.format.manifest import Manifest
from tonari_index.format.residency import Budget, Listed, Placement, files_read
from tonari_index.machine import give_back_memory
from tonari_index.opening import LocalBackend, is_lost, live_parts, open_version, succeeding
from tonari_index.sets import open_store, unadopted
from tonari_index.sets.store import SetStore
from tonari_server.admission.limits import Limiter
from tonari_server.backends.overwrites import WriteAlarm
from tonari_server.backends.recording import Recorder
from tonari_server.backends.warming import warm
from tonari_server.observe.logs import log
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Held, Settings

WATCH_EVERY = 0.2
# A version that failed its check may have been half copied, so it is tried again now and then.
FIRST_RETRY, LAST_RETRY = 1.0, 60.0
# Each open version takes memory, however fast they are published.
MAX_RETIRED = 8
# A router's calls for one query come within this time of the position that it chose for them.
PINNED_SECONDS = 1.0

# Left to itself, glibc raises both to tens of megabytes, for each thread.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, KEPT_FREE_BYTES = -1, -3, 2 << 20
_libc = ctypes.CDLL(None)


class OpenVersion(NamedTuple):
    """One version, and the limits as they apply to its size."""

    backend: LocalBackend
    limiter: Limiter
    stored_as: str
    """The name of its folder."""
    placement: Placement


class ServedIndex:
    """One directory: its current version, and those replaced that are still open."""

    def __init__(
        self,
        directory: Directory,
        settings: Settings,
        metrics: Metrics,
        alarm: WriteAlarm,
        budget: Budget,
    ) -> None:
        self._directory, self._settings, self._metrics = directory, settings, metrics
        self.name, self.path = directory.name, str(directory)
        self._sets = open_store(self._directory, settings.sets)
        self.recorder = Recorder(self._sets)
        self._retired: dict[str, tuple[OpenVersion, float]] = {}
        self._failure, self._retry_at, self._retry_in = "", 0.0, FIRST_RETRY
        self._failed_version = self._log_fault = self._bucket_fault = ""
        earlier, self.shards = (settings.held or {}).get(self.name, ("", settings.shards or 0))
        self._alarm, self._budget = alarm, budget
        # For as long as anything reads a version: a long call may outlast its retirement.
        self._stamps: tuple[tuple[weakref.ref[LocalBackend], Stamps], ...] = ()
        self._lock = threading.Lock()
        if self._sets.binding.is_beside:
            self._sets.binding.serve()
        self._replaced: list[tuple[OpenVersion, float]] = []
        # A compactor fetches every shard, so in a bucket only the first shard's servers run one.
        compacts = settings.compact and not (directory.is_remote and settings.shard)
        self.compactor = Compactor(directory, settings.sets, log.error, compacts, budget)
        self.current = self._first(earlier or directory.last_fetched())
        directory.remember(self.current.stored_as)
        self._watcher = Watcher(directory, settings.shard)
        self._watcher.start()
        budget.hold(self.name, self.current.placement.files)
        self._announce()
        if self.current.placement.on_disk:
            _give_back_memory()
        # By a connection that then closes, since a server may never be asked for a set.
        _claim(store := open_store(self._directory, settings.sets, self._sets.binding.identity))
        if advice := unadopted(store, settings.sets):
            log.warning("%s", advice)

    @property
    def is_able(self) -> bool:
        """Says whether it can answer. With a remote log it can, even while that is out of reach."""
        followers = (it.follower for it in live_parts(self.current.backend))
        return not any(it.lost or (it.fault and not it.log.is_remote) for it in followers)

    def if_open(self, version: str) -> OpenVersion | None:
        current = self.current
        if not version or version == current.backend.version:
            return current
        retired = self._retired
        opened = retired.get(version, (None,))[0]
        if opened and self._settings.shard is not None:
            # A router stays on a version until every shard has the next, however long that takes.
            retired[version] = opened, time.monotonic() + self._settings.grace
        return opened

    def regain(self, version: str) -> OpenVersion:
        """Opens again a version that has lost its place in the log, or says why it cannot."""
        if version in self._retired:
            with self._lock:
                self._retired = {name: it for name, it in self._retired.items() if name != version}
        if is_lost((opened := self.catch_up_with(version)).backend) and self._failure:
            raise UnavailableError(self._failure)
        return opened

    def reaching(self, opened: OpenVersion, position: int) -> OpenVersion:
        """Finds files from before that position, since a router holds all its shards to one."""
        for it in (opened, *(it for it, _ in reversed(self._replaced))):
            live, is_same = it.backend.manifest.live, it.backend.version == opened.backend.version
            if is_same and live and live.position <= position:
                return it
        return opened

    def catch_up_with(self, version: str) -> OpenVersion:
        """Opens a version that this worker has missed, though another may have answered from it."""
        self.refresh()
        with self._lock, suppress(TonariError, OSError):
            # A worker misses one that was replaced at once, or before the worker started.
            left = self._directory.last_change() + self._settings.grace - time.time()
            if (
                self._settings.shard is not None
                and self._directory.stored_as(version) in self._directory.history()
            ):
                left = math.inf
            missed = left > 0 and version != self._failed_version and not self.if_open(version)
            if missed and VERSION_NAME.fullmatch(version):
                late = self._directory.with_version(version, self._open)
                self._retire(late, min(left, self._settings.grace))
                return late
        if opened := self.if_open(version):
            return opened
        raise unknown_version(version, self.name, self.current.backend.version)

    def refresh(self, waits: bool = True) -> bool:
        """Returns whether it moved to other files, or found its place in the log again.

        If it `waits`, it asks a bucket at once, and waits for any files that have to be fetched.
        """
        if waits:
            self._watcher.catch_up()
        before: LocalBackend | None = self.current.backend
        with self._lock:
            now, name = time.monotonic(), ""
            self._retired = {version: it for version, it in self._retired.items() if it[1] > now}
            self._replaced = [it for it in self._replaced if it[1] > now]
            try:
                name = self._directory.history()[0]
                fits = self._budget.allows(self.name, self.current.placement)
                if name == self.current.stored_as and fits and not is_lost(self.current.backend):
                    self._failure = ""
                elif name != self._failed_version or now >= self._retry_at:
                    sound = (it for it, _ in self._retired.values() if not is_lost(it.backend))
                    if kept := next((it for it in sound if it.stored_as == name), None):
                        succeeding(self.current.backend, lambda: kept.backend)
                    opener = partial(self._open, previous=self.current.backend)
                    self._switch(kept or self._directory.with_current(opener))
            except Exception as error:
                self._failed(name, error)
            self._keep_up()
            self._report_bucket()
        has_moved, before = self.current.backend is not before, None
        if has_moved and (self.current.backend.manifest.live or self.current.placement.on_disk):
            _give_back_memory()
        return has_moved

    def _report_bucket(self) -> None:
        said, self._bucket_fault = self._bucket_fault, (fault := self._watcher.fault)
        if fault and fault not in (said, self._failure):
            self._metrics.swap_failed(self.name)
            log.error("%s stays at %s. %s", self.name, self.current.backend.version, fault)
        elif said and not fault and not self._failure:
            log.info("%s follows its bucket again.", self.name)

    def _keep_up(self) -> None:
        """Reads the log ahead of queries, so that none has much to read, however few come."""
        if not (parts := live_parts(self.current.backend)):
            return
        for part in parts:
            if not part.follower.log.is_remote:
                part.follower.poll()
            part.follower.stay_awake()
        self.compactor.poll(parts)
        follower, changes = parts[0].follower, parts[0].tail[0]
        self._metrics.following(self.name, changes, max(it.follower.lag for it in parts))
        if (fault := str(follower.fault or "")) != self._log_fault:
            said = (
                f"is not following its changes. {fault}" if fault else "follows its changes again."
            )
            (log.error if fault else log.info)("%s %s", self.name, said)
            self._log_fault = fault
        # At most so many, since each change may be a new item.
        size = self.current.limiter.size._replace(
            rows=parts[0].manifest.most_rows + changes, attributes=len(follower.ledger.types)
        )
        self.current = self.current._replace(limiter=Limiter(self._settings.limits, size))

    def overwritten(self) -> Path | None:
        found = (stamps.overwritten() for backend, stamps in self._stamps if backend())
        return next(filter(None, found), None)

    def _first(self, earlier: str) -> OpenVersion:
        try:
            return self._directory.with_current(self._open)
        except TonariError as error:
            # The worker before this one refused the current version too, and served an earlier one.
            with suppress(TonariError):
                if earlier and self._directory.stored_as(earlier) != self._directory.history()[0]:
                    return self._directory.with_version(earlier, self._open)
            raise error

    def _open(self, version: str, previous: LocalBackend | None = None) -> OpenVersion:
        """Opens and warms a version, given the name of its folder."""
        shard, engine = self._settings.shard, self._settings.engine
        manifest = self._directory.manifest(version)
        if shard is not None and self.shards not in (0, count := len(manifest.shards)):
            raise SettingsError(
                f"Version {version} has {count or 'no'} shards, not {self.shards}. Roll it back; "
                f"or start a server for each shard, and a new router, and then stop these."
            )
        placement = self._budget.place(self.name, _files_of(manifest, self._settings))
        folder = self._directory.fetch(version, shard)
        paths = [folder / name for name in placement.files]
        for parent in {it.parent for it in paths}:
            self._alarm.watch(parent)
        # Taken before the check, so that no write can fall between the two.
        stamps = Stamps(paths)
        opener = partial(
            open_version,
            self._directory,
            version,
            self._sets,
            shard,
            engine,
            previous,
            self._budget,
        )
        backend = succeeding(previous, opener) if previous else opener()
        if previous and not manifest.live:
            _claim(self._sets)
        if path := stamps.overwritten():
            raise damaged(path, "is being written to")
        self._stamps = (*(it for it in self._stamps if it[0]()), (weakref.ref(backend), stamps))
        self.shards, flat = len(manifest.shards), not manifest.recall
        is_reopened = bool(previous and previous.version == backend.version)
        warm(backend, is_reopened=is_reopened, on_disk=bool(placement.on_disk))
        shape = manifest.most_rows, manifest.dimensions
        size = IndexSize(*shape, flat, len(manifest.kinds), manifest.metric, manifest.keywords)
        return OpenVersion(backend, Limiter(self._settings.limits, size), version, placement)

    def _switch(self, new: OpenVersion) -> None:
        old, was_lost = self.current.backend.version, is_lost(self.current.backend)
        if old != new.backend.version:
            self._retire(self.current, self._settings.grace)
        elif self._settings.shard is not None:
            self._replaced = [*self._replaced, (self.current, time.monotonic() + PINNED_SECONDS)]
        self.current, self._failure, self._failed_version = new, "", ""
        self._budget.hold(self.name, new.placement.files)
        if old == new.backend.version:
            if was_lost:
                log.info("Found the place of %s in its log again.", self.name)
            return
        self._announce()
        self._metrics.swapped(self.name)
        log.info("Switched %s from version %s to %s.", self.name, old, new.backend.version)

    def _retire(self, opened: OpenVersion, seconds: float) -> None:
        retired = self._retired | {opened.backend.version: (opened, time.monotonic() + seconds)}
        self._retired = dict(sorted(retired.items(), key=lambda it: it[1][1])[-MAX_RETIRED:])

    def _announce(self) -> None:
        backend = self.current.backend
        self._metrics.serving(self.name, backend.version, backend.manifest.created)

    def _failed(self, version: str, error: Exception) -> None:
        if str(error) != self._failure:
            self._failure, self._retry_in = str(error), FIRST_RETRY
            self._metrics.swap_failed(self.name)
            log.error("%s stays at %s. %s", self.name, self.current.backend.version, error)
        # One that answers nothing has no reason to wait long.
        wait = WATCH_EVERY if is_lost(self.current.backend) else self._retry_in
        self._failed_version, self._retry_at = version, time.monotonic() + wait
        self._retry_in = min(2 * self._retry_in, LAST_RETRY)


class Catalog:
    """The served indexes, by the names that callers give."""

    def __init__(self, settings: Settings, metrics: Metrics, alarm: WriteAlarm) -> None:
        names = list(map(name_of, settings.indexes))
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise SettingsError(
                f"An index is named after its directory, and two are called {quote_some(twice)}. "
                f"Rename one, or serve it through a link with another name."
            )
        budget = Budget(settings.memory)
        directories = [directory_at(it, settings.cache, log.warning) for it in settings.indexes]
        for directory in directories:
            # The first to open leaves room for the rest. One that cannot be read says so then.
            with suppress(TonariError):
                manifest = directory.with_current(directory.manifest)
                budget.hold(directory.name, _files_of(manifest, settings))
        served = [ServedIndex(it, settings, metrics, alarm, budget) for it in directories]
        self.served = {it.name: it for it in served}
        self._shard = settings.shard
        self._by_name = self.served | ({"": served[0]} if len(served) == 1 else {})
        if self._shard is not None:
            # Only a router that asks for this very shard is answered: any other caller would
            # take a part of the answer for the whole.
            named = self._by_name.items()
            self._by_name = {shard_name(name, self._shard, it.shards): it for name, it in named}

    def find(self, name: str) -> ServedIndex:
        if served := self._by_name.get(name):
            return served
        if self._shard is not None:
            held = [f"{quote(it.name)}, of {it.shards} shards" for it in self.served.values()]
            raise UnknownIndexError(
                f"This server holds only shard {self._shard} of {'; '.join(held)}. Ask through "
                f"`tonari route`, and give that every shard, in order from 0."
            )
        problem = f"There is no index {quote(name)}" if name else "Name an index (index=, --index)"
        raise UnknownIndexError(f"{problem}. This server has {quote_some(list(self.served), 20)}.")

    def held(self) -> Held:
        return {name: (it.current.backend.version, it.shards) for name, it in self.served.items()}

    def overwritten(self) -> Path | None:
        return next(filter(None, (it.overwritten() for it in self.served.values())), None)

    def is_able(self) -> bool:
        return all(it.is_able for it in self.served.values())

    def refresh(self) -> None:
        for served in self.served.values():
            served.refresh(waits=False)

    def stop_compacting(self) -> None:
        for served in self.served.values():
            served.compactor.stop()


def _files_of(manifest: Manifest, settings: Settings) -> Listed:
    return files_read(manifest.files, settings.shard, settings.engine)


def _claim(store: SetStore) -> None:
    """Tells the directory of a server's store, or refuses one that is not the index's."""
    if store.binding.is_beside:
        store.binding.check()
    else:
        store.binding.claim_if_reachable()


def _give_back_memory() -> None:
    """glibc keeps what each thread has freed, which comes to several tails or large requests."""
    with suppress(AttributeError):
        for setting in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            _libc.mallopt(setting, KEPT_FREE_BYTES)
    give_back_memory()


def shard_name(index: str, shard: int, shards: int) -> str:
    """Names one shard of an index. No directory's name has a slash, so no index has this one."""
    return f"{index}/{shard}/{shards}"
