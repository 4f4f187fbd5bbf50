"""The one file that says what a backup consists of. Replacing it makes a new backup take effect."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

import xxhash

from tonari.errors import DamagedIndexError, NewerFormatError, quote
from tonari_builder.backups.blobs import Blobs, blob_name, size_of
from tonari_builder.backups.folder import CATALOGUE, BackupPlace
from tonari_index.changes.log.records import Head
from tonari_index.format.directory import VERSION_NAME
from tonari_index.format.manifest import MANIFEST, known_fields

FORMAT_VERSION = 2
"""A backup with no histories and no forgotten users is written in format 1."""


class LogPiece(NamedTuple):
    """A file of consecutive records of the log."""

    blob: str
    start: int
    end: int
    stamp: str
    """The stamp of its last record."""


class SetsLayer(NamedTuple):
    """A file of the differences between the key sets and what the layers before it give."""

    blob: str
    time: float


class UserPieces(NamedTuple):
    """The files with recorded events and forgotten users. Neither count ever falls in a store."""

    blobs: tuple[str, ...] = ()
    users: int = 0
    forgets: int = 0


@dataclass(frozen=True)
class BackupInfo:
    """What a backup holds."""

    version: str
    """The index's current version."""
    position: int
    """How many changes a live index had had."""
    taken: str
    """The backup's moment, in ISO 8601."""
    size: int
    """How many bytes the backup takes."""
    copied: int
    """How many of those this call copied."""
    notes: list[str] = field(default_factory=list)
    """Anything that was left out, and why."""


@dataclass(frozen=True, kw_only=True)
class Catalogue:
    """A backup's moment, and the names of its files."""

    identity: str
    path: str
    """Where the index's directory was."""
    taken: str
    version: str
    versions: dict[str, str]
    """Each kept version's folder, the current one first, with the blob of its manifest."""
    head: Head
    log: list[LogPiece]
    sets: list[SetsLayer]
    histories: UserPieces = field(default_factory=UserPieces)

    def commit(self, blobs: Blobs) -> int:
        """Puts this backup in the place of any earlier one. Returns how many bytes it wrote."""
        blobs.folder.commit(data := self._encoded(), self.needed(blobs))
        return len(data)

    @classmethod
    def read(cls, folder: BackupPlace) -> "Catalogue | None":
        try:
            text, _, checksum = b"".join(folder.read(CATALOGUE)).rstrip().rpartition(b"\n")
        except FileNotFoundError:
            return None
        if xxhash.xxh3_64_hexdigest(text).encode() != checksum:
            raise DamagedIndexError(
                f"The backup in {folder} is damaged: its file {CATALOGUE} differs from its "
                f"checksum. Copy it again, or delete that file and back up again."
            )
        stated = json.loads(text)
        if (version := stated["format_version"]) > FORMAT_VERSION:
            raise NewerFormatError(
                f"The backup in {folder} has format {version}, and this Tonari reads up to "
                f"{FORMAT_VERSION}. Upgrade Tonari."
            )
        stated["head"] = Head(**stated["head"])
        stated["log"] = [LogPiece(*it) for it in stated["log"]]
        stated["sets"] = [SetsLayer(*it) for it in stated["sets"]]
        blobs, *counts = stated.get("histories", UserPieces())
        stated["histories"] = UserPieces(tuple(blobs), *counts)
        return known_fields(cls, stated)

    def files(self, blobs: Blobs) -> dict[str, str]:
        """Gives the blob of each file of each version, by its path under `versions/`."""
        found = {}
        for name, manifest in self.versions.items():
            found[f"{name}/{MANIFEST}"] = manifest
            for file, it in json.loads(blobs.read(manifest))["files"].items():
                found[path := f"{name}/{file}"] = blob_name(it)
                if not VERSION_NAME.fullmatch(name) or ".." in PurePosixPath(path).parts:
                    raise blobs.damaged(f"it names {quote(path)}, which is outside the index")
        return found

    def needed(self, blobs: Blobs) -> set[str]:
        others = (it.blob for part in (self.log, self.sets) for it in part)
        return {*self.files(blobs).values(), *others, *self.histories.blobs}

    def info(self, blobs: Blobs, copied: int | None, notes: list[str]) -> BackupInfo:
        """With `None` as `copied`, all of it was."""
        size = size_of(*self.needed(blobs)) + len(self._encoded())
        copied = size if copied is None else copied
        return BackupInfo(self.version, self.head.position, self.taken, size, copied, notes)

    def _encoded(self) -> bytes:
        version = FORMAT_VERSION if self.histories.users else 1
        stated = {"format_version": version} | asdict(self) | {"head": self.head._asdict()}
        text = json.dumps(stated).encode()
        return b"%s\n%s\n" % (text, xxhash.xxh3_64_hexdigest(text).encode())
