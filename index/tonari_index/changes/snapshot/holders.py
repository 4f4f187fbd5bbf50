"""Which keys have a value for an attribute, as far as every shard can tell alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tonari._core.attribute_types import AttributeTypes, joined
from tonari._core.items import ItemChange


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
