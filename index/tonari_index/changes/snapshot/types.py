"""The types of a live index's attributes, as its log changes them.

All shards must agree on them, so they depend on the manifest and the records, and never on what
one shard happens to hold.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tonari._core.attribute_types import (
    AttributeType,
    AttributeTypes,
    from_parts,
    joined,
    types_after,
)
from tonari._core.items import ItemChange
from tonari_index.format.manifest import Manifest


class TypeLog:
    """The types now, and when each attribute was last given a value."""

    def __init__(self, manifest: Manifest) -> None:
        live = manifest.live
        assert live
        self.now = from_parts(manifest.attributes, live.declared_types, live.long_integers)
        """Replaced, never edited, since a writer may be reading it."""
        self._first, self._last_set = live.position, dict[str, int]()

    def apply(self, change: ItemChange, end: int) -> dict[str, AttributeType]:
        """Returns the types of the attributes that the write sets or declares."""
        after, kept = types_after(self.now, change), self.now
        self._last_set |= dict.fromkeys(after, end)
        if change.forgotten:
            kept = {name: it for name, it in kept.items() if name not in change.forgotten}
        self.now = kept if after.items() <= kept.items() else kept | after
        return after

    def is_untouched_since(self, name: str, position: int) -> bool:
        return self._last_set.get(name, self._first) <= position


class Holders:
    """The keys, of all shards, that may have a value for each attribute.

    A shard needs them for a write that was made to another build, whose record cannot say what is
    vacant in this one. The manifest lists an attribute's holders only where they are few.
    """

    def __init__(self, names: Iterable[str], few: Mapping[str, Sequence[str]]) -> None:
        self._unlisted = set(names) - few.keys()
        self._counts, self._names = Counter[str](), defaultdict[str, set[str]](set)
        for name, keys in few.items():
            for key in keys:
                self._add(key, name)

    def is_vacant(self, name: str, ignoring: Sequence[str]) -> bool:
        ignored = sum(name in self._names.get(key, ()) for key in ignoring)
        return name not in self._unlisted and self._counts[name] == ignored

    def apply(self, change: ItemChange, types: AttributeTypes) -> None:
        """`types` are those after the write. A value that does not fit them changes nothing."""
        self._unlisted -= (forgotten := set(change.forgotten))
        for at, key in enumerate(change.keys):
            values = change.attributes[at] if change.attributes else None
            if values is None and change.action != "delete":
                continue
            values, held = values or {}, self._names.pop(key, set())
            self._counts.subtract(held)
            held -= forgotten
            kept = held - values.keys() if change.action == "update" else set()
            for name, value in values.items():
                if value is not None and (name in held or joined(types[name], value)):
                    kept.add(name)
            for name in kept - self._unlisted:
                self._add(key, name)

    def _add(self, key: str, name: str) -> None:
        self._names[key].add(name)
        self._counts[name] += 1
