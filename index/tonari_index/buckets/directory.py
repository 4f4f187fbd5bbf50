"""An index directory in a bucket, as one process sees it."""

import copy
import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

import xxhash

from tonari.errors import (
    DamagedIndexError,
    NewerFormatError,
    SetStoreError,
    TonariError,
    UnknownIndexError,
)
from tonari_index.buckets.cache import Cache
from tonari_index.buckets.pointer import COMPACTOR, FILES, Pointer, content_name, file_of
from tonari_index.format.directory import POINTER, Directory, version_number
from tonari_index.format.files import REMEDY, Fingerprint
from tonari_index.format.layout import is_for_shard
from tonari_index.format.manifest import MANIFEST, Manifest
from tonari_index.storage.bucket import ABSENT, Bucket, for_each_file
from tonari_index.storage.faults import (
    BucketAwayError,
    BucketError,
    ConflictError,
    MissingObjectError,
)

T = TypeVar("T")

# A write trusts the last look for less time than it takes to delete an index and build another.
TRUSTED_SECONDS = 0.1
# Writes go on while the bucket is away, and do not each wait to find that out.
AWAY_SECONDS = 30.0


class DamagedObjectError(DamagedIndexError):
    """The damage is in the bucket, and not in the cache."""


class Sighting(NamedTuple):
    """The pointer as it was read or written at one time."""

    pointer: Pointer
    tag: str
    asked_at: float


