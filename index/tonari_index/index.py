"""An index, searched in this process."""

import os
from typing import NoReturn, Self, TypeAlias, cast

from tonari._wire.rpc import Backend
from tonari.errors import TonariError, UnknownVersionError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.search.backend import SegmentBackend
from tonari_index.search.engines.choice import check_engine
from tonari_index.search.segment import Segment
from tonari_index.sets import SetStore, open_store
from tonari_index.shards.local import LocalShards, open_shard

LocalBackend: TypeAlias = SegmentBackend | LocalShards
"""A version that is open in this process. Its steps never wait, so they are for `steps.run`."""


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


class Index(BlockingKeyedVectors):
    """The methods of `tonari.Client`, with no server. Threads may share one."""

    def __init__(self, _backend: LocalBackend) -> None:
        """Use `Index.open`."""
        self._backend = _backend
        self._description = f"<Index {_backend.name!r}, version {_backend.version}>"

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
        check_engine(engine)
        directory = Directory(path)
        store = open_store(directory, sets)
        opened = directory.with_current(lambda it: open_version(directory, it, store, None, engine))
        return cls(opened)

    def __repr__(self) -> str:
        return self._description

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Lets go of the index's files. Later calls fail, as a closed `Client`'s do."""
        self._backend = cast(Backend, _Closed())


class _Closed:
    """Stands in for the backend of an index that was closed."""

    def __getattr__(self, name: str) -> NoReturn:
        raise TonariError("This index is closed.")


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
