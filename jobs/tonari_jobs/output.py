"""A job's file, which appears under its name only once it is whole."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from tonari.errors import SettingsError, TonariError
from tonari_index.format.directory import check_local
from tonari_index.storage.address import is_address, shown
from tonari_index.storage.bucket import Bucket
from tonari_index.storage.faults import BucketAwayError, BucketError
from tonari_index.storage.requests import PART_BYTES


def check_output(path: Path, *suffixes: str) -> None:
    """Refuses a URL that is no bucket's, and a name that ends otherwise."""
    if not is_address(path):
        check_local(path)
    if path.suffix.lower() not in suffixes:
        endings = " or ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1])))
        raise SettingsError(f"The output's name must end in {endings}: {shown(path)}.")


def whole_file(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Yields the file to write, for a path or an address. After an error, that is as it was."""
    return _in_bucket(path) if is_address(path) else _on_disk(path)


@contextmanager
def _on_disk(path: Path) -> Iterator[IO[bytes]]:
    if path.is_dir():
        raise _is_folder(path)
    unfinished = _unfinished(path)
    try:
        with unfinished.open("xb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
    except OSError as error:
        if isinstance(error, TonariError):
            raise
        raise TonariError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def _in_bucket(path: Path) -> Iterator[IO[bytes]]:
    bucket = Bucket(path)
    _try_writing(path)
    try:
        # It has no name, so a job that is killed leaves nothing on the disk.
        with tempfile.TemporaryFile() as file:
            yield file
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            bucket.upload_parts("", iter(lambda: file.read(PART_BYTES), b""), size)
    except OSError as error:
        if isinstance(error, TonariError):
            raise
        raise TonariError(
            f"Cannot hold {bucket.address} in {tempfile.gettempdir()} until it is whole: "
            f"{error.strerror or error}. Name another folder by TMPDIR."
        ) from None


def _try_writing(address: Path) -> None:
    """A job of hours must not be refused at its end. It needs no right but that to write."""
    unlisted = None
    try:
        if any(it.name for it in Bucket(address).listing()) or len(address.parts) < 3:
            raise _is_folder(address)
    except BucketAwayError:
        raise
    except BucketError as error:
        unlisted = error
    try:
        (trial := Bucket(_unfinished(address))).write("", b"")
    except BucketError as error:
        # A write to a missing bucket may only be denied.
        raise unlisted or error from None
    with suppress(BucketError):
        trial.delete([""])


def _unfinished(path: Path) -> Path:
    """Readers of a folder of Parquet files pass over names that start with a dot."""
    return path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")


def _is_folder(path: Path) -> SettingsError:
    return SettingsError(f"{shown(path)} is a folder. Name a file for the output.")
