"""Every call's way in, whatever transport it came by: its token, its bytes, its metrics."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tonari._core.callers import Caller, caller
from tonari._core.steps import Steps
from tonari._wire.rpc import Rpc
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import DamagedIndexError, TonariError
from tonari.v1 import search_pb2 as pb
from tonari_server.admission.access import Tokens
from tonari_server.admission.lanes import Lanes, Work
from tonari_server.admission.uploads import Uploads
from tonari_server.observe.health import Health
from tonari_server.observe.logs import log, log_damage
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recent import RecentCalls
from tonari_server.settings import Settings

# A client's timer runs a little ahead of the server's, so its cancellation comes first.
DEADLINE_LEAD = 0.02
QUIET_SECONDS, MAX_PAUSES = 0.1, 10


Answerer: TypeAlias = Callable[[Rpc[Any, Any], bytes], bytes | Steps[bytes]]
"""Puts a request under the limits, and gives its reply: at once, or by steps that wait."""
Coder: TypeAlias = Callable[[Rpc[Any, Any], bytes], Work]
"""Turns a message from one form into another. A long one takes turns in a lane."""


class Arrival(Caller):
    """One call, as a transport hands it over: perhaps unread, so that it can be refused unread."""

    data: bytes | None = None
    """The request, if it has all arrived."""
    decoders: Sequence[Coder] = ()
    """These turn the request into plain protobuf, and `encoder` turns the reply back."""
    encoder: Coder | None = None
    may_write = True
    refusal: TonariError | None = None
    """What the transport found wrong, before the request was read or while it was."""

    def read(self) -> Awaitable[bytes]:
        raise NotImplementedError


class Dispatch:
    """Takes the calls of all the transports of one worker, and holds what those share."""

    def __init__(
        self,
        settings: Settings,
        health: Health,
        answerers: Mapping[Rpc[Any, Any], Answerer],
        metrics: Metrics,
        recent: RecentCalls,
        check_files_unmodified: Callable[[], None],
        worker: pb.GetInfoResponse,
    ) -> None:
        """`check_files_unmodified` runs before any outcome leaves, and may end the process.

        `worker` has the fields in which this process describes itself.
        """
        self.settings, self.health = settings, health
        self._answerers, self._check_files_unmodified = answerers, check_files_unmodified
        # Protobuf reads two messages end to end as one. Some released clients discard a reply
        # that lacks `all_fields_known`.
        self._suffixes = {
            rpc: rpc.response(all_fields_known=True).SerializeToString()
            for rpc in answerers
            if "all_fields_known" in rpc.response.DESCRIPTOR.fields_by_name
        }
        self._suffixes[GET_INFO] += worker.SerializeToString()
        self._metrics, self._recent = metrics, recent
        self.tokens, self.uploads = Tokens(settings.access), Uploads(settings.limits.max_uploads)
        self._coding_lanes = Lanes(settings.limits)
        self.in_flight = self._begun = 0

    def answer(self, rpc: Rpc[Any, Any], call: Arrival) -> Steps[bytes | TonariError]:
        """Answers a call. A quick one waits for nothing, and so needs no task.

        Any other goes on in a task of its own, which is cancelled if the caller stops waiting.
        """
        code, reason, start = "OK", "", time.perf_counter()
        self.in_flight += 1
        self._begun += 1
        call.max_message_mb = self.settings.limits.max_message_mb
        caller.set(call)
        try:
            if self.tokens.are_needed:
                call.may_write = self.tokens.check(call.header("authorization"), rpc.writes)
            data, call.data = call.data, None
            if data is None:
                data = b"" if call.refusal else (yield self.uploads.read(call.read()))
            if error := call.refusal:
                code, reason = error.code, error.reason
                return error
            for decode in call.decoders:
                data = yield from self._coding_lanes.run(decode(rpc, data), len(data))
            reply = self._answerers[rpc](rpc, data)
            if not isinstance(reply, bytes):
                reply = yield from reply
            reply += self._suffixes.get(rpc, b"")
            if call.encoder:
                reply = yield from self._coding_lanes.run(call.encoder(rpc, reply), len(reply))
            return reply
        except asyncio.CancelledError:
            code = reason = _why_abandoned(call)
            raise
        except Exception as failure:
            error = _for_the_caller(rpc, failure)
            code, reason = error.code, error.reason
            return error
        finally:
            self.in_flight -= 1
            call.gone = True
            self._check_files_unmodified()
            self._count(rpc, code, reason, time.perf_counter() - start)

    def abandoned(self, rpc: Rpc[Any, Any], call: Arrival) -> None:
        """Counts a call that ended before it came here."""
        self._count(rpc, code := _why_abandoned(call), code, 0.0)

    def _count(self, rpc: Rpc[Any, Any], code: str, reason: str, seconds: float) -> None:
        if rpc.is_traffic:
            self._recent.seconds.append(seconds)
            if reason:
                self._recent.errors += 1
        if self._metrics.enabled:
            self._metrics.called(rpc.name, code, reason, seconds)

    async def quiet(self) -> None:
        """Returns once no call has come for a moment, or after a second in any case."""
        for _ in range(MAX_PAUSES):
            begun = self._begun
            await asyncio.sleep(QUIET_SECONDS)
            if self._begun == begun:
                break


def _why_abandoned(call: Arrival) -> str:
    return "DEADLINE_EXCEEDED" if call.seconds_left() < DEADLINE_LEAD else "CANCELLED"


def _for_the_caller(rpc: Rpc[Any, Any], failure: Exception) -> TonariError:
    if isinstance(failure, DamagedIndexError):
        log_damage(str(failure))
    if isinstance(failure, TonariError):
        # A new one, since a traceback would keep the request's frames alive until a collection.
        return type(failure)(str(failure))
    log.error("%s failed.", rpc.name, exc_info=failure)
    return TonariError("The server failed on this call. Its log has the details.")
