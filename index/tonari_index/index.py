"""An index, searched in this process."""

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, cast

from tonari._core.checked_query import check
from tonari._core.steps import run
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.errors import DamagedIndexError, TonariError, UnknownVersionError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import Inputs
from tonari.result import Result
from tonari_index.buckets import BucketDirectory, anchored_place, directory_at
from tonari_index.buckets.cache import cache_root
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import LostLogError
from tonari_index.changes.log.records import ItemLog
from tonari_index.dumps.chain import check_log, fits
from tonari_index.format.directory import Directory
from tonari_index.format.files import REMEDY, check_file, stat_of
from tonari_index.format.residency import Budget, Size, parse_size
from tonari_index.opening import Following, LocalBackend, open_version, warn
from tonari_index.search.backend import SnapshotBackend
from tonari_index.search.engines.engine import check_engine
from tonari_index.sets import anchored, open_store

# Unpickled indexes that a process keeps open for the next task.
MAX_REOPENED = 4


class _Origin(NamedTuple):
    """All that another process needs to open the same version in the same way."""

    place: str
    version: str
    """Empty for the current one."""
    sets: str | None
    engine: str
    follow: bool = False
    memory: int | None = None
    cache: str | None = None

    def open(self) -> LocalBackend | Following:
        directory = directory_at(self.place, self.cache, warn)
        store, budget = open_store(directory, self.sets), Budget(self.memory)
        opener = functools.partial(
            open_version, directory, sets=store, engine=self.engine, budget=budget
        )

        def first(stored_as: str) -> LocalBackend | Following:
            opened = opener(stored_as)
            directory.remember(stored_as)
            if opened.manifest.live or self.follow:
                held = stored_as, opened
                return Following(directory, held, opener, self.follow, self.sets, budget)
            return opened

        return directory.with_version(self.version, first)