class BucketDirectory(Directory):
    """It answers from the pointer that it last saw, and its `path` is a folder in the cache."""

    is_remote = True

    def __init__(
        self, address: str | os.PathLike[str], cache: str | os.PathLike[str] | None
    ) -> None:
        self.bucket, self._hasty = Bucket(address), Bucket(address, is_patient=False)
        self.cache = Cache(self.bucket.address, cache)
        super().__init__(self.cache.path)
        self.name, self.cache_root = PurePath(self.bucket.address).name, str(self.cache.root)
        self.lease = ""
        """The name under which this process compacts the index, while it does."""
        self._seen, self._seen_at = Sighting(Pointer(), ABSENT, 0.0), 0.0
        self._latest, self._trusted_until, self._was_published = self._seen, 0.0, False
        self._manifests: dict[str, Manifest] = {}

    def __str__(self) -> str:
        return self.bucket.address

    @property
    def pointer(self) -> Pointer:
        return self._seen.pointer

    def history(self) -> list[str]:
        if not (history := self.pointer.history):
            raise self.no_index()
        return list(history)

    def no_index(self) -> UnknownIndexError:
        return UnknownIndexError(
            f"{self} holds no index. Make one with `tonari build SOURCE INDEX_DIR`."
        )

    def is_published(self) -> bool:
        return bool(self.pointer.history)

    def is_leased(self) -> bool:
        return bool(self.pointer.holders(COMPACTOR))

    def stored(self) -> list[str]:
        return list(self.pointer.objects)

    def state(self) -> object:
        return self.pointer.history

    def turn(self) -> int:
        return self.pointer.turn

    def last_change(self) -> float:
        return self.pointer.taken_at

    def note(self, name: str) -> str | None:
        return self.pointer.notes.get(name)

    def write_note(self, name: str, text: str, is_first: bool = False) -> None:
        def noted(old: Pointer) -> Pointer | None:
            is_settled = old.notes.get(name) == text or (is_first and name in old.notes)
            return None if is_settled else replace(old, notes=old.notes | {name: text})

        try:
            self.change(noted, is_patient=False)
        except BucketError as error:
            raise OSError(errno.EIO, str(error).removesuffix(".")) from None

    def manifest(self, version: str) -> Manifest:
        return self._manifests.get(version) or self._read_manifest(version, self.pointer)

    def fetch(self, version: str, shard: int | None = None, pointer: Pointer | None = None) -> Path:
        pointer = pointer or self.pointer
        files = self._files_of(version, pointer).items()
        own = {name: it for name, it in files if is_for_shard(name, shard) or name == MANIFEST}
        if self.cache.lacking(version, own):
            self.cache.fill(
                version,
                own,
                lambda name, it: self._checked(version, name, it, pointer),
                [*self.pointer.history[:1], *self._being_built(pointer)],
            )
        return self.folder(version)

    def check_objects(self, version: str) -> None:
        """Reads a version from the bucket itself, and keeps none of it."""
        files = self._files_of(version, pointer := self.pointer)

        def check(name: str) -> None:
            for _ in self._checked(version, name, files[name], pointer):
                pass

        for_each_file(check, {name: it["size"] for name, it in files.items()})

    def with_version(self, version: str, read: Callable[[str], T]) -> T:
        has_scrubbed = False
        while True:
            before = self.history()
            try:
                return super().with_version(version, read)
            except (DamagedIndexError, SetStoreError) as error:
                with suppress(BucketError):
                    self.look(is_patient=False)
                if self.history() != before:
                    continue
                is_elsewhere = isinstance(error, DamagedObjectError | SetStoreError)
                if is_elsewhere or has_scrubbed or not self.cache.scrub():
                    raise
                has_scrubbed = True

    def look(self, is_patient: bool = True) -> None:
        self.adopt(self.peek(is_patient))

    def look_or_recall(self, if_away: Callable[[str], None]) -> None:
        saved = self.cache.saved()
        try:
            self.look(is_patient=not saved)
        except BucketAwayError as error:
            if not saved:
                raise
            self._seen, self._was_published = Sighting(saved, ABSENT, 0.0), True
            if_away(f"{self.name} is opened from the cache, and may be out of date. {error}")

    def as_it_is_now(self) -> "BucketDirectory | None":
        if not self._was_published:
            return None
        if time.monotonic() > self._trusted_until:
            with suppress(TonariError):
                self.peek(is_patient=False)
        latest = max(self._seen, self._latest, key=lambda it: it.asked_at)
        if latest.pointer == self.pointer and self.is_published():
            return None
        (now := copy.copy(self))._seen = latest
        return now

    def remember(self, version: str) -> None:
        if self._seen.tag:
            with suppress(TonariError):
                self.tidy(version)

    def last_fetched(self) -> str:
        return next(iter((self.cache.saved() or Pointer()).history), "")

    def peek(self, is_patient: bool = True) -> Sighting:
        """Reads the pointer and its manifests, and goes on answering from the earlier one."""
        try:
            found = self._read_pointer(is_patient)
        except TonariError as error:
            self.fault, self._trusted_until = str(error), time.monotonic() + AWAY_SECONDS
            raise
        self._latest = max(self._latest, found, key=lambda it: it.asked_at)
        self.fault, self._trusted_until = "", found.asked_at + TRUSTED_SECONDS
        return found

    def _read_pointer(self, is_patient: bool) -> Sighting:
        bucket, seen = self.bucket if is_patient else self._hasty, self._seen
        asked_at = time.monotonic()
        try:
            with suppress(MissingObjectError):
                if seen.tag and bucket.info(POINTER).tag == seen.tag:
                    return seen._replace(asked_at=asked_at)
            data, info = bucket.read(POINTER)
        except MissingObjectError:
            # Until the first version, the notes wait here.
            return Sighting(Pointer() if seen.pointer.history else seen.pointer, ABSENT, asked_at)
        pointer = Pointer.decoded(data, f"{self}/{POINTER}")
        # Now, since a build passes over a version whose manifest it cannot read.
        for version in set(pointer.history) - self._manifests.keys():
            try:
                self._read_manifest(version, pointer)
            except (DamagedIndexError, NewerFormatError):
                if bucket.info(POINTER).tag != info.tag:
                    return self._read_pointer(is_patient)
        return Sighting(pointer, info.tag, asked_at)

    def adopt(self, new: Sighting) -> None:
        """Answers from that pointer, unless another thread has since come by a later one."""
        if new.pointer.serial >= self.pointer.serial or new.asked_at > self._seen_at:
            kept = {*self.pointer.objects, *new.pointer.objects}
            self._seen, self._seen_at = new, time.monotonic()
            self._manifests = {a: b for a, b in self._manifests.copy().items() if a in kept}
        if new.pointer.history:
            self._was_published = True
            if not self.path.exists():
                self.cache.make()

    def change(self, edit: Callable[[Pointer], Pointer | None], is_patient: bool = True) -> bool:
        """Writes what `edit` makes of the latest pointer, and says whether it made anything.

        If another write comes between, `edit` is asked again.
        """
        while True:
            self.adopt(old := self.peek(is_patient))
            if not (new := edit(old.pointer)):
                return False
            new, tag = replace(new, serial=new.serial + 1), ABSENT
            with suppress(ConflictError):
                if new.history:
                    bucket = self.bucket if is_patient else self._hasty
                    tag = bucket.write(POINTER, new.encoded(), old.tag)
                self.adopt(Sighting(new, tag, time.monotonic()))
                return True

    def tidy(self, whole: str = "", is_builder: bool = False) -> None:
        """Clears the cache of the versions that are gone. A restart is to serve the `whole` one."""
        with self.cache.locked():
            # Listed first, so that the pointer knows of whatever another process has fetched.
            found, pointer = self.cache.versions(), self.peek(is_patient=False).pointer
            if pointer.history[:1] == [whole] and pointer != self.cache.saved():
                self.cache.save(pointer)
            spared = [] if is_builder else self._being_built(pointer)
            contents = {it for version in pointer.history for it in pointer.by_content(version)}
            self.cache.keep_only([whole, *pointer.objects, *spared], found, contents)

    def _being_built(self, pointer: Pointer) -> list[str]:
        return [it for it in self.cache.versions() if version_number(it) == pointer.turn + 1]

    def _files_of(self, version: str, pointer: Pointer) -> dict[str, Fingerprint]:
        manifest = self._manifests.get(version) or self._read_manifest(version, pointer)
        own = {MANIFEST: file_of(pointer.objects[version][0])} if version in pointer.objects else {}
        return own | manifest.files

    def _read_manifest(self, version: str, pointer: Pointer) -> Manifest:
        checksum = version.partition("-")[2]
        was_here = (self.folder(version) / MANIFEST).exists()
        try:
            manifest = Manifest.read(self.folder(version), checksum)
        except TonariError:
            if version not in pointer.objects:
                raise self._gone(version) from None
            parts = self._checked(version, MANIFEST, file_of(pointer.objects[version][0]), pointer)
            place = f"The manifest of version {version} of {self}"
            manifest = Manifest.parse(b"".join(parts), checksum, place)
            if was_here:
                (self.folder(version) / MANIFEST).unlink(missing_ok=True)
        if any(PurePath(it).is_absolute() or ".." in it.split("/") for it in manifest.files):
            raise DamagedObjectError(f"Version {version} of {self} names a file outside it.")
        self._manifests[version] = manifest
        return manifest

    def _checked(
        self, version: str, name: str, expected: Fingerprint, pointer: Pointer
    ) -> Iterator[bytes]:
        """Streams a file, and raises before it ends if it is not the one that was published."""
        if not (own := pointer.by_content(version).get(content_name(expected))):
            raise self._gone(version)
        digest, size, fault = xxhash.xxh3_64(), 0, ""
        try:
            for part in self.bucket.parts(f"{FILES}/{own}"):
                digest.update(part)
                if (size := size + len(part)) > expected["size"]:
                    break
                yield part
        except MissingObjectError:
            fault = "is missing"
        if not fault and size < expected["size"]:
            fault = f"has {size:,} bytes, not the {expected['size']:,} published"
        if fault or digest.hexdigest() != expected["xxh3"]:
            fault = fault or "is damaged: its checksum differs from the one published"
            raise DamagedObjectError(
                f"{self}/{FILES}/{own}, which is {name} of version {version}, {fault}. {REMEDY}"
            )

    def _gone(self, version: str) -> DamagedObjectError:
        return DamagedObjectError(f"{self} no longer keeps the version {version}.")
