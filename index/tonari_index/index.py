"""An index, searched in this process."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, cast

from tonari._wire.rpc import Backend
from tonari.errors import DamagedIndexError, TonariError, UnknownVersionError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.opening import Following, LocalBackend, open_version
from tonari_index.search.engines.engine import check_engine
from tonari_index.sets import anchored, open_store

# Unpickled indexes that a process keeps open for the next task.
MAX_REOPENED = 4


class _Origin(NamedTuple):
    """All that another process needs to open the same version in the same way."""

    path: Path
    version: str
    """Empty for the current one."""
    sets: str | None
    engine: str
    follow: bool = False

    def open(self) -> LocalBackend | Following:
        directory = Directory(self.path)
        store = open_store(directory, self.sets)
        opener = functools.partial(open_version, directory, sets=store, engine=self.engine)

        def first(stored_as: str) -> LocalBackend | Following:
            opened = opener(stored_as)
            if opened.manifest.live or self.follow:
                return Following(directory, (stored_as, opened), opener, self.follow)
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
    ) -> None:
        """The same as `Index.open`."""
        check_engine(engine)
        origin = _Origin(Directory(path).path, "", anchored(sets), engine, follow)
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
    ) -> Self:
        """Opens the directory's current version, and keeps to it or, with `follow`, to the latest.

        `sets` says where the named key sets are kept, if not beside the index. `engine="faiss"`
        searches through FAISS's own API, which is slower than the default.
        """
        return cls(path, sets=sets, engine=engine, follow=follow)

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


@functools.lru_cache(MAX_REOPENED)
def _reopen(origin: _Origin) -> Backend:
    """A pool unpickles an index for each task, and opening one reads every file."""
    directory, version = Directory(origin.path), origin.version
    try:
        return origin.open()
    except DamagedIndexError:
        if not version or directory.stored_as(version) in directory.history():
            raise
    raise UnknownVersionError(
        f"This index was pickled at version {version}, which {directory.path} no longer keeps. "
        f"Open the current one with Index.open."
    )


def verify(path: str | os.PathLike[str], version: str | None = None) -> tuple[str, int]:
    """Returns the version checked, by default the current one, and how many files it has."""
    directory = Directory(path)
    if version is not None and directory.stored_as(version) not in (kept := directory.history()):
        names = (directory.manifest(it).version_in(it) for it in kept)
        raise UnknownVersionError(f"{directory.path} keeps only the versions {', '.join(names)}.")

    def check(version: str) -> tuple[str, int]:
        manifest = directory.manifest(version)
        # One at a time, since many shards have more files than a process may map.
        for name, expected in manifest.files.items():
            Files(directory.folder(version), {name: expected})
        return manifest.version_in(version), len(manifest.files) + 1

    return directory.with_version(version or "", check)
