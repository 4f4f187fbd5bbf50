"""An index, searched in this process."""

import os
from typing import NoReturn, Self, TypeAlias, cast

from tonari._core.calls import Backend
from tonari.errors import TonariError, UnknownVersionError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.search.segment import Searcher
from tonari_index.sets import SetStore, open_store
from tonari_index.shards.local import LocalShards, Shard

Opened: TypeAlias = Searcher | LocalShards


def open_version(
    directory: Directory, version: str, sets: SetStore, shard: int | None = None
) -> Opened:
    """All of a version, or one shard. Every file is checked before any is parsed."""
    manifest, folder = directory.manifest(version), directory.folder(version)
    if shard is not None:
        return Shard(directory.name, version, manifest, folder, sets, shard)
    if not manifest.shards:
        return Searcher(directory.name, version, manifest, Files(folder, manifest.files), sets)
    numbers = range(len(manifest.shards))
    shards = [Shard(directory.name, version, manifest, folder, sets, it) for it in numbers]
    return LocalShards(shards, manifest)


class Index(BlockingKeyedVectors):
    """The methods of `tonari.Client`, with no server. Threads may share one."""

    def __init__(self, _backend: Opened) -> None:
        """Use `Index.open`."""
        self._backend = _backend
        self._description = f"<Index {_backend.name!r}, version {_backend.version}>"

    @classmethod
    def open(
        cls, path: str | os.PathLike[str], *, sets: str | os.PathLike[str] | None = None
    ) -> Self:
        """Opens the directory's current version, and keeps to it.

        `sets` says where the named key sets are kept, if not beside the index.
        """
        directory = Directory(path)
        store = open_store(directory, sets)
        return cls(directory.with_current(lambda it: open_version(directory, it, store)))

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
