"""Reading requests. In a flood of large ones all would arrive at once, and none in time."""

import asyncio
from collections.abc import Awaitable

from tonari_server.admission.lanes import overloaded

# A request's size is unknown until it is read, so a large one is told by being slow to arrive.
# The wait is in parts, since one stall of this process would make every request seem slow.
PAUSE_SECONDS, PAUSES = 0.04, 3


class Uploads:
    """Counts the requests that are still arriving, and sheds slow ones past a limit."""

    def __init__(self, limit: int) -> None:
        self.limit, self.arriving = limit, 0

    async def read(self, reading: Awaitable[bytes]) -> bytes:
        if self.arriving >= self.limit:
            reading = asyncio.ensure_future(reading)
            # Never cancelled, as a transport may then leak the message. It ends with its call.
            reading.add_done_callback(lambda it: it.cancelled() or it.exception())
            await self._wait_briefly(reading)
        self.arriving += 1
        try:
            return await reading
        finally:
            self.arriving -= 1

    async def _wait_briefly(self, reading: asyncio.Future[bytes]) -> None:
        for _ in range(PAUSES):
            await asyncio.wait([reading], timeout=PAUSE_SECONDS)
            if reading.done() or self.arriving < self.limit:
                return
        raise overloaded(f"{self.arriving:,} large requests are still arriving (--max-uploads)")
