"""Answering from the indexes of this process, in the turns that the lanes give."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from tonari._core.checked_query import CheckedQuery
from tonari._core.cost import FREE, Cost
from tonari._core.items import ItemChange
from tonari._core.steps import Steps, run
from tonari._core.values import Floats
from tonari._wire.rpc import Rpc
from tonari._wire.rpcs.items import WRITES, Written
from tonari._wire.rpcs.lookups import GET_INFO
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed, TextVectors
from tonari._wire.rpcs.users import RECORD_EVENTS, UserEvents
from tonari.errors import DamagedIndexError, TonariError, UnavailableError
from tonari.result import Result
from tonari_index.changes.backend import LiveBackend, write_to_latest
from tonari_index.changes.log.fit import LostLogError
from tonari_index.changes.log.records import END
from tonari_index.changes.text_writes import TextWrite, has_text
from tonari_index.opening import View, live_parts
from tonari_index.search.backend import SnapshotBackend
from tonari_index.search.users import user_key
from tonari_index.sets.cache import reading_at_most
from tonari_index.sets.store import AT_ONCE, LongReadError
from tonari_index.text.queries import without_text
from tonari_server.admission import lanes
from tonari_server.admission.limits import parse
from tonari_server.backends.catalog import Catalog, OpenVersion, ServedIndex
from tonari_server.backends.scans import SharedScans, answer_unless_long_read
from tonari_server.backends.texts import TextLanes
from tonari_server.observe.logs import log_damage
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recall_gauge import RecallGauge
from tonari_server.settings import Limits


class _Admitted(NamedTuple):
    """A call that is within the limits, and where it is to run."""

    served: ServedIndex
    backend: View
    call: Any
    cost: Cost
    dimensions: int
    lane: str
    has_turn: bool
    """Whether it was read in that lane. Waiting again would only let a later call go first."""


class LocalAnswerer:
    """An `Answerer` over a catalog."""

    def __init__(
        self, limits: Limits, catalog: Catalog, metrics: Metrics, gauge: RecallGauge
    ) -> None:
        self._catalog, self._metrics, self._gauge = catalog, metrics, gauge
        self._lanes, self._scans, self._texts = lanes.Lanes(limits), SharedScans(), TextLanes()

    def __call__(self, rpc: Rpc[Any, Any], data: bytes) -> bytes | Steps[bytes]:
        admitted = None
        if rpc is RECORD_EVENTS and len(data) <= lanes.MAX_BYTES_ON_LOOP:
            return self._record(data)
        if len(data) <= lanes.MAX_BYTES_ON_LOOP and not rpc.batched:
            # Most calls are quick, and for them the steps in a lane would be a tenth of the cost.
            outcome = lanes.advance(self._admit(rpc, data))
            admitted = None if isinstance(outcome, str) else outcome
        if admitted and (reply := self._at_once(rpc, admitted)) is not None:
            return self._encode(rpc, admitted, admitted.call, reply)
        return self._lanes.run(self._work(rpc, data, admitted), len(data))

    def _record(self, data: bytes) -> Steps[bytes]:
        """Events need only the store, and wait for its next commit instead of for a lane."""
        served = self._catalog.find((message := parse(RECORD_EVENTS, data)).index)
        limiter = served.current.limiter
        limiter.admit_unread(RECORD_EVENTS, message, data)
        events, _ = limiter.admit(RECORD_EVENTS, RECORD_EVENTS.read_call(message))
        user = user_key(events.user, served.current.backend.manifest.histories > 0)
        yield served.recorder.add(UserEvents(user, events.keys))
        return b""

    def _at_once(self, rpc: Rpc[Any, Any], admitted: _Admitted) -> Any:
        """Gives the reply, or `None` if the call has to wait for a lane."""
        _, backend, call, cost, dimensions, lane, _ = admitted
        if cost.texts and backend.manifest.embedding:
            return None
        timed, has_room = self._lanes.run_timed, self._lanes.loop_has_room
        if has_room and lane == lanes.QUICK:
            return timed(run, backend.answer(rpc, call))
        if has_room and lane == lanes.SHORT_WITH_SETS and lanes.is_quick(cost, dimensions):
            with suppress(LongReadError):
                return timed(reading_at_most, AT_ONCE, run, backend.answer(rpc, call))
        return None

    def _work(self, rpc: Rpc[Any, Any], data: bytes, admitted: _Admitted | None) -> lanes.Work:
        """Gives each step of a call a turn in its lane."""
        admitted = admitted or (yield from self._admit(rpc, data))
        if len(data) > lanes.MAX_BYTES_IN_SHORT and not admitted.has_turn and not rpc.writes:
            # Too large to wait as it is, so it is read again once its turn has come.
            lane, admitted = admitted.lane, None
            yield lane
            admitted = yield from self._admit(rpc, data, lane)
        served, backend, call, cost, dimensions, lane, has_turn = admitted
        # One shard cannot read the others' items. Its log refuses what a router has not embedded.
        if rpc.logged and has_text(call, backend.manifest.text_columns) and not _is_shard(backend):
            return rpc.encode((yield from self._write_text(served, call, lane)))
        if cost.texts and backend.manifest.embedding:
            if rpc is EMBED_TEXTS:
                vectors = yield from self._texts.embed(backend, call)
                return rpc.encode(TextVectors(vectors, backend.version))
            embed = partial(self._texts.embed, backend)
            call, has_turn = (yield from without_text(call, backend.text_means, embed)), False
        replies: list[bytes] = []
        reply: Any
        for step in rpc.steps(call, cost, lanes.MAX_IN_STEP / dimensions):
            try:
                if self._scans.takes(rpc, backend, step, lane, len(data)):
                    reply = yield from self._scans.search(backend, step, lane)
                else:
                    if replies or not has_turn:
                        yield lane
                    if rpc.logged:
                        reply = _write(served, rpc, step, follows=not step.version)
                    else:
                        reply = answer_unless_long_read(backend, rpc, step)
            except LongReadError:
                yield _lane_of(served, lanes.LOADS)
                reply = run(backend.answer(rpc, step))
            replies.append(self._encode(rpc, admitted, step, reply))
        return b"".join(replies)

    def _write_text(
        self, served: ServedIndex, change: ItemChange, lane: str
    ) -> Generator[str, None, Written]:
        """Other writes go ahead while this one is being embedded."""

        def latest() -> Steps[View]:
            yield lane
            with _as_outage():
                return served.current.backend.view(least=END)

        def embed(view: View, texts: TextsToEmbed) -> Steps[Floats]:
            served.current.limiter.admit(EMBED_TEXTS, texts)
            return self._texts.embed(view, texts)

        def write(embedded: ItemChange) -> Steps[Written]:
            yield lane
            return _write(served, WRITES[embedded.action], embedded, follows=not change.version)

        return TextWrite(change, embed).make(latest, write)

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
        if not (opened := served.if_open(version := rpc.version(call))):
            yield _lane_of(served, lanes.LONG)
            opened = _catch_up(rpc, served, version)
        call, cost = opened.limiter.admit(rpc, call)
        dimensions = opened.limiter.size.dimensions
        if on_disk := opened.placement.on_disk and _may_read_files(rpc, opened):
            kind = lanes.WRITES if rpc.writes else lanes.lane_on_disk(size, cost, limiter.size)
            lane = lanes.own_lane(kind, served.name)
        else:
            lane = lanes.WRITES if rpc.writes else lanes.lane_for(size, cost, dimensions)
        if opened.backend.manifest.live:
            least = message.min_position
            at = message.at_position if message.HasField("at_position") else None
            opened = opened if at is None else served.reaching(opened, at)
            followers = (it.follower for it in live_parts(opened.backend))
            if any(it.needs_remote_read(max(at or 0, least)) for it in followers):
                yield (read_in := _lane_of(served, lanes.SHORT_WITH_SETS))
            elif on_disk and lane != read_in and size <= lanes.MAX_BYTES_IN_SHORT:
                # To apply a change may be to read a stored row.
                yield (read_in := lane)
            # All of a call's steps see one snapshot.
            try:
                backend = opened.backend.view(at, least)
            except LostLogError:
                yield (read_in := _lane_of(served, lanes.LOADS))
                with _as_outage():
                    backend = (opened := served.regain(version)).backend.view(at, least)
            if least and any(it.follower.may_lack(least) for it in live_parts(opened.backend)):
                raise UnavailableError(
                    f"This worker lacks a write that the caller has made to {served.name}, and its "
                    f"store is out of reach or has only just come back. Try again."
                )
        else:
            backend = opened.backend.view()
        return _Admitted(served, backend, call, cost, dimensions, lane, lane == read_in)

    def _encode(self, rpc: Rpc[Any, Any], admitted: _Admitted, call: Any, reply: Any) -> bytes:
        """Gives a step's reply as bytes, once the metrics and the gauge have seen its pages."""
        for answer in reply if rpc.batched else ():
            if isinstance(answer, DamagedIndexError):
                log_damage(str(answer))
        if self._gauge.is_listening:
            served, backend = admitted.served, admitted.backend
            for request, answer in rpc.pages(call, reply):
                self._metrics.answered(served.name, answer)
                is_current = backend.version == served.current.backend.version
                if is_current and isinstance(request, CheckedQuery) and isinstance(answer, Result):
                    self._gauge.offer(backend, request, answer)
        return rpc.encode(reply)


