"""A call's work, from its bytes to its reply's, in the steps that the lanes schedule."""

from collections.abc import Awaitable, Generator
from typing import Any

from google.protobuf.message import DecodeError

from tonari._core.calls import Answer
from tonari._core.request import Request
from tonari._wire.rpcs import Rpc
from tonari.errors import InvalidQueryError, TonariError
from tonari.result import Result
from tonari_index.index import Opened
from tonari_server.admission.lanes import LONG, QUICK, SHORT, WRITES, Lanes, Work
from tonari_server.backends.catalog import Catalog, Open, Served
from tonari_server.backends.scans import SharedScans
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.recall_gauge import Audit
from tonari_server.settings import Settings

# A larger request takes over a millisecond just to read.
MOST_BYTES_ON_LOOP = 32 << 10
MOST_BYTES_IN_SHORT = 1 << 20
# In values multiplied: about 0.5 ms of work, 5 ms, and 100 ms (less in a matrix product).
MOST_QUICK, MOST_SHORT, MOST_IN_STEP = 5e6, 5e7, 1e9
QUERIES_PER_STEP = 128
FEWEST_PER_STEP = 8
# With fewer, the time goes to the Python around each key and result, not to multiplying.
FEWEST_DIMENSIONS = 64


def parse(rpc: Rpc, data: bytes) -> Any:
    try:
        return rpc.request.FromString(data)
    except DecodeError:
        raise InvalidQueryError(f"The bytes sent are not a {rpc.name}Request.") from None


class Answers:
    """Answers from the indexes of this process."""

    def __init__(
        self, settings: Settings, catalog: Catalog, metrics: Metrics, audit: Audit, worker: int
    ) -> None:
        self._catalog, self._metrics, self._audit = catalog, metrics, audit
        self._workers, self._worker = settings.workers, worker
        self._lanes, self._scans = Lanes(settings.limits), SharedScans()

    def __call__(self, rpc: Rpc, data: bytes) -> Awaitable[bytes]:
        return self._lanes.run(self._work(rpc, data), len(data))

    def _work(self, rpc: Rpc, data: bytes) -> Work:
        if len(data) > MOST_BYTES_ON_LOOP:
            yield SHORT if len(data) <= MOST_BYTES_IN_SHORT else LONG
        message = parse(rpc, data)
        served = self._catalog.find(message.index)
        if rpc.method == "search_batch":
            return (yield from self._batch(rpc, served, message, len(data)))
        if rpc.method == "search" and len(data) > MOST_BYTES_ON_LOOP:
            served.current.gauge.unread_query(message.query)
        call = rpc.read_call(message)
        version = getattr(call, "version", "")
        searcher, gauge = served.if_open(version) or (yield from _catch_up(served, version))
        if rpc.method == "search":
            lane = _lane(searcher, gauge.query(call), len(data), _names_sets(call))
            if len(data) > MOST_BYTES_IN_SHORT:
                # Once read it takes ten times the memory, so it must not wait for another turn.
                answer = searcher.search(call)
            elif lane != QUICK and self._scans.takes(searcher, call):
                answer = yield from self._scans.search(searcher, call, lane)
            else:
                yield lane
                answer = searcher.search(call)
            self._observe(served, searcher, call, answer)
            return rpc.write_reply(answer).SerializeToString()  # type: ignore[no-any-return]
        lane = _lane(searcher, gauge.other(call), len(data), rpc.method == "list_sets")
        yield WRITES if rpc.writes else lane
        reply = rpc.write_reply(getattr(searcher, rpc.method)(call))
        if rpc.method == "info":
            reply.workers, reply.worker = self._workers, self._worker
        return reply.SerializeToString()  # type: ignore[no-any-return]

    def _batch(self, rpc: Rpc, served: Served, message: Any, size: int) -> Work:
        # Reading a batch is work too, which must neither hold up the loop nor precede a refusal.
        searcher, gauge = served.current
        yield (read_in := _lane(searcher, gauge.unread_batch(len(message.queries)), size))
        queries: list[Request | TonariError] = rpc.read_call(message)
        version = next((it.version for it in queries if isinstance(it, Request) and it.version), "")
        try:
            opened = served.if_open(version) or (yield from _catch_up(served, version))
        except TonariError:
            # Each query that names the missing version then fails alone.
            opened = served.current
        searcher, gauge = opened
        works = [0.0] * len(queries)
        for at, query in enumerate(queries):
            try:
                works[at] = gauge.query(query) if isinstance(query, Request) else 0
            except TonariError as error:
                queries[at] = error
        requests = [it for it in queries if isinstance(it, Request)]
        gauge.batch(requests, sum(works))
        lane, replies = _lane(searcher, sum(works), size, any(map(_names_sets, requests))), []
        for start, end in _steps(works, MOST_IN_STEP / searcher.manifest.dimensions):
            # A turn spent only on reading would let a call in, to wait all over again.
            if start or lane != read_in:
                yield lane
            requests = [it for it in queries[start:end] if isinstance(it, Request)]
            found = searcher.search_batch(requests)
            for request, answer in zip(requests, found, strict=True):
                self._observe(served, searcher, request, answer)
            left = iter(found)
            answers = [next(left) if isinstance(it, Request) else it for it in queries[start:end]]
            # Messages that follow one another are read as one, with their lists joined.
            replies.append(rpc.write_reply(answers).SerializeToString())
        return b"".join(replies)

    def _observe(self, served: Served, searcher: Opened, request: Request, answer: Answer) -> None:
        if self._metrics.enabled:
            self._metrics.answered(served.name, answer)
            if isinstance(answer, Result) and searcher is served.current.searcher:
                self._audit.offer(searcher, request, answer)


def _catch_up(served: Served, version: str) -> Generator[str, None, Open]:
    yield LONG
    return served.catch_up_with(version)


def _names_sets(request: Request) -> bool:
    return bool(request.exclude_sets or request.allow_sets)


def _lane(searcher: Opened, rows: float, size: int, reads_sets: bool = False) -> str:
    values = rows * max(searcher.manifest.dimensions, FEWEST_DIMENSIONS)
    # The store of sets can be locked or slow, and the loop must never wait for it.
    if values <= MOST_QUICK and size <= MOST_BYTES_ON_LOOP and not reads_sets:
        return QUICK
    return SHORT if values <= MOST_SHORT else LONG


def _steps(works: list[float], most: float) -> Generator[tuple[int, int], None, None]:
    start, total = 0, 0.0
    for end, work in enumerate(works, 1):
        total += work
        enough = total >= most and end - start >= FEWEST_PER_STEP
        if enough or end - start == QUERIES_PER_STEP or end == len(works):
            yield start, end
            start, total = end, 0.0
