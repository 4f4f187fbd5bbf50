"""Refusing, before any work is done, a call that asks for too much."""

from typing import Any

from tonari._core import calls
from tonari._core.request import Request
from tonari.errors import LimitError
from tonari.v1 import search_pb2 as pb
from tonari_index.search.ranking import POOL_PER_PICK
from tonari_server.settings import Limits

# Work is counted in rows scored exactly. These are what other things cost in that unit.
APPROXIMATE_SHARE = 1 / 50
WORK_PER_KEY = 5
WORK_PER_RESULT = 100
USUAL_RESULTS = 10
# A result takes about 200 bytes until it is sent, so one call's are bounded as one query's are.
RESULTS_PER_CALL_IN_TOPN = 2
# A reply of vectors may be this many times the largest request.
REPLY_GROWTH = 8


class Gauge:
    """Measures calls against the limits, for one version of an index."""

    def __init__(self, limits: Limits, count: int, dimensions: int, flat: bool) -> None:
        self._limits, self._count, self._dimensions = limits, count, dimensions
        self._usual_search = count if flat else count * APPROXIMATE_SHARE

    def unread_query(self, query: pb.Query) -> None:
        """Checks the lengths of its lists, since reading millions of entries takes seconds."""
        self._within(len(query.positive) + len(query.negative), "inputs", "max_inputs")
        self._within(len(query.exclude) + len(query.allow.keys), "keys", "max_keys")

    def query(self, request: Request) -> float:
        """Returns its work."""
        limits, inputs = self._limits, len(request.positive) + len(request.negative)
        results, keys = self.results(request), request.key_count
        if request.where:
            keys += sum(len(condition.values) for condition in request.where)
        if results > limits.max_topn or inputs > limits.max_inputs or keys > limits.max_keys:
            self._within(results, "results", "max_topn")
            self._within(inputs, "inputs", "max_inputs")
            self._within(keys - inputs, "keys", "max_keys")
        search = self._count if request.exact else self._usual_search
        if request.diversity:
            results *= POOL_PER_PICK * (1 + results // WORK_PER_RESULT)
        if request.strategy == "cosmul":
            search = self._count * inputs
        elif request.strategy == "best":
            # Every input's page is then scored against every input.
            search = inputs * (search + min(self._count, inputs * results))
        if request.group_by:
            # At worst a search, and a pass over the attribute, for each group.
            search += self.results(request) / request.group_size * (search + self._count / 20)
        sets = len(request.exclude_sets) + len(request.allow_sets)
        work = search + keys * WORK_PER_KEY + (results + sets) * WORK_PER_RESULT
        if work > limits.max_work:
            self._within(work, "rows of work", "max_work")
        return work

    def results(self, request: Request) -> int:
        return min(request.topn + request.offset, self._count)

    def unread_batch(self, queries: int) -> float:
        """Returns the work of that many ordinary queries."""
        self._within(queries, "queries", "max_batch")
        return queries * (self._usual_search + USUAL_RESULTS * WORK_PER_RESULT)

    def batch(self, requests: list[Request], work: float) -> None:
        self._within(work, "rows of work", "max_work")
        results = sum(map(self.results, requests))
        self._within(results, "results", "max_topn", RESULTS_PER_CALL_IN_TOPN)

    def other(self, call: Any) -> float:
        """Checks any call but a search, and returns its work."""
        keys = vectors = rows = 0
        match call:
            case calls.LookUp():
                keys = len(call.keys)
                vectors = 0 if call.keys_only else keys
            case calls.Average():
                keys, vectors = sum(map(len, call.lists)), len(call.lists)
            case calls.Score():
                keys, rows = (0, self._count) if call.keys is None else (len(call.keys), 0)
            case calls.FindCloser():
                rows = self._count
            case calls.ListKeys():
                keys = min(call.limit, self._count)
            case calls.SetChange():
                keys = len(call.add) + len(call.remove)
        self._within(keys, "keys", "max_keys")
        megabytes = 4 * vectors * self._dimensions / 2**20
        self._within(megabytes, "MB of vectors", "max_message_mb", REPLY_GROWTH)
        work = rows + keys * WORK_PER_KEY + vectors * WORK_PER_RESULT
        self._within(work, "rows of work", "max_work")
        return work

    def _within(self, asked: float, what: str, limit: str, times: int = 1) -> None:
        most = getattr(self._limits, limit) * times
        if asked > most:
            option = f"{times} x " * (times > 1) + "--" + limit.replace("_", "-")
            raise LimitError(
                f"The call asks for {asked:,.0f} {what}, and this server allows {most:,} "
                f"({option}). Ask for less at a time, or raise the limit."
            )
