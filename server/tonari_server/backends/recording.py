"""Events that come together are stored together, since a commit costs far more than an event."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from tonari._wire.rpcs.users import UserEvents
from tonari_index.sets.store import SetStore
from tonari_server.admission.lanes import MAX_PENDING, overloaded

# So many calls hold the store's lock for some milliseconds.
MAX_TOGETHER = 256


class Recorder:
    """Writes one store's events. Nothing waits for company: a commit takes those that are there."""

    def __init__(self, store: SetStore) -> None:
        # The store can hang, and must then hold up no other index's.
        self._store, self._thread = store, ThreadPoolExecutor(1, "events")
        self._waiting: list[tuple[UserEvents, asyncio.Future[None]]] = []
        self._writing: asyncio.Task[None] | None = None

    def add(self, events: UserEvents) -> asyncio.Future[None]:
        """Gives a future that is done once the events are durable."""
        if len(self._waiting) >= MAX_PENDING:
            raise overloaded(f"{MAX_PENDING:,} calls are waiting to record events")
        loop = asyncio.get_running_loop()
        self._waiting.append((events, stored := loop.create_future()))
        self._writing = self._writing or loop.create_task(self._write())
        return stored

    async def _write(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            group = [it for it in self._waiting[:MAX_TOGETHER] if not it[1].cancelled()]
            del self._waiting[:MAX_TOGETHER]
            failure = None
            try:
                await loop.run_in_executor(self._thread, self._store.record, [a for a, _ in group])
            except Exception as error:
                failure = error
            for _, stored in group:
                if not stored.cancelled():
                    stored.set_exception(failure) if failure else stored.set_result(None)
        self._writing = None
