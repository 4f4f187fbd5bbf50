"""A shard server that was named by its gRPC address is called over HTTP, if it offers that."""

import asyncio
import re
import time

from tonari._core.steps import run, run_async
from tonari._wire.remote import Remote
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import TonariError
from tonari.result import IndexInfo
from tonari.tls import Tls
from tonari_server.admission.access import NO_TOKEN
from tonari_server.observe.logs import log

TRIAL_SECONDS = 2.0
FIRST_RETRY, LAST_RETRY = 1.0, 60.0

_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]+", re.ASCII)


class Shortcut:
    """The port may be closed to the router, or lead elsewhere, so it is tried before it is used."""

    def __init__(self, address: str, index: str, token: str | None, tls: Tls | bool) -> None:
        self._address, self._index, self._token, self._tls = address, index, token, tls
        self.remote: Remote | None = None
        """The connection over HTTP, while calls are to go that way."""
        self._url = ""
        self._opened: Remote | None = None
        self._retry_at, self._retry_in = 0.0, FIRST_RETRY
        self._trying: asyncio.Task[None] | None = None

    def offered(self, port: int, info: IndexInfo) -> None:
        """Starts a trial of the HTTP port that the server has named over gRPC."""
        host = _HOST.fullmatch(self._address)
        url = f"{'https' if self._tls else 'http'}://{host[1]}:{port}" if host and port else ""
        if url != self._url:
            self.remote = None
        if self.remote or self._trying or not url or time.monotonic() < self._retry_at:
            return
        self._trying = asyncio.create_task(self._try(url, info))

    def failed(self) -> None:
        self.remote, self._retry_at = None, time.monotonic() + self._retry_in

    async def _try(self, url: str, expected: IndexInfo) -> None:
        try:
            if url != self._url or not self._opened:
                if self._opened:
                    run(self._opened.close())
                self._url = url
                self._opened = self._open(self._token)
            if self._token:
                await self._check_is_tonari()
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

    async def _check_is_tonari(self) -> None:
        """Checks without the token, since a mapped port may lead to another service."""
        anonymous = self._open(None)
        try:
            await run_async(anonymous.answer(GET_INFO, None))
        except TonariError as error:
            if str(error) != NO_TOKEN:
                raise
        finally:
            run(anonymous.close())

    def _open(self, token: str | None) -> Remote:
        return Remote(
            self._url, self._index, TRIAL_SECONDS, token, self._tls, awaits=True, patience=0
        )
