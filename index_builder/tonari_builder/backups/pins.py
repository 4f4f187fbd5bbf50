"""Holding on to an index's files, though compactions and builds delete their folders."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tonari.errors import DamagedIndexError, TonariError
from tonari_builder.backups.blobs import blob_name, checked
from tonari_index.changes.log.fit import LostLogError, log_id
from tonari_index.changes.log.records import Head, ItemLog
from tonari_index.dumps.chain import fits
from tonari_index.format.directory import Directory, version_number
from tonari_index.format.files import REMEDY, WRITTEN_AT_ONCE, Files, MappedFile, damaged, mapped
from tonari_index.format.manifest import MANIFEST, Manifest


class _PinnedFiles(Files):
    """The files of a version or a shard, whose folder may be gone."""

    def __init__(self, names: Collection[str], read: Callable[[str], memoryview]) -> None:
        super().__init__(Path(), {})
        self._names, self._read = names, read

    def has(self, name: str) -> bool:
        return name in self._names

    def mapped(self, name: str) -> MappedFile:
        return MappedFile(self._read(name))


class Pins:
    """Mappings of the kept versions' files. They need no right to write, and no descriptors."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._mapped: dict[str, tuple[Path, memoryview]] = {}
        self.manifests: dict[str, Manifest] = {}
        """The versions that are held, by their folders, the current one first."""
        self.manifest_blobs: dict[str, str] = {}
        self.notes: list[str] = []

    def take(self) -> None:
        """Holds the versions that are kept now. A new try maps only the files that are new."""
        while not self._try(self._history()):
            pass

    @property
    def current(self) -> tuple[str, Manifest]:
        return next(iter(self.manifests.items()))

    @property
    def positions(self) -> list[int]:
        """Where each live version stands in the log."""
        return [it.live.position for it in self.manifests.values() if it.live]

    def go_with(self, head: Head, log: ItemLog) -> bool:
        """Says whether these files and the log up to `head` were the index when `head` was read.

        A build or a rollback changes that. A compaction does only if the log is trimmed after it.
        """
        directory, (name, manifest) = self._directory, self.current
        directory.look()
        current = directory.with_current(lambda it: directory.manifest(it).version_in(it))
        if current != manifest.version_in(name):
            return False
        for it, held in list(self.manifests.items()):
            try:
                if not fits(directory, it, log, held):
                    return False
            except LostLogError as error:
                if it not in self._history():
                    return False
                if it == name:
                    raise
                self.leave_out(it, error)
        # The store may have lost the log, and had it put back, since `head` was read.
        if manifest.live and log_id(directory, manifest) not in ("", head.id):
            return False
        return not head.id or max(self.positions, default=0) <= head.position

    def blobs_of(self, name: str) -> list[str]:
        return [self.manifest_blobs[name], *map(blob_name, self.manifests[name].files.values())]

    def parts(self, blob: str) -> Iterator[memoryview]:
        path, data = self._mapped[blob]
        parts = (data[at : at + WRITTEN_AT_ONCE] for at in range(0, len(data), WRITTEN_AT_ONCE))
        fault = "is damaged: its checksum differs from the one published"
        return checked(parts, blob, lambda: damaged(path, fault))

    def files(self, name: str, prefix: str) -> Files:
        """Gives those of a version whose names start so. Each is checked as it is asked for."""
        listed = self.manifests[name].files

        def read(file: str) -> memoryview:
            for _ in self.parts(blob := blob_name(listed[prefix + file])):
                pass
            return self._mapped[blob][1]

        return _PinnedFiles(
            {it.removeprefix(prefix) for it in listed if it.startswith(prefix)}, read
        )

    def substitute(self, name: str, manifest: Manifest, folder: Path) -> None:
        """Holds another version in the place of one. Any files of its own are in `folder`."""
        new = f"{version_number(name)}-{manifest.write(folder)}"
        self._map(new, manifest, folder)
        held = self.manifests | {name: manifest}
        self.manifests = {new if it == name else it: held[it] for it in held}

    @contextmanager
    def unless_damaged(self, name: str) -> Iterator[None]:
        """Leaves out a version that proves damaged within, unless it is the current one."""
        try:
            yield
        except DamagedIndexError as error:
            if name == self.current[0]:
                raise
            self.leave_out(name, error)

    def leave_out(self, name: str, error: TonariError) -> None:
        """An earlier version's faults must not keep the current one from being backed up."""
        self.manifests.pop(name, None)
        fault = str(error).removesuffix(f" {REMEDY}")
        self.notes.append(f"The earlier version {name} is left out. {fault}")

    def _history(self) -> list[str]:
        self._directory.look()
        return self._directory.history()

    def _try(self, history: list[str]) -> bool:
        self.manifests, self.notes = {}, []
        for name in history:
            try:
                self.manifests[name] = self._hold(name)
            except DamagedIndexError as error:
                if name not in self._history():
                    return False
                if name == history[0]:
                    raise
                self.leave_out(name, error)
        return True

    def _hold(self, name: str) -> Manifest:
        manifest = self._directory.manifest(name)
        self._map(name, manifest, self._directory.fetch(name))
        return manifest

    def _map(self, name: str, manifest: Manifest, folder: Path) -> None:
        data = mapped(folder / MANIFEST)
        blob = self.manifest_blobs[name] = f"{name.partition('-')[2]}-{len(data)}"
        self._mapped[blob] = folder / MANIFEST, data
        for file, expected in manifest.files.items():
            if (blob := blob_name(expected)) not in self._mapped:
                self._mapped[blob] = folder / file, mapped(folder / file, expected["size"])
