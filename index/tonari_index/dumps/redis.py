"""Dumps of Redis, which has no transaction that lasts while others write."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from tonari.errors import SetStoreError
from tonari_index.changes.log.records import BYTES_PER_READ, Head
from tonari_index.changes.log.redis import as_head
from tonari_index.dumps.dump import LogEntry, Members
from tonari_index.sets.redis import RedisStore, starting
from tonari_index.sets.redis_link import RedisLink
from tonari_index.sets.store import new_stamp

# A step keeps Redis for a few milliseconds.
KEYS_PER_STEP = 2_000
# Writers stop filling the queue of a dump that has not been heard from for this long.
QUEUE_SECONDS = 120

_SCRIPT = Path(__file__).with_name("redis.lua").read_text()


class RedisDumper:
    """A `Dumper` for Redis, which other indexes and programs may be using."""

    def __init__(self, store: RedisStore) -> None:
        self.store, prefix = store, store.prefix
        self._link = RedisLink(store.url, _SCRIPT, "the key sets and changes", is_text=False)
        self.place = self._link.place
        own = ["sets", "due", "dumps", f"dump:{new_stamp()}"]
        own += [f"changes:{it}" for it in ("head", "entries", "times")]
        self._keys = [f"{prefix}:{it}" for it in own]

    @contextmanager
    def dumping(self) -> Iterator["RedisDump"]:
        self.run("begin")
        try:
            yield RedisDump(self)
        finally:
            with suppress(SetStoreError):
                self.run("end")

    def add_sets(self, sets: list[tuple[str, Members]]) -> None:
        pieces: list[object] = []
        size = 0
        for name, members in sets:
            for at in range(0, len(members) or 1, KEYS_PER_STEP):
                some = members[at : at + KEYS_PER_STEP]
                expiries = [str(round(expires * 1000)) for _, expires in some]
                pieces.append([name, at, [key for key, _ in some], expiries])
                if (size := size + len(some) + 1) >= KEYS_PER_STEP:
                    self._add_pieces(pieces)
                    pieces, size = [], 0
        self._add_pieces(pieces)

    def add_histories(self, histories: dict[str, bytes]) -> None:
        pairs = chain.from_iterable(histories.items())
        self.store.run_on_users("add histories", *pairs, writes=True)

    def add_marks(self, marks: dict[str, int]) -> None:
        self.store.run_on_users("add marks", *chain.from_iterable(marks.items()), writes=True)

    def add_entries(self, entries: list[LogEntry]) -> None:
        self.run("add entries", *chain.from_iterable(entries), writes=True)

    def set_head(self, head: Head) -> None:
        self.run("set head", *chain.from_iterable(head._asdict().items()), writes=True)

    def erase_histories(self) -> None:
        self.store.run_on_users("erase", writes=True)

    def clear(self) -> None:
        pattern, cursor = starting(f"{self.store.prefix}:"), None
        while cursor != 0:
            cursor, found = self._link.ask("scan", cursor or 0, pattern, KEYS_PER_STEP)
            if found:
                self._link.ask("unlink", *found)

    def run(self, action: str, *arguments: object, writes: bool = False) -> Any:
        given = action, self.store.prefix, QUEUE_SECONDS, *arguments
        if (reply := self._link.run(self._keys, given, writes)) is None:
            raise SetStoreError(
                f"{self.place} lost track of the backup, as it does if it restarts or evicts keys. "
                f"Back up again."
            )
        return reply

    def _add_pieces(self, pieces: list[object]) -> None:
        self.run("add sets", json.dumps(pieces, ensure_ascii=False), new_stamp(), writes=True)


class RedisDump:
    """A `Dump` that reads the sets in pieces, and then whatever has changed, until nothing has."""

    def __init__(self, dumper: RedisDumper) -> None:
        self._dumper, self._store = dumper, dumper.store
        self._heads: dict[str, str] = {}
        # Kept as Redis sent them, in a tenth of the memory. A later piece corrects an earlier one.
        self._pieces: dict[str, list[bytes]] = defaultdict(list)
        self._store.has_sets()
        self._scan("queue sets")
        self._histories = dict(self._store.scan_users("histories"))
        self._marks = self._store.marks()

    def freeze(self) -> Head:
        max_keys, waiting = KEYS_PER_STEP, math.inf
        while True:
            found, users, left, head = self._dumper.run("read", max_keys, *Head._fields)
            for user, history, forgets in users:
                self._histories[user.decode()], self._marks[user.decode()] = history, int(forgets)
            if not (large := self._take(found)) and not left:
                return as_head(head)
            # Writers that keep ahead are made to wait longer, so that the queue does run out.
            max_keys, waiting = max_keys * 2 if left >= waiting else max_keys, left
            for name in large:
                self._pieces[name] = self._scan("scan", name)

    def sets(self) -> Iterator[tuple[str, Members]]:
        for name in sorted(self._heads):
            states: dict[str, Any] = {}
            # Lua cannot tell an empty list from an empty object.
            for piece in (json.loads(it) or [] for it in self._pieces[name]):
                states.update(
                    zip(piece[::3], zip(piece[1::3], piece[2::3], strict=True), strict=True)
                )
            held = sorted((float(age), key, due) for key, (age, due) in states.items() if age)
            members = [(key, float(due) / 1000) for _, key, due in held]
            self._store.check_whole(
                name, self._heads[name], len(held), any(it for _, it in members)
            )
            yield name, members

    def histories(self) -> Iterator[tuple[str, bytes]]:
        return (it for it in sorted(self._histories.items()) if it[1])

    def marks(self) -> dict[str, int]:
        # This raises an error if either hash has been evicted since it was scanned.
        self._store.run_on_users("marks", "")
        return {user: forgets for user, forgets in self._marks.items() if forgets}

    def entries(self, position: int) -> list[LogEntry]:
        found = self._dumper.run("entries", position, BYTES_PER_READ)
        return [LogEntry(int(start), float(time), data) for start, time, data in found]

    def _take(self, found: list[list[bytes]]) -> set[str]:
        """Keeps what was read, and gives the names of the sets that are too large for one step."""
        large = set()
        for kind, encoded, head, piece in found:
            name = encoded.decode()
            if kind != b"some":
                self._pieces[name] = []
                large.discard(name)
            if kind == b"large":
                large.add(name)
            self._pieces[name].append(piece)
            self._heads[name] = head.decode()
            if not head:
                del self._heads[name]
        return large

    def _scan(self, action: str, *arguments: str) -> list[bytes]:
        cursor, pieces = None, []
        while cursor != b"0":
            cursor, piece = self._dumper.run(action, cursor or 0, KEYS_PER_STEP, *arguments)
            pieces.append(piece)
        return pieces
