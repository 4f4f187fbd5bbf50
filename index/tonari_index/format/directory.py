"""An index directory, as its readers see it: immutable versions, and a pointer to the current."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from tonari.errors import (
    DamagedIndexError,
    SetStoreError,
    SettingsError,
    TonariError,
    UnknownIndexError,
)
from tonari_index.format.files import damaged
from tonari_index.format.manifest import Manifest

T = TypeVar("T")

POINTER = "CURRENT"
VERSIONS = "versions"
RESTORING = ".restoring"
"""Marks a folder that a restore has not finished."""
VERSION_NAME = re.compile(r"(?P<number>[0-9]+)-(?P<checksum>[0-9a-f]{16})")
# A Path leaves one slash of the two, or none at the end.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]*):(?:/|$)")


def check_local(path: str | os.PathLike[str], error: type[TonariError] = SettingsError) -> None:
    """Refuses a URL, since `s3://bucket` would otherwise mean a local folder called `s3:`."""
    if scheme := _SCHEME.match(os.fspath(path)):
        # The rest is not shown, as it may hold a password.
        raise error(
            f"{scheme[1]}://... is a URL, and only a local path works here. Name a local file or "
            f"folder, and copy it to or from that address yourself."
        )


class Directory:
    """The folder that holds an index's versions."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_local(path)
        # Not resolved: a link keeps its own name, and is followed afresh at each swap.
        self.path = Path(os.path.abspath(path))  # noqa: PTH100
        self.name = self.path.name

    def folder(self, version: str) -> Path:
        return self.path / VERSIONS / version

    def history(self) -> list[str]:
        """Lists the current version, then those that `rollback` would return to."""
        pointer = self.path / POINTER
        try:
            versions = pointer.read_text("latin-1").split("\n")
        except (FileNotFoundError, NotADirectoryError):
            if (self.path / RESTORING).exists():
                raise UnknownIndexError(
                    f"{self.path} is only partly restored. If that restore has stopped, run "
                    f"`tonari restore` again."
                ) from None
            if any(self.path.glob(f"{VERSIONS}/[0-9]*")):
                raise UnknownIndexError(
                    f"{pointer} is missing, so no version is published. Build the index again."
                ) from None
            state = "holds no index" if self.path.exists() else "does not exist"
            raise UnknownIndexError(
                f"{self.path} {state}. Make one with `tonari build SOURCE INDEX_DIR`."
            ) from None
        except OSError as error:
            raise DamagedIndexError(f"Cannot read {pointer}: {error.strerror}.") from None
        if versions.pop() or not versions or not all(map(VERSION_NAME.fullmatch, versions)):
            raise DamagedIndexError(f"{pointer} is damaged. Copy the index again, or rebuild it.")
        return versions

    def last_change(self) -> float:
        """Says when a version was last published or rolled back, in seconds since the epoch."""
        return (self.path / POINTER).stat().st_mtime

    def manifest(self, version: str) -> Manifest:
        if not self.folder(version).is_dir():
            raise damaged(self.path / POINTER, f"names the version {version}, which is missing")
        return Manifest.read(self.folder(version), version.partition("-")[2])

    def stored_as(self, version: str) -> str:
        """Gives the name of the version's folder, which a compaction changes."""
        for name in self.history():
            is_kin = name != version and name.partition("-")[0] == version.partition("-")[0]
            if is_kin and self.manifest(name).version_in(name) == version:
                return name
        return version

    def with_version(self, version: str, read: Callable[[str], T]) -> T:
        """Reads its folder, starting again if a build or a compaction replaces that meanwhile.

        An empty `version` stands for the current one.
        """
        while True:
            before = self.history()
            try:
                return read(self.stored_as(version) if version else before[0])
            except (DamagedIndexError, SetStoreError):
                # A compaction may also have trimmed the log past the files that it replaced.
                if self.history() == before:
                    raise

    def with_current(self, read: Callable[[str], T]) -> T:
        return self.with_version("", read)


def version_number(name: str) -> int:
    """Gives a version's number. Later builds have higher ones, and an empty name has 0."""
    return int(name.partition("-")[0] or 0)
