"""The bound on an index's memory, and which of its files stay on disk to keep within it."""

import math
import re
import threading
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tonari.errors import SettingsError, quote, quote_some
from tonari_index.format.files import Fingerprint
from tonari_index.format.layout import files_in, is_for_shard, prefix_of
from tonari_index.format.manifest import CENTROIDS
from tonari_index.machine import memory_limit

Size: TypeAlias = int | float | str
"""A number of bytes, or text such as "400MB" or "1.5 GiB"."""
Listed: TypeAlias = Mapping[str, Fingerprint]
"""Some files of a version, by their names in its manifest."""

# The rest is for the processes themselves, and for the pages that are read from disk.
DEFAULT_SHARE = 0.75
# A file on disk costs a descriptor, and a system call for each read.
MIN_ON_DISK = 64 << 10

# The files that may stay on disk. An earlier pattern has the first claim on memory.
_OPTIONAL = (
    re.compile(
        r"(attribute-\d+(\.long)?(\.labels\.(text|starts|slots)|\.starts)?"
        r"|users\.(vectors|points|vectors\.bytes|history\.(items|times|weights))"
        r"|table\.(rows|scores))\.npy"
    ),
    re.compile(r"vectors\.bytes\.npy"),
    re.compile(r"(vectors|points)\.npy"),
)
_ONLY_FOR_FAISS, _PACKED_LISTS = ("index.faiss", CENTROIDS), "lists.packed.codes.npy"
_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+) *(?:([kmgt])(i?))?b?", re.ASCII | re.IGNORECASE)


def parse_size(size: Size, name: str = "memory") -> int:
    """Gives bytes. MB and M are powers of 1,000, and MiB and Mi of 1,024, as in Kubernetes."""
    count = 0.0
    if isinstance(size, str) and (parts := _SIZE.fullmatch(size.strip())):
        power = "kmgt".index(parts[2].lower()) + 1 if parts[2] else 0
        count = float(parts[1]) * (1_024 if parts[3] else 1_000) ** power
    elif isinstance(size, Real) and not isinstance(size, bool):
        count = float(min(size, 2**63))
    if not 1 <= count < 2**63:
        raise SettingsError(
            f"{name} takes a size such as 400MB, 3GB or 1.5GiB, or a number of bytes, "
            f"not {quote(size)}."
        )
    return round(count)


def format_size(size: int) -> str:
    """Rounds up to three digits, so that `parse_size` gives back at least as much."""
    step = 10 ** max(len(str(size)) - 3, 0)
    size = math.ceil(size / step) * step
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1_000**power:g}{('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def memory_bound(memory: Size | None) -> int:
    """Gives the bound that was asked for or, by default, what the machine or its cgroup allows."""
    return int(memory_limit() * DEFAULT_SHARE) if memory is None else parse_size(memory)


def may_stay_on_disk(name: str, size: int) -> bool:
    return _claim(name, size) is not None


def _claim(name: str, size: int) -> int | None:
    """Gives a file's turn for memory, or `None` if it must be there."""
    if size < MIN_ON_DISK:
        return None
    own = name.rpartition("/")[2]
    return next((at for at, it in enumerate(_OPTIONAL) if it.fullmatch(own)), None)


def files_read(files: Listed, shard: int | None = None, engine: str = "kernel") -> Listed:
    """Picks the files that a reader opens, of one shard or of all."""

    def is_spare(name: str) -> bool:
        own = name.rpartition("/")[2]
        is_packed = name.removesuffix(own) + _PACKED_LISTS in files
        return engine == "kernel" and own in _ONLY_FOR_FAISS and is_packed

    return {
        name: it for name, it in files.items() if is_for_shard(name, shard) and not is_spare(name)
    }


class Placement(NamedTuple):
    """The files that a reader opens, and those of them that it leaves on disk."""

    files: Listed
    on_disk: frozenset[str] = frozenset()

    def part(
        self, folder: Path, shard: int | None, segment: str = ""
    ) -> tuple[Path, dict[str, Fingerprint], frozenset[str]]:
        """Gives the arguments of one segment's `Files`. `folder` is the version's."""
        place, own = files_in(folder, self.files, shard, segment)
        prefix = prefix_of(shard, segment)
        return place, own, frozenset(it for it in own if prefix + it in self.on_disk)


class Budget:
    """The memory that one index has, or that a server's indexes share.

    A placement depends only on the files' sizes. So all workers make the same one, and share the
    pages that they map.
    """

    def __init__(self, memory: Size | None = None, *, may_overrun: bool = False) -> None:
        """A bound that is too small for the codes is refused, unless it is the default one."""
        self._size, self._refuses = memory_bound(memory), memory is not None and not may_overrun
        self._held: dict[str, Listed] = {}
        self._on_disk: Mapping[str, frozenset[str]] = {}
        self._lock = threading.Lock()

    def hold(self, index: str, files: Listed) -> None:
        """Counts these files in the other indexes' placements, in place of any earlier ones."""
        with self._lock:
            self._held = self._held | {index: files}
            self._on_disk = _left_on_disk(self._held, self._size)

    def allows(self, index: str, placement: Placement) -> bool:
        """Says whether what an index holds still fits, since another may have grown."""
        return self._on_disk[index] <= placement.on_disk

    def share(self, index: str) -> int:
        """Gives what the other indexes leave to this one."""
        # Copies, since another thread may replace them.
        held, on_disk = self._held, self._on_disk
        taken = sum(
            it["size"]
            for other, files in held.items()
            for name, it in files.items()
            if other != index and name not in on_disk.get(other, ())
        )
        return max(self._size - taken, 1)

    def place(self, index: str, files: Listed) -> Placement:
        every = self._held | {index: files}
        if self._refuses and (least := _least(every)) > self._size:
            raise SettingsError(
                f"{format_size(self._size)} of memory is too little for {quote_some(sorted(every))}"
                f": the codes and keys must stay in memory, and take {format_size(least)}. Give "
                f"--memory (memory=) at least that, or spread shards over more machines."
            )
        return Placement(files, _left_on_disk(every, self._size)[index])


def _sizes(indexes: Mapping[str, Listed]) -> Iterator[tuple[int, str, str]]:
    return ((it["size"], index, name) for index, own in indexes.items() for name, it in own.items())


def _least(indexes: Mapping[str, Listed]) -> int:
    return sum(size for size, _, name in _sizes(indexes) if not may_stay_on_disk(name, size))


def _left_on_disk(indexes: Mapping[str, Listed], bound: int) -> dict[str, frozenset[str]]:
    room, left = bound - _least(indexes), {index: set[str]() for index in indexes}
    claims = ((_claim(name, size), size, index, name) for size, index, name in _sizes(indexes))
    # Of one kind the smallest go first, so that small indexes and segments stay whole.
    for _, size, index, name in sorted(it for it in claims if it[0] is not None):
        if size <= room:
            room -= size
        else:
            left[index].add(name)
    return {index: frozenset(names) for index, names in left.items()}
