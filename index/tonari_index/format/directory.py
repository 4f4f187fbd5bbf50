"""An index directory, as its readers see it: immutable versions, and a pointer to the current."""

import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tonari.errors import (
    DamagedIndexError,
    SetStoreError,
    SettingsError,
    TonariError,
    UnknownIndexError,
)
from tonari_index.format.files import damaged, stat_of
from tonari_index.format.manifest import Manifest

T = TypeVar("T")

POINTER = "CURRENT"
POINTER_LOCK = ".CURRENT.lock"
"""Whoever replaces the pointer holds this, for moments only."""
HAS_HISTORIES = "The store has users' histories, which need a later Tonari."
"""The pointer may end with this line, which the releases that lack histories refuse."""
VERSIONS = "versions"
RESTORING = ".restoring"
"""Marks a folder that a restore has not finished."""
VERSION_NAME = re.compile(r"(?P<number>[0-9]+)-(?P<checksum>[0-9a-f]{16})")
# A Path leaves one slash of the two, or none at the end.
_SCHEME = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.:-]*):(?:/|$)")


def check_local(path: str | os.PathLike[str], error: type[TonariError] = SettingsError) -> None:
    """Refuses a URL, since `s3://bucket` would otherwise mean a local folder called `s3:`."""
    if scheme := _SCHEME.match(os.fspath(path)):
        # The rest is not shown, as it may hold a password.
        raise error(
            f"{scheme[1]}://... is a URL, and only a local path works here. Name a local file or "
            f"folder, and copy it to or from that address yourself."
        )


class Directory:
    """The folder that holds an index's versions. As text, it is the place that a user knows."""

    is_remote = False
    """Whether it is in a bucket. Its `path` is then a folder in the cache at `cache_root`."""
    cache_root: str | None = None
    fault = ""
    """Why the last look at its bucket failed, if it did."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_local(path)
        # Not resolved: a link keeps its own name, and is followed afresh at each swap.
        self.path = Path(os.path.abspath(path))  # noqa: PTH100
        self.name, self._pointer = self.path.name, str(self.path / POINTER)
        self.began_at: int | None = None
        """The `turn` at which this process began a build or a rollback."""

    def __str__(self) -> str:
        return str(self.path)

    def folder(self, version: str) -> Path:
        return self.path / VERSIONS / version

    def fetch(self, version: str, shard: int | None = None) -> Path:
        """Gives a version's folder, once its files or one shard's are on this machine."""
        return self.folder(version)

    def look(self) -> None:
        """Learns of other machines' changes, where those do not show by themselves."""

    def as_it_is_now(self) -> "Directory | None":
        """Gives the published directory with the changes that it has yet to follow, if any."""
        return None

    def remember(self, version: str) -> None:
        """Is told that a version was opened whole, which a cache is then to keep."""

    def last_fetched(self) -> str:
        """Names the version that a cache keeps so, if there is one."""
        return ""

    def is_published(self) -> bool:
        return (self.path / POINTER).exists()

    def is_leased(self) -> bool:
        """Says whether some machine compacts it, where no file's lock would show that."""
        return False

    def stored(self) -> list[str]:
        """Lists the versions that are there, whether or not the pointer names them."""
        folders = self.path.glob(f"{VERSIONS}/*")
        return [it.name for it in folders if VERSION_NAME.fullmatch(it.name)]

    def state(self) -> object:
        """Gives something that changes with the history, and costs little."""
        return stat_of(self._pointer)

    def turn(self) -> int | None:
        """Gives a number that a build or a rollback changes, and a compaction does not."""
        with suppress(TonariError):
            return version_number(self.history()[0])
        return None

    def note(self, name: str) -> str | None:
        """Reads one of the small texts that are kept beside the versions. Raises `OSError`."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / name).read_text("utf-8", "replace")
        return None

    def write_note(self, name: str, text: str, is_first: bool = False) -> None:
        """Of several that each write the first, only one succeeds. Raises `OSError`."""
        path, new = self.path / name, self.path / f".{name}.{secrets.token_hex(16)}"
        try:
            with new.open("x", encoding="utf-8", errors="replace") as file:
                print(text, end="", file=file, flush=True)
                os.fsync(file.fileno())
            if is_first:
                # Some file systems have no links.
                with suppress(OSError):
                    path.hardlink_to(new)
            if not is_first or not path.exists():
                new.replace(path)
        finally:
            new.unlink(missing_ok=True)

    def history(self) -> list[str]:
        """Lists the current version, then those that `rollback` would return to."""
        pointer = self.path / POINTER
        try:
            versions = pointer.read_text("latin-1").removesuffix(f"{HAS_HISTORIES}\n").split("\n")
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

    def pointer_ending(self) -> str:
        """Gives what follows the history in the pointer, which a new pointer is to keep."""
        ending = f"{HAS_HISTORIES}\n"
        with suppress(OSError):
            return ending * (self.note(POINTER) or "").endswith(ending)
        return ""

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
