"""How the tasks of a sharded build pass files on: through a shared folder, or through a bucket."""

import hashlib
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tonari_builder import uploading
from tonari_index.buckets import BucketDirectory
from tonari_index.buckets.pointer import WORK
from tonari_index.format.directory import Directory
from tonari_index.storage.bucket import Bucket, for_each_file
from tonari_index.storage.faults import BucketError
from tonari_sources.errors import BuildError


class Parcel(NamedTuple):
    """The files that one run of a task made."""

    name: str
    sizes: dict[str, int]
    digests: dict[str, str]
    """In a bucket, each has its SHA-256. Some are pickles, and others may write there too."""


@dataclass(frozen=True)
class FolderExchange:
    """A folder that every worker sees at the same path. No file is ever copied."""

    path: Path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a new folder for one run of a task."""
        if not self.path.is_dir():
            raise BuildError(
                f"A worker cannot see {self.path}. All must share the index's file system, unless "
                f"the index is in a bucket."
            )
        yield Path(tempfile.mkdtemp(dir=self.path))

    def send(self, folder: Path, but: Collection[str] = ()) -> Parcel:
        return Parcel(folder.name, _sizes(folder, but), {})

    def borrow(self, parcel: Parcel, names: Collection[str], folder: Path) -> None:
        """Puts files in a folder, to be read. Another run of the task may need them again."""
        for name in names:
            (folder / name).symlink_to(self.path / parcel.name / name)

    def take(self, parcel: Parcel, names: Collection[str], folder: Path) -> None:
        for name in names:
            (self.path / parcel.name / name).rename(folder / name)

    def discard(self, parcel: Parcel) -> None:
        shutil.rmtree(self.path / parcel.name)


@dataclass(frozen=True)
class BucketExchange:
    """An address that every worker can reach. Each works in its own `TMPDIR`."""

    address: str

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(prefix="tonari-") as folder:
                yield Path(folder)
        except OSError as error:
            raise BuildError(
                f"A task cannot work in {tempfile.gettempdir()}: {error.strerror or error}. Give "
                f"each machine a TMPDIR with room for a shard."
            ) from None

    def send(self, folder: Path, but: Collection[str] = ()) -> Parcel:
        sizes, bucket = _sizes(folder, but), Bucket(self.address)
        parcel = Parcel(secrets.token_hex(8), sizes, {it: _digest(folder / it) for it in sizes})
        for_each_file(lambda it: bucket.upload(f"{parcel.name}/{it}", folder / it), sizes)
        return parcel

    def take(self, parcel: Parcel, names: Collection[str], folder: Path) -> None:
        def fetch(name: str) -> None:
            Bucket(self.address).download(f"{parcel.name}/{name}", folder / name)
            if _digest(folder / name) != parcel.digests[name]:
                raise BuildError(
                    f"{self.address}/{parcel.name}/{name} is not what a worker wrote there. "
                    f"Nothing was published. Run the build again."
                )

        for_each_file(fetch, {it: parcel.sizes[it] for it in names})

    borrow = take

    def discard(self, parcel: Parcel) -> None:
        Bucket(self.address).delete([f"{parcel.name}/{it}" for it in parcel.sizes])


Exchange: TypeAlias = FolderExchange | BucketExchange


@contextmanager
def exchange_for(directory: Directory, staged: Path, has_cluster: bool) -> Iterator[Exchange]:
    """It is named afresh, so that workers left running by a failed build cannot write into it."""
    if not (has_cluster and isinstance(directory, BucketDirectory)):
        yield FolderExchange(path := Path(tempfile.mkdtemp(prefix="work-", dir=staged)))
        shutil.rmtree(path)
        return
    address = f"{directory}/{WORK}/{uploading.next_turn(directory)}/{secrets.token_hex(8)}"
    try:
        yield BucketExchange(address)
    finally:
        # Otherwise the next build that is published does so.
        with suppress(BucketError):
            bucket = Bucket(address, is_patient=False)
            bucket.delete([it.name for it in bucket.listing()])


def _sizes(folder: Path, but: Collection[str]) -> dict[str, int]:
    return {it.name: it.stat().st_size for it in folder.iterdir() if it.name not in but}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
