"""The log in Redis."""

import random
import time
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from tonari._wire.rpcs.items import Written
from tonari.errors import OverloadedError
from tonari_index.changes.log.records import (
    BYTES_PER_READ,
    MAX_HOLD,
    REMEMBERED_WRITES,
    Entries,
    Head,
    PendingWrite,
    Reader,
)
from tonari_index.sets.redis import RedisStore
from tonari_index.sets.redis_link import PATIENT_SECONDS, RedisLink
from tonari_index.sets.store import SetStore

_SCRIPT = Path(__file__).with_name("redis.lua").read_text()
LONGEST_PAUSE = 0.005
# A write that takes longer to prepare could lose every race to short ones, so it holds the log.
LONG_WRITE_SECONDS = 0.02


class RedisLog:
    """An `ItemLog` for replicas on several machines."""

    is_remote = True

    def __init__(self, store: RedisStore) -> None:
        self.store: SetStore = store
        self._link = RedisLink(store.url, _SCRIPT, "the log of changes", is_text=False)
        self.place, self._prefix = self._link.place, f"{store.prefix}:changes"
        names = "head", "entries", "times", "offsets", "hold"
        self._keys = [f"{self._prefix}:{it}" for it in names]

    def read(self, position: int) -> tuple[Head, list[bytes]]:
        self._link.leave_replica()
        asked = ("HMGET", self._keys[0], *Head._fields), ("EXISTS", self._keys[1])
        fields, has_entries = self._link.together(*asked)
        if (head := as_head(fields)).position > head.trimmed and not has_entries:
            # Redis has evicted them, and a head alone is no log.
            return Head(), []
        return head, self.remains(position) if head.position > position else []

    def remains(self, position: int) -> list[bytes]:
        return list(self._run("read", position, BYTES_PER_READ))

    def rewrite(self, before: Head, after: Head, entries: Entries, restarts: bool) -> bool:
        added: Iterable[Any] = chain.from_iterable(entries)
        return bool(self._run("rewrite", before.id, before.stamp, int(restarts), *after, *added))

    def append(self, write_id: str, prepare: Callable[[Reader], PendingWrite]) -> Written:
        """Redis has no lock that a dead writer would give up, so one that lost a race repeats."""
        name, deadline = self._name_of(write_id), time.monotonic() + PATIENT_SECONDS
        while not (done := write_id and self._link.ask("get", name)):
            start = time.monotonic()
            new, remembered = prepare(self.read), REMEMBERED_WRITES if write_id else 0
            expected = new.before.version, new.before.stamp
            write = new.start, new.items, remembered, new.entry
            if done := self._run("append", *expected, *write, *new.after, key=name):
                break
            if time.monotonic() > deadline:
                raise OverloadedError("Other writes kept coming first. Try again later.")
            if (seconds := time.monotonic() - start) > LONG_WRITE_SECONDS:
                self.hold(write_id, min(1 + 2 * seconds, MAX_HOLD))
            time.sleep(random.uniform(0, LONGEST_PAUSE))
        items, position = map(int, done.split())
        return Written(items, position)

    def hold(self, write_id: str, seconds: float) -> None:
        self._run("hold", int(1_000 * seconds) + 1, key=self._name_of(write_id))

    def is_held_against(self, write_id: str) -> bool:
        return self._link.ask("get", self._keys[4]) not in (None, self._name_of(write_id).encode())

    def _name_of(self, write_id: str) -> str:
        return f"{self._prefix}:write:{write_id}"

    def declare(self, version: str, most: int | None = None) -> Head | None:
        found = self._run("declare", version, -1 if most is None else most)
        return as_head(found) if found else None

    def first_since(self, time: float) -> int | None:
        found = self._link.ask("zrangebyscore", self._keys[2], time, "+inf", 0, 1)
        return int(found[0]) if found else None

    def first_within(self, size: int) -> int:
        while (start := self._run("first within", size, BYTES_PER_READ)) is None:
            pass
        return int(start)

    def trim(self, position: int, lazily: bool = False) -> bool:
        while self._run("trim", position):
            pass
        return True

    def _run(self, *arguments: str | int | bytes, key: str | None = None) -> Any:
        keys = [*self._keys, key] if key else self._keys
        return self._link.run(keys, arguments, writes=bool(key))


def as_head(fields: list[bytes | None]) -> Head:
    id, version, position, stamp, trimmed = ((it or b"").decode() for it in fields)
    return Head(id, version, int(position or 0), stamp, int(trimmed or 0))
