"""This machine's copy of an index in a bucket. Any number of processes may share one."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash
from filelock import FileLock

from tonari.errors import SettingsError, TonariError
from tonari_index.buckets.pointer import Pointer, content_name, file_of
from tonari_index.format.directory import POINTER, VERSIONS, Directory, check_local
from tonari_index.format.files import Fingerprint, fingerprint, stat_of
from tonari_index.format.manifest import MANIFEST, Manifest
from tonari_index.format.residency import Listed, format_size
from tonari_index.storage.bucket import for_each_file

VARIABLE = "TONARI_CACHE"
_LOCK, _ARRIVING, _SPARE = ".cache.lock", ".arriving", ".spare"
# With other values of these, an address means another bucket.
_SERVICES = {
    "s3": "AWS_ENDPOINT(_URL(_S3)?)?",
    "gs": "GOOGLE_BASE_URL",
    "az": "AZURE_(STORAGE_)?(ENDPOINT|ACCOUNT_NAME)",
}
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CURE = "Make room there, or name another folder by --cache (cache=)."


class CacheError(SettingsError):
    """The cache is full, or cannot be written to."""


def cache_root(given: str | os.PathLike[str] | None) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    check_local(root := given or os.environ.get(VARIABLE) or Path(home, "tonari"))
    return Path(root).absolute()


class Cache:
    """It has a folder for each version, as a directory on disk has. A file there is whole."""

    def __init__(self, address: str, root: str | os.PathLike[str] | None) -> None:
        self.root, self._address, names = cache_root(root), address, _SERVICES[address[:2]]
        service = sorted(it for it in os.environ.items() if re.fullmatch(names, it[0]))
        digest = xxhash.xxh3_64_hexdigest(repr((address, service)).encode())
        self.path = self.root / f"{Path(address).name[:40]}-{digest}"

    def folder(self, version: str) -> Path:
        return self.path / VERSIONS / version

    def versions(self) -> list[str]:
        return Directory(self.path).stored()

    def make(self) -> None:
        with self._faults():
            # The bucket may be private.
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (self.path / VERSIONS).mkdir(exist_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Whoever adds to the published versions' folders, or removes one, holds this."""
        self.make()
        with self._faults(), FileLock(self.path / _LOCK):
            yield

    def saved(self) -> Pointer | None:
        """Gives the last pointer whose current version was fetched whole."""
        with suppress(OSError, TonariError):
            return Pointer.decoded((self.path / POINTER).read_bytes(), "")
        return None

    def save(self, pointer: Pointer) -> None:
        self._receive("pointer", [pointer.encoded()]).replace(self.path / POINTER)

    def keep_only(
        self, versions: Collection[str], found: Iterable[str], contents: Collection[str] = ()
    ) -> None:
        """Removes the others that were `found`, but for the one that a restart would serve.

        Their files that have these `contents` are put by. Otherwise a version that is compacted
        faster than it is fetched would be fetched whole again and again.
        """
        going = set(found) - {*versions, *(self.saved() or Pointer()).history[:1]}
        for path, file in self._files(going):
            if content_name(file) in contents and path.exists():
                _link(path, self.path / _SPARE / content_name(file))
        for name in going:
            shutil.rmtree(self.folder(name), ignore_errors=True)
        for path in self._spares():
            if path.name not in contents:
                path.unlink()

    def lacking(self, version: str, files: Listed) -> Listed:
        folder = self.folder(version)
        sizes = ((name, it, stat_of(folder / name)) for name, it in files.items())
        return {name: it for name, it, found in sizes if not found or found.size != it["size"]}

    def fill(
        self,
        version: str,
        files: Listed,
        download: Callable[[str, Fingerprint], Iterable[bytes]],
        spared: Collection[str],
    ) -> None:
        """Links the files that another version has, and downloads the rest.

        For room, it gives up any version that is not `spared`.
        """
        with self.locked():
            shutil.rmtree(self.path / _ARRIVING, ignore_errors=True)
            here, wanted = self._by_content(), dict[str, list[str]]()
            for name, it in self.lacking(version, files).items():
                if known := here.get(content_name(it)):
                    _link(known, self.folder(version) / name)
                else:
                    wanted.setdefault(content_name(it), []).append(name)
            sizes = {content: files[names[0]]["size"] for content, names in wanted.items()}
            self._make_room(version, sum(sizes.values()), spared)

            def fetch(content: str) -> None:
                first, *twins = names = wanted[content]
                arrived = self._receive(content, download(first, files[first]))
                for name in twins:
                    _link(arrived, self.folder(version) / name)
                (path := self.folder(version) / names[0]).parent.mkdir(parents=True, exist_ok=True)
                arrived.replace(path)

            # First, so that other versions can find what is here if this is cut short.
            for content in [it for it, names in wanted.items() if MANIFEST in names]:
                fetch(content)
                del sizes[content]
            for_each_file(fetch, sizes)

    def scrub(self) -> list[Path]:
        """Removes the files that were damaged after they came, and names them."""
        removed, found = [], dict[object, Fingerprint]()
        with self.locked():
            for path, expected in self._all_files():
                if state := stat_of(path):
                    found[state] = found.get(state) or fingerprint(path)
                    if content_name(found[state]) != content_name(expected):
                        path.unlink()
                        removed.append(path)
        return removed

    def _spares(self) -> list[Path]:
        return list(self.path.glob(f"{_SPARE}/*-[0-9]*"))

    def _all_files(self) -> list[tuple[Path, Fingerprint]]:
        return [*((it, file_of(it.name)) for it in self._spares()), *self._files(self.versions())]

    def _files(self, versions: Iterable[str]) -> Iterator[tuple[Path, Fingerprint]]:
        for version in versions:
            with suppress(TonariError):
                manifest = Manifest.read(self.folder(version), version.partition("-")[2])
                yield from ((self.folder(version) / a, b) for a, b in manifest.files.items())

    def _by_content(self) -> Mapping[str, Path]:
        found = ((path, it, stat_of(path)) for path, it in self._all_files())
        return {content_name(it): path for path, it, own in found if own and own.size == it["size"]}

    def _make_room(self, version: str, size: int, spared: Collection[str]) -> None:
        if size > shutil.disk_usage(self.path).free:
            self.keep_only([version, *spared], self.versions())
        if size > shutil.disk_usage(self.path).free:
            raise CacheError(
                f"The cache {self.root} is too full for version {version} of {self._address}, "
                f"which needs {format_size(size)} more. {_CURE}"
            )

    def _receive(self, name: str, parts: Iterable[bytes]) -> Path:
        (path := self.path / _ARRIVING / name).parent.mkdir(exist_ok=True)
        try:
            with path.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return path

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            state = "is full" if error.errno in _FULL else "cannot be written to"
            raise CacheError(
                f"The cache {self.root} {state} ({error.strerror}), so {self._address} cannot be "
                f"kept there. {_CURE}"
            ) from None


def _link(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    try:
        os.link(source, path)
    except OSError:
        shutil.copyfile(source, path)
