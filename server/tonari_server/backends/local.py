"""Answering from the indexes of this process, in the turns that the lanes give."""

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from tonari._core.checked_query import CheckedQuery
from tonari._core.cost import FREE, Cost
from tonari._core.steps import Steps, run
from tonari._wire.rpc import Rpc
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.changes.backend import write_to_latest
from tonari_index.opening import LocalBackend, View, live_parts
from tonari_index.sets.cache import reading_at_most
from tonari_index.sets.store import AT_ONCE, LongReadError
from tonari_server.admission import lanes
from tonari_server.admission.limits import Limiter, parse
from tonari_server.admission.unknown_fields import refuse_unknown
from tonari_server.backends.catalog import Catalog, OpenVersion, ServedIndex
from tonari_server.backends.scans import SharedScans, answer_unless_long_read
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recall_gauge import RecallGauge
from tonari_server.settings import Limits


class _Admitted(NamedTuple):
    """A call that is within the limits, and where it is to run."""

    served: ServedIndex
    backend: View
    steps: Iterable[Any]
    lane: str
    has_turn: bool
    """Whether it was read in that lane. Waiting again would only let a later call go first."""


class LocalAnswerer:
    """An `Answerer` over a catalog."""

    def __init__(
        self,
        limits: Limits,
        catalog: Catalog,
        metrics: Metrics,
        gauge: RecallGauge,
    ) -> None:
        self._catalog, self._metrics, self._gauge = catalog, metrics, gauge
        self._lanes, self._scans = lanes.Lanes(limits), SharedScans()

    def __call__(self, rpc: Rpc[Any, Any], data: bytes) -> bytes | Steps[bytes]:
        size, admitted = len(data), None
        if size <= lanes.MAX_BYTES_ON_LOOP and not rpc.batched:
            # Most calls are quick, and for them the generators below would be a tenth of the cost.
            message = parse(rpc, data)
            served = self._catalog.find(message.index)
            refuse_unknown(message, data)
            call = rpc.read_call(message)
            opened = served.if_open(rpc.version(call))
            if opened and not _needs_remote_read(opened.backend, message):
                backend, limiter = _view(opened.backend, message), opened.limiter
                call, cost = limiter.admit(rpc, call)
                lane = _lane_of(rpc, size, cost, limiter)
                if (reply := self._at_once(backend, rpc, call, lane, cost, limiter)) is not None:
                    if self._gauge.is_listening:
                        self._observe(served, backend, rpc, call, reply)
                    return rpc.encode(reply)
                admitted = _Admitted(served, backend, _steps(rpc, call, cost, limiter), lane, False)
        return self._lanes.run(self._work(rpc, data, admitted), size)

    def _at_once(
        self, backend: View, rpc: Rpc[Any, Any], call: Any, lane: str, cost: Cost, limiter: Limiter
    ) -> Any:
        """Gives the reply, or `None` if the call has to wait for a lane."""
        if not self._lanes.loop_has_room:
            return None
        if lane == lanes.QUICK:
            return self._lanes.run_timed(run, backend.answer(rpc, call))
        if lane != lanes.SHORT_WITH_SETS or not lanes.is_quick(cost, limiter.size.dimensions):
            return None
        try:
            return self._lanes.run_timed(reading_at_most, AT_ONCE, run, backend.answer(rpc, call))
        except LongReadError:
            return None

    def _work(self, rpc: Rpc[Any, Any], data: bytes, admitted: _Admitted | None) -> lanes.Work:
        """Gives each step of a call a turn in its lane."""
        served, backend, steps, lane, has_turn = admitted or (yield from self._admit(rpc, data))
        if len(data) > lanes.MAX_BYTES_IN_SHORT and not has_turn and not rpc.writes:
            # Too large to wait as it is, so it is read again once its turn has come.
            del steps
            yield lane
            served, backend, steps, lane, has_turn = yield from self._admit(rpc, data, lane)
        replies: list[bytes] = []
        for step in steps:
            try:
                if rpc.logged:
                    if not has_turn:
                        yield lane
                    reply = _write(served, rpc, step)
                elif self._scans.takes(rpc, backend, step, lane, len(data)):
                    reply = yield from self._scans.search(backend, step, lane)
                else:
                    if replies or not has_turn:
                        yield lane
                    reply = answer_unless_long_read(backend, rpc, step)
            except LongReadError:
                yield lanes.LOADS
                reply = run(backend.answer(rpc, step))
            if self._gauge.is_listening:
                self._observe(served, backend, rpc, step, reply)
            replies.append(rpc.encode(reply))
        return b"".join(replies)

    def _admit(
        self, rpc: Rpc[Any, Any], data: bytes, turn: str | None = None
    ) -> Generator[str, None, _Admitted]:
        """Reads and checks a call. That is work too, so a long request first waits for a lane."""
        size, read_in = len(data), turn
        if size > lanes.MAX_BYTES_ON_LOOP and not turn:
            yield (read_in := lanes.lane_for(size, FREE, 0))
        message = parse(rpc, data)
        served = self._catalog.find(message.index)
        limiter = served.current.limiter
        unread = limiter.admit_unread(rpc, message, data)
        if unread.work and not turn:
            wanted = lanes.lane_for(size, unread, limiter.size.dimensions)
            if wanted != read_in:
                yield (read_in := wanted)
        call = rpc.read_call(message)
        version = rpc.version(call)
        opened = served.if_open(version) or (yield from _catch_up(rpc, served, version))
        call, cost = (limiter := opened.limiter).admit(rpc, call)
        if _needs_remote_read(opened.backend, message):
            yield (read_in := lanes.SHORT_WITH_SETS)
        backend = _view(opened.backend, message)
        lane = _lane_of(rpc, size, cost, limiter)
        return _Admitted(served, backend, _steps(rpc, call, cost, limiter), lane, lane == read_in)

    def _observe(
        self, served: ServedIndex, backend: View, rpc: Rpc[Any, Any], call: Any, reply: Any
    ) -> None:
        for request, answer in rpc.pages(call, reply):
            self._metrics.answered(served.name, answer)
            is_current = backend.version == served.current.backend.version
            if is_current and isinstance(request, CheckedQuery) and isinstance(answer, Result):
                self._gauge.offer(backend, request, answer)


