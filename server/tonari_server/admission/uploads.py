"""Reading requests. In a flood of large ones all would arrive at once, and none in time."""

import asyncio
from typing import Any

import grpc

from tonari.errors import InvalidQueryError
from tonari_server.admission.lanes import overloaded

# A request's size is unknown until it is read, so a large one is told by being slow to arrive.
# The wait is in parts, since one stall of this process would make every request seem slow.
PAUSE_SECONDS, PAUSES = 0.04, 3


class Uploads:
    def __init__(self, most: int) -> None:
        self._most, self._arriving = most, 0

    async def read(self, context: Any) -> bytes:
        reading = context.read()
        if self._arriving >= self._most:
            reading = asyncio.ensure_future(reading)
            # It is never cancelled, as gRPC would then leak the message. It ends with its call.
            reading.add_done_callback(lambda it: it.cancelled() or it.exception())
            await self._hurry(reading)
        self._arriving += 1
        try:
            data = await reading
        finally:
            self._arriving -= 1
        if data is grpc.aio.EOF:
            raise InvalidQueryError("The call ended before its request had arrived.")
        return data  # type: ignore[no-any-return]

    async def _hurry(self, reading: asyncio.Future[Any]) -> None:
        for _ in range(PAUSES):
            await asyncio.wait([reading], timeout=PAUSE_SECONDS)
            if reading.done() or self._arriving < self._most:
                return
        raise overloaded(f"{self._arriving:,} large requests are still arriving (--max-uploads)")
