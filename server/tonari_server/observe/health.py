"""Whether a worker wants calls, for each transport to tell in its own way."""

import asyncio


class Health:
    """A worker is serving while it is able to answer, until it begins to stop."""

    def __init__(self) -> None:
        self.stopping, self._able = False, True
        self._changed = asyncio.Event()

    @property
    def serving(self) -> bool:
        return self._able and not self.stopping

    def set_able(self, able: bool) -> None:
        if able != self._able:
            self._able = able
            self._tell()

    def stop(self) -> None:
        self.stopping = True
        self._tell()

    async def until_changed(self) -> None:
        await self._changed.wait()

    def _tell(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