def _needs_remote_read(backend: LocalBackend, message: Any) -> bool:
    """Says whether the call names a position that this worker must read a remote store to reach."""
    if not backend.manifest.live:
        return False
    position = max(message.at_position, message.min_position)
    return any(it.follower.needs_remote_read(position) for it in live_parts(backend))


def _view(backend: LocalBackend, message: Any) -> View:
    """Gives the one snapshot that all of a call's steps see."""
    if not backend.manifest.live:
        return backend.view()
    at = message.at_position if message.HasField("at_position") else None
    return backend.view(at, message.min_position)


def _write(served: ServedIndex, rpc: Rpc[Any, Any], call: Any) -> Any:
    return write_to_latest(
        lambda: run(served.current.backend.answer(rpc, call)), served.refresh, not call.version
    )


def _lane_of(rpc: Rpc[Any, Any], size: int, cost: Cost, limiter: Limiter) -> str:
    return lanes.WRITES if rpc.writes else lanes.lane_for(size, cost, limiter.size.dimensions)


def _steps(rpc: Rpc[Any, Any], call: Any, cost: Cost, limiter: Limiter) -> Iterable[Any]:
    return rpc.steps(call, cost, lanes.MAX_IN_STEP / limiter.size.dimensions)


def _catch_up(
    rpc: Rpc[Any, Any], served: ServedIndex, version: str
) -> Generator[str, None, OpenVersion]:
    yield lanes.LONG
    try:
        return served.catch_up_with(version)
    except TonariError:
        if not rpc.batched:
            raise
        # Each query that names the missing version then fails alone.
        return served.current
