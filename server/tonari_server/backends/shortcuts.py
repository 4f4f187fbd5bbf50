"""A shard server that was named by its gRPC address is called over HTTP, if it offers that."""

import asyncio
import re
import time
from dataclasses import replace

from tonari._core.steps import run, run_async
from tonari._wire.remote import Remote
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import TonariError
from tonari.result import IndexInfo
from tonari_server.admission.access import NO_TOKEN
from tonari_server.observe.logs import log

FIRST_RETRY, LAST_RETRY = 1.0, 60.0

_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]+", re.ASCII)


class Shortcut:
    """The port may be closed to the router, or lead elsewhere, so it is tried before it is used."""

    def __init__(self, given: Remote) -> None:
        self._given, self._address = given, given.addresses[0]
        self.remote: Remote | None = None
        """The connection over HTTP, while calls are to go that way."""
        self._opened: Remote | None = None
        self._retry_at, self._retry_in = 0.0, FIRST_RETRY
        self._trying: asyncio.Task[None] | None = None

    def offered(self, port: int, info: IndexInfo) -> None:
        """Starts a trial of the HTTP port that the server has named over gRPC."""
        host = _HOST.fullmatch(self._address)
        url = (
            f"{'https' if self._given.tls else 'http'}://{host[1]}:{port}" if host and port else ""
        )
        if self.remote and self.remote.addresses != [url]:
            self.remote = None
        if self.remote or self._trying or not url or time.monotonic() < self._retry_at:
            return
        self._trying = asyncio.create_task(self._try(url, info))

    def failed(self) -> None:
        self.remote, self._retry_at = None, time.monotonic() + self._retry_in

    async def _try(self, url: str, expected: IndexInfo) -> None:
        try:
            if not self._opened or self._opened.addresses != [url]:
                if self._opened:
                    run(self._opened.close())
                self._opened = replace(self._given, address=url)
            if self._given.token:
                await _check_is_tonari(replace(self._opened, token=None))
            info = await run_async(self._opened.answer(GET_INFO, None))
            if info.version != expected.version:
                raise TonariError(f"It serves version {info.version} there.")
        except TonariError as error:
            if self._retry_in == FIRST_RETRY:
                log.warning("Staying on gRPC to %s, which offers %s. %s", self._address, url, error)
            self.failed()
            self._retry_in = min(2 * self._retry_in, LAST_RETRY)
        else:
            self.remote, self._retry_in = self._opened, FIRST_RETRY
            log.info("Calling %s at %s.", self._address, url)
        finally:
            self._trying = None


async def _check_is_tonari(anonymous: Remote) -> None:
    """Checks without the token, since a mapped port may lead to another service."""
    try:
        await run_async(anonymous.answer(GET_INFO, None))
    except TonariError as error:
        if str(error) != NO_TOKEN:
            raise
    finally:
        run(anonymous.close())
