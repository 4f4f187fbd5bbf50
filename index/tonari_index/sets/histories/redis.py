"""Recorded events and forgotten users in Redis."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from tonari.errors import NewerFormatError, SetStoreError
from tonari_index.sets.histories.recorded import KEY_END, MAX_RECORDED, HistoryStore, LongReadError
from tonari_index.sets.redis_link import RedisLink

EVICTION = "run Redis with maxmemory-policy noeviction"
# A piece keeps Redis for a few milliseconds.
USERS_PER_PIECE = 200

_SCRIPT = Path(__file__).with_name("redis.lua").read_text()
_ALL = b"all"


class RedisHistories(HistoryStore):
    """The part of `RedisStore` that keeps histories."""

    def __init__(self, url: str, prefix: str) -> None:
        self._histories_link = RedisLink(url, _SCRIPT, "the key sets and histories", is_text=False)
        own = "histories", "forgotten", "histories-format", "store", "dumps"
        self._own = [f"{prefix}:{it}" for it in own]

    def marks(self, among: list[str] | None = None) -> dict[str, int]:
        if among is None:
            return {user: int(forgets) for user, forgets in self.scan_users("marks")}
        [found] = self.run_on_users("marks", *among) if among else [[]]
        return {user: int(it) for user, it in zip(among, found, strict=True) if it}

    def scan_users(self, part: str) -> Iterator[tuple[str, bytes]]:
        """Yields the "histories" or the "marks" by digest, some of them perhaps twice."""
        cursor = None
        while cursor != b"0":
            cursor, found = self.run_on_users(f"scan {part}", cursor or 0, USERS_PER_PIECE)
            pairs = zip(found[::2], found[1::2], strict=True)
            yield from ((user.decode(), it) for user, it in pairs if user != _ALL)

    def run_on_users(self, action: str, *arguments: object, writes: bool = False) -> Any:
        outcome, *reply = self._histories_link.run(self._own, [action, *arguments], writes)
        if outcome == b"moved":
            self.binding.refuse_mark(reply[0].decode())
        if outcome == b"newer":
            raise NewerFormatError(
                f"A later Tonari wrote the histories in {self.place}. Upgrade Tonari."
            )
        if outcome == b"lost":
            raise SetStoreError(
                f"The histories or the forgotten users in {self.place} were evicted, or deleted by "
                f"another program. Restore a backup, or go on without them: "
                f"`{self.binding.command('recover')}`. Either way, {EVICTION}."
            )
        return reply

    def _extend(self, added: dict[str, list[bytes]]) -> None:
        pairs = ((user, KEY_END.join(keys) + KEY_END) for user, keys in added.items())
        self.run_on_users("record", MAX_RECORDED, *chain.from_iterable(pairs), writes=True)

    def _history(self, digest: str, may_wait: bool) -> tuple[bytes | None, bool, int]:
        if not may_wait:
            raise LongReadError
        # One who only reads is not told of a failover, after which a replica may lag.
        self._histories_link.leave_replica()
        history, own_forgets, forgets = self.run_on_users("read", digest)
        return history, bool(own_forgets), int(forgets)

    def _forget(self, digest: str) -> int:
        return int(self.run_on_users("forget", digest, writes=True)[0])

    def _mend(self) -> None:
        self.run_on_users("mend", writes=True)
