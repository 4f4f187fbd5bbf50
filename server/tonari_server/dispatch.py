"""Every call's way in, whatever transport it came by: its token, its bytes, its metrics."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, Protocol

from tonari._core.callers import Caller, caller
from tonari._wire.rpc import Rpc
from tonari.errors import TonariError
from tonari_server.admission import deadlines
from tonari_server.admission.access import Tokens
from tonari_server.admission.uploads import Uploads
from tonari_server.observe.logs import log
from tonari_server.observe.metrics import Metrics
from tonari_server.settings import Settings

# A client's timer runs a little ahead of the server's, so its cancellation comes first.
DEADLINE_LEAD = 0.02
QUIET_SECONDS, MOST_PAUSES = 0.1, 10


class Arrival(Protocol):
    """One call, as a transport hands it over: unread, so that it can be refused unread."""

    def authorization(self) -> str: ...
    def seconds_left(self) -> float | None: ...
    def read(self) -> Awaitable[bytes]: ...


class Answerer(Protocol):
    """Puts a request under the limits, waits for its turn, and gives its reply's bytes."""

    def __call__(self, rpc: Rpc[Any, Any], data: bytes, /) -> Awaitable[bytes]: ...


class Dispatch:
    """Takes the calls of all the transports of one worker."""

    def __init__(self, settings: Settings, answerer: Answerer, metrics: Metrics) -> None:
        self._answerer, self._metrics = answerer, metrics
        self.tokens, self._uploads = Tokens(settings.access), Uploads(settings.limits.max_uploads)
        self.in_flight = self._begun = 0
        self._max_message_mb = settings.limits.max_message_mb

    async def answer(self, rpc: Rpc[Any, Any], call: Arrival) -> bytes | TonariError:
        """Runs in a task of its own, which the transport cancels if the caller stops waiting."""
        start, code, reason = time.perf_counter(), "OK", ""
        self.in_flight += 1
        self._begun += 1
        deadlines.clock.set(call.seconds_left)
        caller.set(waiting := Caller(self._max_message_mb))
        try:
            self.tokens.check(call.authorization, rpc.writes)
            return await self._answerer(rpc, await self._uploads.read(call.read()))
        except asyncio.CancelledError:
            late = deadlines.seconds_left() < DEADLINE_LEAD
            code = reason = "DEADLINE_EXCEEDED" if late else "CANCELLED"
            raise
        except Exception as failure:
            error = _for_the_caller(rpc, failure)
            code, reason = error.code, error.reason
            return error
        finally:
            self.in_flight -= 1
            waiting.gone = True
            self._metrics.called(rpc.name, code, reason, time.perf_counter() - start)

    async def quiet(self) -> None:
        """Returns once no call has come for a moment, or after a second in any case."""
        for _ in range(MOST_PAUSES):
            begun = self._begun
            await asyncio.sleep(QUIET_SECONDS)
            if self._begun == begun:
                break


def _for_the_caller(rpc: Rpc[Any, Any], failure: Exception) -> TonariError:
    if isinstance(failure, TonariError):
        # A new one, since a traceback would keep the request's frames alive until a collection.
        return type(failure)(str(failure))
    log.error("%s failed.", rpc.name, exc_info=failure)
    return TonariError("The server failed on this call. Its log has the details.")
