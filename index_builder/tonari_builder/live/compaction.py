"""Sealing and merging a live index's segments, and trimming its log, while it is used."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

from threadpoolctl import threadpool_limits

from tonari.errors import DamagedIndexError
from tonari.result import IndexInfo
from tonari_builder import leases, publish
from tonari_builder.live.drafts import Draft, OpenBuild
from tonari_builder.live.handover import settle_log
from tonari_builder.live.merging import FullMerge, check_memory
from tonari_builder.live.upgrade import upgrade
from tonari_builder.threads import within_quota
from tonari_index.buckets import directory_at
from tonari_index.changes import merge_policy as policy
from tonari_index.changes.compactor import LOCK, WANTED
from tonari_index.changes.locks import await_lock, try_lock
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import LostLogError
from tonari_index.changes.log.note import checked_head, identified, note_log
from tonari_index.changes.log.records import END, Head
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest
from tonari_index.format.residency import Size, memory_bound
from tonari_index.sets import open_store
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress, silently

SEALING, MERGING = ".sealing", ".merging"
POLL_SECONDS, TRIM_SECONDS = 0.05, 2.0
# Replicas with directories of their own read a remote log too, and seal a moment later.
SHARED_LOG_SECONDS = 60.0


def compact(
    path: str | os.PathLike[str],
    *,
    sets: str | os.PathLike[str] | None = None,
    full: bool | None = None,
    memory: Size | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress = silently,
) -> IndexInfo:
    """Merges a live index's changes into its files. On failure nothing is lost.

    `sets` says where the key sets, and so the changes, are kept, if not beside the index.

    A `full` one leaves one segment, and so writes every row again. That is the default except in a
    bucket, from which every server would have to fetch them. Otherwise it seals the changes, and
    merges only what a server would. `memory`, such as "3GB", bounds what it holds at once.
    """
    directory = directory_at(path, cache)
    with _in_turn(directory, sets, progress, memory) as compaction:
        compaction.seal(everything=True)
        compaction.merge(everything=not directory.is_remote if full is None else full)
        compaction.trim(is_idle=True)
        return compaction.info()


def seal(path: str | os.PathLike[str], *, sets: str | os.PathLike[str] | None = None) -> None:
    """Seals the tail however short it is, and leaves the first segment as it is."""
    with _in_turn(directory_at(path), sets, silently) as compaction:
        compaction.seal(everything=True)


def catch_up(directory: Directory, name: str, store: SetStore, memory: int) -> str:
    """Seals a stored version that is not published, up to the log's head. Gives its new folder."""
    log, build = open_log(store), _opened(directory, name, store, memory)
    until = checked_head(directory, log).position
    while build.live.position < until:
        build.read(log, until)
        new = _sealed(build, Draft(directory.folder(publish.STAGING)), 0, is_current=False)
        name = publish.store(directory, new.folder, new.manifest, name, new.manifest.files)
        build = _opened(directory, name, store, memory, new)
    return name


@contextmanager
def _in_turn(
    directory: Directory,
    sets: str | os.PathLike[str] | None,
    progress: Progress,
    memory: Size | None = None,
) -> Iterator["Compaction"]:
    if not (manifest := directory.with_current(directory.manifest)).live:
        raise BuildError(f"{directory} is not live, so it has no changes to compact.")
    check_memory(manifest, memory)
    with compacting(directory), awaiting_turn(directory), leases.sole_compactor(directory):
        yield Compaction(directory, open_store(directory, sets), progress, memory)


def awaiting_turn(directory: Directory) -> BinaryIO:
    """Waits for any other compactor of the directory, which gives way once it sees that."""
    with await_lock(directory.path / WANTED):
        return await_lock(directory.path / LOCK)


@contextmanager
def compacting(directory: Directory) -> Iterator[None]:
    # Two threads each set the limits and put them back, in either order.
    with publish.disk_errors(directory, "compact"), threadpool_limits(None), within_quota():
        yield


