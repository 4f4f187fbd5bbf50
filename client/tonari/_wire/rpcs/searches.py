"""The RPCs that find pages."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TypeAlias

from tonari._core.checked_query import CheckedQuery
from tonari._core.cost import FREE, WORK_PER_KEY, WORK_PER_RESULT, Cost, IndexSize
from tonari._wire import queries, status
from tonari._wire.rpc import Answer, Rpc
from tonari.errors import TonariError
from tonari.result import Result
from tonari.v1 import search_pb2 as pb

Batch: TypeAlias = Sequence[CheckedQuery | TonariError]
"""A query that has already failed keeps its place, and its error is its answer."""

USUAL_RESULTS = 10
# A step of a batch is long enough for its scans to share a matrix product, and still soon over.
MIN_PER_STEP, MAX_PER_STEP = 8, 128


class DistinctBatch(list[CheckedQuery | TonariError]):
    """A `Batch` in which each page also excludes the pages before it."""


def excluding(request: CheckedQuery, keys: Sequence[str]) -> CheckedQuery:
    return request._replace(exclude=[*request.exclude, *keys]) if keys else request


class MostSimilar(Rpc[CheckedQuery, Result]):
    """One query."""

    request, response, writes = pb.MostSimilarRequest, pb.MostSimilarResponse, False

    def cost(self, call: CheckedQuery, size: IndexSize) -> Cost:
        return call.cost(size)

    def unread_cost(self, message: pb.MostSimilarRequest, size: IndexSize) -> Cost:
        query = message.query
        inputs = max(len(query.positive) + len(query.negative), len(query.explained_by))
        return Cost(keys=len(query.exclude) + len(query.allow.keys), inputs=inputs)

    def pages(self, call: CheckedQuery, reply: Result) -> Iterable[tuple[CheckedQuery, Result]]:
        return ((call, reply),)

    def write_call(self, call: CheckedQuery, message: pb.MostSimilarRequest) -> None:
        queries.write_request(call, message.query)

    def read_call(self, message: pb.MostSimilarRequest) -> CheckedQuery:
        return queries.read_request(message.query)

    def encode(self, reply: Result) -> bytes:
        return queries.as_first_field(queries.encode_result(reply))

    def read_reply(self, message: pb.MostSimilarResponse) -> Result:
        return queries.read_result(message.result)


class BatchMostSimilar(Rpc[Batch, list[Answer]]):
    """Many queries, answered in order from one version."""

    request, response, writes = pb.BatchMostSimilarRequest, pb.BatchMostSimilarResponse, False
    batched = True

    def cost(self, call: Batch, size: IndexSize) -> Cost:
        parts = [it.cost(size) if isinstance(it, CheckedQuery) else FREE for it in call]
        work, reads_sets = sum(it.work for it in parts), any(it.reads_sets for it in parts)
        if isinstance(call, DistinctBatch):
            work += WORK_PER_KEY * sum(accumulate(it.results for it in parts[:-1]))
        texts, splits = sum(it.texts for it in parts), any(it.scans_text for it in parts)
        whole = Cost(work, reads_sets=reads_sets, scans_text=splits, texts=texts)
        return whole._replace(queries=len(call), parts=parts)

    def unread_cost(self, message: pb.BatchMostSimilarRequest, size: IndexSize) -> Cost:
        count = len(message.queries)
        return Cost(count * (size.usual_search + USUAL_RESULTS * WORK_PER_RESULT), queries=count)

    def steps(self, call: Batch, cost: Cost, max_work: float) -> Iterator[Batch]:
        start, work = 0, 0.0
        for end, part in enumerate(() if isinstance(call, DistinctBatch) else cost.parts[:-1], 1):
            work += part.work
            if end - start >= (MIN_PER_STEP if work >= max_work else MAX_PER_STEP):
                yield call[start:end]
                start, work = end, 0.0
        yield call[start:] if start else call

    def version(self, call: Batch) -> str:
        return next((it.version for it in call if isinstance(it, CheckedQuery) and it.version), "")

    def pages(
        self, call: Batch, reply: list[Answer]
    ) -> Iterable[tuple[CheckedQuery | TonariError, Answer]]:
        shown: list[str] = []
        for query, answer in zip(call, reply, strict=True):
            yield excluding(query, shown) if isinstance(query, CheckedQuery) else query, answer
            if isinstance(call, DistinctBatch) and isinstance(answer, Result):
                shown += (key for key, _ in answer)

    def write_call(self, call: Batch, message: pb.BatchMostSimilarRequest) -> None:
        message.distinct = isinstance(call, DistinctBatch)
        for request in call:
            if isinstance(request, TonariError):
                raise request
            queries.write_request(request, message.queries.add())

    def read_call(self, message: pb.BatchMostSimilarRequest) -> Batch:
        requests: list[CheckedQuery | TonariError] = DistinctBatch() if message.distinct else []
        for query in message.queries:
            try:
                requests.append(queries.read_request(query))
            except TonariError as error:
                requests.append(error)
        return requests

    def encode(self, reply: list[Answer]) -> bytes:
        return b"".join(queries.as_first_field(_encode_answer(it)) for it in reply)

    def read_reply(self, message: pb.BatchMostSimilarResponse) -> list[Answer]:
        return [
            status.read_error(it.error) if it.HasField("error") else queries.read_result(it.result)
            for it in message.answers
        ]


def _encode_answer(answer: Answer) -> bytes:
    if isinstance(answer, Result):
        return MOST_SIMILAR.encode(answer)
    message = pb.Answer()
    status.write_error(answer, message.error)
    return message.SerializeToString()


MOST_SIMILAR, BATCH_MOST_SIMILAR = MostSimilar(), BatchMostSimilar()
