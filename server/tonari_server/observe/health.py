"""Whether a worker wants calls, for each transport to tell in its own way."""

import asyncio


class Health:
    """Serving from the start, until the worker begins to stop."""

    def __init__(self) -> None:
        self._stopping = asyncio.Event()

    @property
    def serving(self) -> bool:
        return not self._stopping.is_set()

    def stop(self) -> None:
        self._stopping.set()

    async def until_stopping(self) -> None:
        await self._stopping.wait()
