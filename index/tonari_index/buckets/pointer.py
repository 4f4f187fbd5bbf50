"""The one object of an index in a bucket that ever changes, and the names of all the others."""

import json
import re
import time
from dataclasses import dataclass, field

import xxhash

from tonari.errors import DamagedIndexError, NewerFormatError, UnknownIndexError
from tonari_index.format.directory import POINTER, VERSION_NAME
from tonari_index.format.files import Fingerprint
from tonari_index.format.manifest import known_fields

LAYOUT_VERSION = 1
FILES = "files"
WORK = "work"
"""A cluster's scratch files lie here, and are the cluster's to remove."""
COMPACTOR, LOG = "compactor", "log"
"""The name of a lease starts with its kind."""
_OBJECT = re.compile(r"(?P<origin>[0-9]+(-[0-9a-f]{16})?)/[0-9a-f]{16}-[0-9]+")
SCRATCH = re.compile(rf"{WORK}/(?P<turn>[0-9]+)/[0-9a-f]{{16}}/[0-9a-f]{{16}}/[^/]+")


@dataclass(frozen=True, kw_only=True)
class Pointer:
    """The contents of `CURRENT`. Without a history, there is no such object yet."""

    history: list[str] = field(default_factory=list)
    """The current version's folder, then those that `rollback` returns to."""
    objects: dict[str, list[str]] = field(default_factory=dict)
    """Each version's objects under `files/`, from its manifest on."""
    turn: int = 0
    """Each build or rollback raises this, and is refused if another has done so since it began."""
    taken_by: str = ""
    """A random name, by which whoever took the turn knows it if the bucket's answer was lost."""
    taken_at: float = 0.0
    serial: int = 0
    """Every write raises this."""
    notes: dict[str, str] = field(default_factory=dict)
    """The texts that a directory on disk has in small files of these names."""
    leases: dict[str, float] = field(default_factory=dict)
    """Who compacts the index or needs its log as it is, each with the time at which that lapses."""

    def encoded(self) -> bytes:
        line = json.dumps({"format_version": LAYOUT_VERSION} | vars(self)).encode()
        return b"%s\n%s\n" % (line, xxhash.xxh3_64_hexdigest(line).encode())

    @classmethod
    def decoded(cls, data: bytes, place: str) -> "Pointer":
        line, _, checksum = data.partition(b"\n")
        if VERSION_NAME.fullmatch(line.decode("latin-1")):
            raise UnknownIndexError(
                f"{place} was copied from a directory on disk, and an index in a bucket is laid "
                f"out otherwise. Use `tonari backup` and `tonari restore`, or build it there."
            )
        if checksum.strip() != xxhash.xxh3_64_hexdigest(line).encode():
            raise DamagedIndexError(
                f"{place} is damaged. Put back its last version, if the bucket keeps those, or "
                f"restore or build the index at another address."
            )
        stated = json.loads(line)
        if (found := stated["format_version"]) > LAYOUT_VERSION:
            raise NewerFormatError(
                f"{place} has format {found}, and this Tonari reads up to {LAYOUT_VERSION}. "
                f"Upgrade Tonari."
            )
        pointer = known_fields(cls, stated)
        # These become paths in the cache.
        if not all(map(VERSION_NAME.fullmatch, [*pointer.history, *pointer.objects])):
            raise DamagedIndexError(f"{place} is damaged: it names what is not a version.")
        return pointer

    def holders(self, kind: str) -> list[str]:
        """Names the leases of that kind which have not lapsed."""
        return [it for it, end in self.leases.items() if it.startswith(kind) and end > time.time()]

    def by_content(self, version: str) -> dict[str, str]:
        return {it.partition("/")[2]: it for it in self.objects.get(version, ())}

    def garbage(self, names: list[str]) -> list[str]:
        """Picks the objects that no later pointer can name, of some that were listed before this.

        A name starts with its origin: the turn that its build is to take, or the version that its
        compaction is to replace. Once that is past, the writer is refused, however slow it is.
        """
        kept = {it for own in self.objects.values() for it in own}

        def is_past(origin: str) -> bool:
            return int(origin) <= self.turn if origin.isdigit() else origin not in self.history

        ours = filter(None, map(_OBJECT.fullmatch, names))
        return [it[0] for it in ours if it[0] not in kept and is_past(it["origin"])]


def is_own(name: str) -> bool:
    """Says whether a build can have written the object of that name, from the address on."""
    top, _, rest = name.partition("/")
    return name == POINTER or bool(
        _OBJECT.fullmatch(rest) if top == FILES else SCRATCH.fullmatch(name)
    )


def file_of(name: str) -> Fingerprint:
    """Reads an object's checksum and size from its name."""
    checksum, _, size = name.rpartition("/")[2].partition("-")
    return {"size": int(size), "xxh3": checksum}


def content_name(file: Fingerprint) -> str:
    return f"{file['xxh3']}-{file['size']}"
