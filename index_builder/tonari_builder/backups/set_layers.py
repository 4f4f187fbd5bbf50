"""The key sets in a backup: a layer with all of them, and then one for each backup's changes.

A layer is lines of JSON, compressed. Each names a set, the keys that it loses (`null` if the set
is gone), and those that it gains at its end: `KEY`, or `[KEY, EXPIRES]`.
"""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tonari_builder.backups.blobs import Blobs, size_of
from tonari_builder.backups.catalogue import SetsLayer
from tonari_index.dumps.dump import Members

# A removed key stays in the layers until they are written anew. That is done whenever it is cheap,
CHEAP_SHARE, CHEAP_BYTES = 0.01, 1_000
# and otherwise once the changes are this old, this many, or half as large as the sets.
MAX_SECONDS, MAX_LAYERS = 7 * 86_400, 200


class Layers:
    """The sets that some layers give. Each is kept as text until it is asked for."""

    def __init__(self, blobs: Blobs, layers: list[SetsLayer]) -> None:
        self._lines: dict[str, list[bytes]] = defaultdict(list)
        for layer in layers:
            for line in zlib.decompress(blobs.read(layer.blob)).splitlines():
                self._lines[json.loads(line)[0]].append(line)

    def pop(self, name: str) -> Members | None:
        members: dict[str, float] | None = None
        for _, lost, gained in map(json.loads, self._lines.pop(name, ())):
            members = None if lost is None else members or {}
            if members is not None:
                for key in lost:
                    del members[key]
                members.update((it, 0) if isinstance(it, str) else it for it in gained)
        return None if members is None else list(members.items())

    def rest(self) -> Iterator[tuple[str, Members]]:
        for name in sorted(self._lines):
            if (members := self.pop(name)) is not None:
                yield name, members


class _NewLayer:
    """A layer that is being written, in memory."""

    def __init__(self) -> None:
        self._compressor, self._parts = zlib.compressobj(), list[bytes]()

    def add(self, name: str, lost: list[str] | None, gained: Members) -> None:
        line = json.dumps([name, lost, [it if it[1] else it[0] for it in gained]])
        self._parts.append(self._compressor.compress(line.encode() + b"\n"))

    def finish(self) -> bytes:
        return b"".join([*self._parts, self._compressor.flush()]) if self._parts else b""


def save_sets(
    blobs: Blobs, sets: Iterable[tuple[str, Members]], earlier: list[SetsLayer], other_bytes: int
) -> list[SetsLayer]:
    """Stores the sets, or how they differ from `earlier`, in a backup that has `other_bytes`."""
    earlier = earlier if all(blobs.has(it.blob) for it in earlier) else []
    before, every, changed = Layers(blobs, earlier), _NewLayer(), _NewLayer()
    for name, members in sets:
        every.add(name, [], members)
        if earlier and members != (old := before.pop(name)):
            changed.add(name, *_difference(old or [], members))
    for name, _ in before.rest():
        changed.add(name, None, [])
    whole, changes, now = every.finish(), changed.finish(), time.time()
    later = earlier[1:]
    if (
        not earlier
        or len(whole) <= max(CHEAP_SHARE * other_bytes, CHEAP_BYTES)
        or len(whole) <= 2 * (size_of(*(it.blob for it in later)) + len(changes))
        or (later and (now - later[0].time > MAX_SECONDS or len(later) >= MAX_LAYERS))
    ):
        return [SetsLayer(blobs.add_bytes(whole), now)] if whole else []
    return [*earlier, SetsLayer(blobs.add_bytes(changes), now)] if changes else earlier


def _difference(old: Members, new: Members) -> tuple[list[str], Members]:
    """Gives what was lost and gained. Added keys come last, so what is left of `old` leads."""
    lost, kept = [], 0
    for member in old:
        if kept < len(new) and new[kept] == member:
            kept += 1
        else:
            lost.append(member[0])
    return lost, new[kept:]