class Index(BlockingKeyedVectors):
    """The methods of `tonari.Client`, with no server.

    Threads may share one, and a forked child may go on using it. It pickles as its path and
    version, so process pools can take it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        *,
        sets: str | os.PathLike[str] | None = None,
        engine: str = "kernel",
        follow: bool = False,
        memory: Size | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        """The same as `Index.open`."""
        check_engine(engine)
        bound = None if memory is None else parse_size(memory)
        root = None if cache is None else str(cache_root(cache))
        origin = _Origin(anchored_place(path), "", anchored(sets), engine, follow, bound, root)
        self._backend = opened = origin.open()
        self._origin: _Origin | None = origin if follow else origin._replace(version=opened.version)
        which = "following its builds" if follow else f"version {opened.version}"
        self._description = f"<Index {opened.name!r}, {which}>"

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        sets: str | os.PathLike[str] | None = None,
        engine: str = "kernel",
        follow: bool = False,
        memory: Size | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Opens the directory's current version, and keeps to it or, with `follow`, to the latest.

        `sets` says where the named key sets are kept, if not beside the index. `engine="faiss"`
        searches through FAISS's own API, which is slower than the default.

        `memory`, such as "500MB", is how much of the index may stay in memory. The rest is read
        from disk as it is needed. By default it is 3/4 of what the machine or its cgroup allows.

        `path` may be an address in a bucket. Its files are then kept in the folder `cache`, which
        by default is `TONARI_CACHE`, or else `~/.cache/tonari`.
        """
        return cls(path, sets=sets, engine=engine, follow=follow, memory=memory, cache=cache)

    # Editors must still find the signature that spells out the options.
    if not TYPE_CHECKING:

        @functools.wraps(BlockingKeyedVectors.most_similar, ["__doc__"])
        def most_similar(
            self, positive: Inputs = None, negative: Inputs = None, topn: int = 10, **options: Any
        ) -> Result:
            query, backend = check(positive, negative, topn, options), self._backend
            # A plain index waits for nothing, and steps would be much of a short search's time.
            if type(backend) is SnapshotBackend and not query.version:
                return backend.search(query)
            return run(backend.answer(MOST_SIMILAR, query))

    def __repr__(self) -> str:
        return self._description

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        # The list of keys is only a cache, and may be large.
        return {name: it for name, it in vars(self).items() if name not in ("_backend", "_listed")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        try:
            self._backend = _reopen(self._origin) if self._origin else _CLOSED
        except TonariError as error:
            # Left for the first call: a pool whose worker fails to unpickle a task waits for ever.
            self._backend = cast(Backend, _Unusable(type(error), str(error)))

    def close(self) -> None:
        """Lets go of the index's files, once any compaction that its writes began has ended.

        Later calls fail, as a closed `Client`'s do.
        """
        closed, self._backend, self._origin = self._backend, _CLOSED, None
        if isinstance(closed, Following):
            closed.close()
        _reopen.cache_clear()


class _Unusable:
    """Stands in for the backend of an index that is not open."""

    def __init__(self, kind: type[TonariError], message: str) -> None:
        self._kind, self._message = kind, message

    def __getattr__(self, name: str) -> NoReturn:
        raise self._kind(self._message)


_CLOSED = cast(Backend, _Unusable(TonariError, "This index is closed."))


@functools.lru_cache(MAX_REOPENED)
def _reopen(origin: _Origin) -> Backend:
    """A pool unpickles an index for each task, and opening one reads its files."""
    try:
        return origin.open()
    except DamagedIndexError:
        directory, version = directory_at(origin.place, origin.cache), origin.version
        if not version or directory.stored_as(version) in directory.history():
            raise
    raise UnknownVersionError(
        f"This index was pickled at version {version}, which {directory} no longer keeps. "
        f"Open the current one with Index.open."
    )


class Verified(NamedTuple):
    """What `verify` found whole."""

    version: str
    files: int
    records: int | None
    """How many the log has, if the index is live."""
    notes: Sequence[str] = ()
    """What was wrong with a cache, or is with the log for earlier versions."""


def verify(
    path: str | os.PathLike[str],
    version: str | None = None,
    sets: str | os.PathLike[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Verified:
    """Checks a version's files, by default the current one's, and a live index's log.

    The log must fit that version. If none is named, it is tried on every version that is kept.
    In a bucket it reads the objects themselves, and rids the cache of any damaged copies.
    """
    directory, whole = directory_at(path, cache), set[object]()
    if version is not None and directory.stored_as(version) not in (kept := directory.history()):
        names = (directory.manifest(it).version_in(it) for it in kept)
        raise UnknownVersionError(f"{directory} keeps only the versions {', '.join(names)}.")

    def check_files(stored_as: str) -> Verified:
        manifest, folder = directory.manifest(stored_as), directory.folder(stored_as)
        if isinstance(directory, BucketDirectory):
            directory.check_objects(stored_as)
        # One at a time, since many shards have more files than a process may map.
        for name, expected in () if directory.is_remote else manifest.files.items():
            # Compactions link most files anew, and may come faster than all can be read.
            if (file := (stat_of(folder / name), expected["xxh3"])) not in whole:
                check_file(folder / name, expected)
                whole.add(file)
        records = 0 if manifest.live else None
        return Verified(manifest.version_in(stored_as), len(manifest.files) + 1, records)

    verified = directory.with_version(version or "", check_files)
    if isinstance(directory, BucketDirectory):
        removed = (
            f"{it} was damaged, and is to be fetched again." for it in directory.cache.scrub()
        )
        verified = verified._replace(notes=list(removed))
    if verified.records is None:
        return verified
    log = open_log(open_store(directory, sets))
    while (notes := _check_fits(directory, version, log)) is None:
        pass
    return verified._replace(records=check_log(log), notes=[*verified.notes, *notes])


def _check_fits(directory: Directory, version: str | None, log: ItemLog) -> list[str] | None:
    """Says which earlier versions the log does not fit. `None` if a compaction came between."""
    checked, *earlier = [directory.stored_as(version)] if version else directory.history()
    if not fits(directory, checked, log):
        if version and directory.stored_as(version) == checked:
            raise UnknownVersionError(f"{directory} no longer keeps version {version}.")
        return None
    notes = []
    for name in earlier:
        try:
            if not fits(directory, name, log):
                return None
        except (DamagedIndexError, LostLogError) as error:
            fault = str(error).removesuffix(f" {REMEDY}")
            notes.append(f"A rollback cannot return to {name}. {fault}")
    return notes
