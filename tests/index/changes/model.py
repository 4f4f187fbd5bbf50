"""What a live index and its kept builds must hold, in plain dicts."""

from dataclasses import dataclass, field
from typing import NamedTuple

BUILT, LATER = ("price", "brand", "tags", "blurb", "year"), ("new", "rating")
KEPT_BUILDS = 3


def kind_of(value):
    return {str: "text", bool: "boolean", list: "tags"}.get(type(value), "number")


class Write(NamedTuple):
    """One record of the log, with the space of the build that it was made to."""

    space: int
    action: str
    keys: list
    vectors: object = None
    attributes: list | None = None


@dataclass
class Catalogue:
    """What one build holds now. A dict keeps the order that the rows must have."""

    vectors: dict
    items: dict
    aliases: dict
    space: int
    model: dict
    """The vector that its model gives each key."""
    wording: dict
    """Its keywords and its language."""
    version: str = ""
    built_at: int = 0
    names: set = field(default_factory=lambda: set(BUILT))
    odd_kind: str = ""
    misfits: set = field(default_factory=set)
    """The keys whose last value of "odd" it could not take."""
    has_upserted_alias: bool = False
    may_be_cut_off: bool = False
    """Whether the log may have started again, past where its files end."""
    deleted: set = field(default_factory=set)
    added: dict = field(default_factory=dict)
    """For each key that came by an upsert, the number of that write."""
    buried: dict = field(default_factory=dict)
    """The last vector of each deleted item, which an upsert from another space brings back."""
    erasable: set = field(default_factory=set)
    """Those of the buried that a merge may have dropped."""
    doubtful: set = field(default_factory=set)
    """The keys that came back only if no merge had dropped them."""

    def own(self, key):
        return key if key in self.vectors else self.aliases.get(key)

    def holders(self, name):
        return {key for key in self.vectors if self.items.get(key, {}).get(name) is not None}

    def takes_odd(self, key, value):
        return kind_of(value) == self.odd_kind or self.holders("odd") <= {key}

    def apply(self, write, number):
        space, action, keys, vectors, attributes = write
        if action == "update" and (odd := attributes[0].get("odd")) is not None:
            if not self.takes_odd(keys[0], odd):
                self.misfits.add(keys[0])
                return
            self.odd_kind = kind_of(odd)
        owns = list(map(self.own, keys))
        for at, (given, key) in enumerate(zip(keys, owns, strict=True)):
            values = attributes and attributes[at]
            self.names |= {name for name, it in (values or {}).items() if it is not None}
            if action == "delete":
                self.delete(given)
                continue
            # In another build, two of the keys may be one item's.
            if key and key in owns[:at]:
                continue
            if values and (action == "upsert" or "odd" in values):
                self.misfits.discard(key)
            if action == "upsert":
                key = self.upsert(given, vectors[at] if space == self.space else None, number)
            if key and values is not None:
                self.items[key] = (self.items.get(key, {}) if action == "update" else {}) | values

    def upsert(self, given, vector, number):
        self.deleted.discard(given)
        key = self.own(given)
        if vector is None:
            if key or given not in self.buried:
                return key
            vector = self.buried[given]
            self.doubtful |= {given} & self.erasable
        self.has_upserted_alias |= key not in (None, given)
        if not key:
            self.added[key := given] = number
        self.vectors[key] = vector
        return key

    def delete(self, given):
        self.deleted.add(given)
        if key := self.own(given):
            self.deleted.add(key)
            self.buried[key] = self.vectors.pop(key)
            self.erasable = self.erasable - {key} | {key} & self.doubtful
            self.aliases = {name: it for name, it in self.aliases.items() if it != key}
            self.items.pop(key, None)
            self.added.pop(key, None)
            self.misfits.discard(key)
            self.doubtful.discard(key)

    def keep_deleted(self, earlier, replayed):
        found = {key: self.own(key) for key in earlier.deleted - replayed}
        for key, own in found.items():
            if own not in (None, key) and earlier.own(own):
                self.aliases.pop(key, None)
            elif own and own not in replayed:
                self.delete(own)
        self.deleted |= found.keys()

    def values(self, key):
        own = self.items.get(key, {})
        lists = {"tags", "odd"} if self.odd_kind == "tags" else {"tags"}
        found = {it: own.get(it) for it in sorted(self.names)}
        return found | {it: found[it] or [] for it in lists}


@dataclass
class History:
    """An index: its kept builds, of which the last is current, its log and its key sets."""

    builds: list = field(default_factory=list)
    log: list = field(default_factory=list)
    sets: dict = field(default_factory=dict)
    gone: set = field(default_factory=set)
    """The keys whose last write was a deletion, which no build may have."""
    times: list = field(default_factory=list)
    """For each write, a time just before it."""
    sealed: int = 0
    """So many writes may have left the log."""

    def write(self, write, time):
        for it in self.builds:
            it.apply(write, len(self.log))
        self.log.append(write)
        self.times.append(time)
        if write.action == "delete":
            self.gone |= set(write.keys)
        elif write.action == "upsert":
            self.gone -= set(write.keys)

    def replay(self, new, start):
        replayed = {key for it in self.log[start:] if it.action == "delete" for key in it.keys}
        new.keep_deleted(self.builds[-1], replayed)
        for number, write in enumerate(self.log[start:], start):
            new.apply(write, number)

    def hand_over(self, builds, start, time):
        """Items that the next build has gained since `start` get the values that they lack."""
        leaving, coming, missing = self.builds[-1], builds[-1], {}
        self.builds = builds[-KEPT_BUILDS:]
        for key in (key for key, number in coming.added.items() if number >= start):
            last, own = leaving.items.get(leaving.own(key), {}), coming.items.get(key, {})
            if values := {n: it for n, it in last.items() if it is not None and own.get(n) is None}:
                missing[key] = values
        if missing:
            self.write(Write(leaving.space, "update", [*missing], None, [*missing.values()]), time)

    def note_mending(self, first):
        """The writes from `first` on were logged again together, or else the log starts later."""
        self.sealed = len(self.log)
        self.times[first + 1 :] = [None] * len(self.times[first + 1 :])
        for it in self.builds[:-1]:
            it.may_be_cut_off = True

    def note_merge(self):
        self.sealed = len(self.log)
        for it in self.builds:
            it.erasable |= it.buried.keys()
