"""An index, searched in this process."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self, TypeAlias, cast

from tonari._core.values import MOST_ROWS
from tonari._wire.rpc import Backend
from tonari.errors import DamagedIndexError, TonariError, UnknownVersionError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.result import Result
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.native.kernel import PLANS
from tonari_index.search.backend import SegmentBackend
from tonari_index.search.engines.choice import check_engine
from tonari_index.search.segment import Segment
from tonari_index.sets import SetStore, anchored, open_store
from tonari_index.shards.local import LocalShards, open_shard

LocalBackend: TypeAlias = SegmentBackend | LocalShards
"""A version that is open in this process. Its steps never wait, so they are for `steps.run`."""

# Unpickled indexes that a process keeps open for the next task.
MOST_REOPENED = 4


def open_version(
    directory: Directory,
    version: str,
    sets: SetStore,
    shard: int | None = None,
    engine: str = "kernel",
) -> LocalBackend:
    """All of a version, or one shard. Every file is checked before any is parsed."""
    name, manifest, folder = directory.name, directory.manifest(version), directory.folder(version)

    def backend(shard: int | None) -> SegmentBackend:
        if shard is None:
            segment = Segment(version, manifest, Files(folder, manifest.files), engine)
        else:
            segment = open_shard(name, version, manifest, folder, engine, shard)
        return SegmentBackend(name, manifest, segment, sets)

    if shard is None and manifest.shards:
        return LocalShards([backend(it) for it in range(len(manifest.shards))], manifest)
    return backend(shard)


class _Origin(NamedTuple):
    """All that another process needs to open the same version in the same way."""

    path: Path
    version: str
    sets: str | None
    engine: str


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
    ) -> None:
        """The same as `Index.open`."""
        check_engine(engine)
        directory, sets = Directory(path), anchored(sets)
        store = open_store(directory, sets)
        opened = directory.with_current(lambda it: open_version(directory, it, store, None, engine))
        self._backend = opened
        self._origin: _Origin | None = _Origin(directory.path, opened.version, sets, engine)
        self._description = f"<Index {opened.name!r}, version {opened.version}>"

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        sets: str | os.PathLike[str] | None = None,
        engine: str = "kernel",
    ) -> Self:
        """Opens the directory's current version, and keeps to it.

        `sets` says where the named key sets are kept, if not beside the index. `engine="faiss"`
        searches through FAISS's own API, which is slower than the default.
        """
        return cls(path, sets=sets, engine=engine)

    if not TYPE_CHECKING:

        @functools.wraps(BlockingKeyedVectors.most_similar, ("__doc__", "__annotations__"))
        def most_similar(
            self,
            positive=None,
            negative=None,
            topn=10,
            *,
            exclude=None,
            allow=None,
            user=None,
            offset=0,
            **rest,
        ):
            # Checking the arguments here would take longer than many a search.
            segment = None if rest else self._backend.segment
            if segment and (direct := segment.direct) and type(offset) is int:
                ask = direct.ask_past_any(offset, topn) if offset else direct.ask
                most = direct.most_counted
                found = ask and ask(
                    positive, negative, topn, exclude, allow, user, None, MOST_ROWS, most
                )
                if found:
                    result = Result(found[0], PLANS[found[1]], segment.version, (), found[2])
                    result.exact |= segment.is_flat
                    if type(found[2]) is tuple:
                        direct.count_later(result, found[2])
                    return result
            rest |= {"exclude": exclude, "allow": allow, "user": user, "offset": offset}
            return super().most_similar(positive, negative, topn, **rest)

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
        """Lets go of the index's files. Later calls fail, as a closed `Client`'s do."""
        self._backend, self._origin = _CLOSED, None
        _reopen.cache_clear()


class _Unusable:
    """Stands in for the backend of an index that is not open."""

    def __init__(self, kind: type[TonariError], message: str) -> None:
        self._kind, self._message = kind, message

    def __getattr__(self, name: str) -> NoReturn:
        raise self._kind(self._message)


_CLOSED = cast(Backend, _Unusable(TonariError, "This index is closed."))


@functools.lru_cache(MOST_REOPENED)
def _reopen(origin: _Origin) -> LocalBackend:
    """A pool unpickles an index for each task, and opening one reads every file."""
    directory, version = Directory(origin.path), origin.version
    store = open_store(directory, origin.sets)
    try:
        return open_version(directory, version, store, None, origin.engine)
    except DamagedIndexError:
        if version in directory.history():
            raise
    raise UnknownVersionError(
        f"This index was pickled at version {version}, which {directory.path} no longer keeps. "
        f"Open the current one with Index.open."
    )


def verify(path: str | os.PathLike[str], version: str | None = None) -> tuple[str, int]:
    """Returns the version checked, by default the current one, and how many files it has."""
    directory = Directory(path)
    if version is not None and version not in (kept := directory.history()):
        raise UnknownVersionError(f"{directory.path} keeps only the versions {', '.join(kept)}.")

    def check(version: str) -> tuple[str, int]:
        files = directory.manifest(version).files
        # One at a time, since many shards have more files than a process may keep open.
        for name, expected in files.items():
            Files(directory.folder(version), {name: expected})
        return version, len(files) + 1

    return check(version) if version else directory.with_current(check)