def _may_read_files(rpc: Rpc[Any, Any], opened: OpenVersion) -> bool:
    """A description is a router's health check, and a shard's reads none of its files."""
    is_shard = opened.backend.manifest.shards and isinstance(opened.backend, LiveBackend)
    return rpc is not GET_INFO or bool(opened.backend.manifest.live and not is_shard)


def _is_shard(backend: View) -> bool:
    return bool(backend.manifest.shards) and isinstance(backend, SnapshotBackend)


def _lane_of(served: ServedIndex, kind: str) -> str:
    return lanes.own_lane(kind, served.name) if served.current.placement.on_disk else kind


def _write(served: ServedIndex, rpc: Rpc[Any, Written], call: ItemChange, follows: bool) -> Written:
    with _as_outage():
        served.compactor.make_room(lambda: live_parts(served.current.backend), served.refresh, call)
        written = write_to_latest(
            lambda: run(served.current.backend.answer(rpc, call)), served.refresh, follows
        )
    # The writer makes the next snapshot, so that no query waits for that.
    with suppress(TonariError):
        served.current.backend.view()
    return written


@contextmanager
def _as_outage() -> Iterator[None]:
    """Sends the caller of a worker that has lost its place in the log to another."""
    try:
        yield
    except LostLogError as error:
        raise UnavailableError(str(error)) from None


def _catch_up(rpc: Rpc[Any, Any], served: ServedIndex, version: str) -> OpenVersion:
    try:
        return served.catch_up_with(version)
    except TonariError:
        if not rpc.batched:
            raise
        # Each query that names the missing version then fails alone.
        return served.current