class Compaction:
    """The work of whoever holds a directory's lock of compaction, on each live build it keeps."""

    def __init__(
        self, directory: Directory, store: SetStore, progress: Progress, memory: Size | None = None
    ) -> None:
        self._directory, self._store, self._progress = directory, store, progress
        self._memory = memory_bound(memory)
        self._log, self._builds = open_log(store), dict[str, OpenBuild]()
        self._manifests: dict[str, Manifest] = {}
        self._merge: FullMerge | None = None
        self._lock, self._trim_at = threading.Lock(), 0.0
        checked_head(directory, self._log)
        settle_log(directory, self._log)
        note_log(directory, self._log)
        for name in (SEALING, MERGING):
            shutil.rmtree(directory.folder(name), ignore_errors=True)
        publish.clear_replaced(directory)
        upgrade(directory, store)

    def info(self) -> IndexInfo:
        version, (_, manifest) = next(iter(self._kept().items()))
        info = manifest.info(self._directory.name, version)
        # A manifest counts only the rows of the first segment.
        count = self._open(version).count if policy.has_waste(manifest) else info.count
        return replace(info, count=count)

    def seal(self, everything: bool = False) -> bool:
        """Seals the tails that are due, or all of the current one. Says whether there were any."""
        has_sealed = False
        with self._lock:
            head = self._head()
            for number, version in enumerate(self._kept()):
                until = head.position if everything and not number else 0
                has_sealed |= self._seal(version, head, until)
        if time.monotonic() >= self._trim_at and not everything:
            self.trim(is_idle=False)
        return has_sealed

    def merge(self, everything: bool = False) -> bool:
        """Makes one segment of each build that is due, and perhaps of the current one too."""
        due = [
            version
            for number, (version, (_, it)) in enumerate(self._kept().items())
            if policy.needs_full_merge(it) or (everything and not number and policy.has_waste(it))
        ]
        for version in due:
            with self._working_on(version):
                self._merge_all(version)
        return bool(due)

    def trim(self, is_idle: bool) -> bool:
        """Cuts the log back by age and size. Says whether waiting would let it cut no more."""
        self._trim_at = time.monotonic() + TRIM_SECONDS
        if not (unheld := try_lock(self._directory.path / publish.LOG_LOCK)):
            return True
        with unheld, self._lock:
            self._directory.look()
            turn = self._directory.turn()
            head, kept = checked_head(self._directory, self._log), self._kept()
            if not (head.id and kept):
                return True
            manifest = next(iter(kept.values()))[1]
            assert manifest.live
            line = wanted = self._log.first_within(policy.log_bytes(manifest))
            if self._log.is_remote:
                recent = self._log.first_since(time.time() - SHARED_LOG_SECONDS)
                line = line if recent is None else min(line, recent)
            is_final, line = line == wanted, max(line, policy.expired(manifest.live.compactions))
            # A rollback must find all that its build lacks still in the log.
            for version in kept:
                self._seal(version, head, line)
            if not leases.may_trim(self._directory, turn):
                return True
            return self._log.trim(line, lazily=not is_idle) and is_final

    def _head(self) -> Head:
        return self._log.read(END)[0]

    def _kept(self) -> dict[str, tuple[str, Manifest]]:
        """Gives each live build's folder and manifest, latest first, if the current is live."""
        current, *earlier = self._directory.history()
        known, manifests = self._manifests, {}
        for name in (current, *earlier):
            try:
                manifests[name] = known.get(name) or self._directory.manifest(name)
            except DamagedIndexError:
                if name == current:
                    if self._directory.history()[0] == current:
                        raise
                    return self._kept()
        self._manifests = manifests
        kept = {it.version_in(name): (name, it) for name, it in manifests.items() if it.live}
        # An earlier build is seldom worked on, and is not worth its memory in between.
        latest = next(iter(kept), "")
        self._builds = {version: it for version, it in self._builds.items() if version == latest}
        return kept if manifests[current].live else {}

    def _is_current(self, version: str) -> bool:
        return version == next(iter(self._kept()), "")

    def _stored(self, version: str) -> tuple[str, Manifest]:
        if version not in (kept := self._kept()):
            raise DamagedIndexError(f"Version {version} is no longer kept.")
        return kept[version]

    def _open(self, version: str) -> OpenBuild:
        name, build = self._stored(version)[0], self._builds.get(version)
        if not build or build.folder.name != name:
            build = _opened(self._directory, name, self._store, self._memory, build)
            self._builds[version] = build
        return build

    @contextmanager
    def _working_on(self, version: str) -> Iterator[None]:
        """A build may prune a version meanwhile. And an earlier one's faults hold nothing up."""
        try:
            yield
        except (DamagedIndexError, LostLogError):
            if self._is_current(version):
                raise
        except OSError:
            if version in self._kept():
                raise

    def _seal(self, version: str, head: Head, until: int) -> bool:
        """Seals a build once if it is due, and for as long as its files end before `until`."""
        has_sealed, until = False, min(until, head.position)
        with self._working_on(version):
            while self._ends_before(version, until) or (
                not has_sealed and self._is_due(version, head)
            ):
                self._seal_once(version, head)
                has_sealed = True
        return has_sealed

    def _ends_before(self, version: str, position: int) -> bool:
        found = self._kept().get(version)
        return bool(found and found[1].live and found[1].live.position < position)

    def _is_due(self, version: str, head: Head) -> bool:
        """Only the current build's tail is read to tell, since only its size matters to workers."""
        if not self._ends_before(version, head.position):
            return False
        if not self._is_current(version):
            return policy.needs_seal(self._stored(version)[1], head.position, is_current=False)
        (build := self._open(version)).read(self._log, head.position)
        return policy.needs_seal(build.manifest, build.position, build.tail_bytes)

    def _seal_once(self, version: str, head: Head) -> None:
        (build := self._open(version)).read(self._log, head.position)
        merge, draft = self._merge, Draft(self._directory.folder(SEALING))
        frozen = merge.frozen if merge and merge.build.version == version else 0
        self._publish(build, _sealed(build, draft, frozen, self._is_current(version)))

    def _merge_all(self, version: str) -> None:
        folder, stopped = self._directory.folder(MERGING), threading.Event()

        def seal_meanwhile() -> None:
            while not stopped.wait(POLL_SECONDS):
                self.seal()

        try:
            merge = self._merge = FullMerge(self._open(version), folder)
            with ThreadPoolExecutor(1) as pool:
                sealer = pool.submit(seal_meanwhile)

                def progress(stage: str, done: int, total: int | None) -> None:
                    if sealer.done():
                        sealer.result()
                    self._progress(stage, done, total)

                try:
                    merged = merge.write(progress)
                    # Encoding them again may take long, so most of that is done beside the seals.
                    with self._lock:
                        latest = self._open(version)
                        merge.frozen = len(latest.live.segments)
                        latest = merge.pinned(latest)
                    merged = merge.carry_over(merged, latest, self._is_current(version))
                finally:
                    stopped.set()
                sealer.result()
            self._progress("Publishing", 0, None)
            latest = self._open(version)
            self._publish(latest, merge.carry_over(merged, latest, self._is_current(version)))
        finally:
            self._merge = None
            shutil.rmtree(folder, ignore_errors=True)

    def _publish(self, old: OpenBuild, new: OpenBuild) -> None:
        # Until it is opened under its name, this only lends its segments.
        self._builds[old.version] = new
        manifest = (
            new.manifest if new.live.log else identified(new.manifest, self._log, self._head())
        )
        publish.substitute(self._directory, old.folder.name, new.folder, manifest)


def _opened(
    directory: Directory, name: str, store: SetStore, memory: int, previous: OpenBuild | None = None
) -> OpenBuild:
    manifest = directory.manifest(name)
    version = manifest.version_in(name)
    return OpenBuild(directory.fetch(name), manifest, version, store, memory, previous)


def _sealed(build: OpenBuild, draft: Draft, frozen: int, is_current: bool) -> OpenBuild:
    first = policy.first_to_merge(build.manifest, build.tail_bytes, frozen)
    draft.keep(build, ["", *(it.name for it in build.live.segments[:first])])
    return draft.seal(build, first, build, is_current)
