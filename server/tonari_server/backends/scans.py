"""Exact queries that wait together are answered together, by one pass over the vectors."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpc import Answer, C, R, Rpc
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.opening import View
from tonari_index.sets.cache import reading_at_most
from tonari_index.sets.store import LongReadError
from tonari_server.admission.lanes import MAX_BYTES_IN_SHORT, QUICK

# About four scans' time for the first caller. More would add little speed.
MAX_TOGETHER = 16
LONGEST_SHARED_PAGE = 10_000
# About 20 ms of reading.
MAX_KEYS_LOADED = 20_000


def answer_unless_long_read(backend: View, rpc: Rpc[C, R], call: C) -> R:
    """Raises `LongReadError` rather than keep the lane waiting while large sets are read."""
    return reading_at_most(MAX_KEYS_LOADED, run, backend.answer(rpc, call))


@dataclass(eq=False)
class _Waiting:
    """A query in a lane's queue, which one ahead of it may answer."""

    backend: View
    request: CheckedQuery
    lane: str
    answer: Answer | None = None


class SharedScans:
    """Nothing waits for company: a query takes along only those already queued behind it."""

    def __init__(self) -> None:
        self._waiting: list[_Waiting] = []

    @staticmethod
    def takes(rpc: Rpc[Any, Any], backend: View, call: Any, lane: str, size: int) -> bool:
        """Says whether the call is one query that has to wait, and takes only one pass."""
        if lane == QUICK or rpc is not MOST_SIMILAR or size > MAX_BYTES_IN_SHORT:
            return False
        # Its reply would be made on the account of another caller, who may have asked for little.
        if call.with_attributes or call.offset + call.topn > LONGEST_SHARED_PAGE:
            return False
        scans = call.exact or not backend.manifest.recall
        return scans and call.strategy == "mean" and not (call.group_by or call.diversity)

    def search(
        self, backend: View, request: CheckedQuery, lane: str
    ) -> Generator[str, None, Result]:
        self._waiting.append(own := _Waiting(backend, request, lane))
        try:
            yield lane
            if own.answer is None:
                self._answer_with(own)
        finally:
            self._waiting.remove(own)
        if isinstance(own.answer, TonariError):
            raise own.answer
        assert own.answer is not None
        return own.answer

    def _answer_with(self, own: _Waiting) -> None:
        others = [
            it
            for it in self._waiting.copy()
            if it.backend is own.backend and it.lane == own.lane and it.answer is None
        ]
        group = [own, *(it for it in others[:MAX_TOGETHER] if it is not own)]
        ask = partial(answer_unless_long_read, own.backend, BATCH_MOST_SIMILAR)
        try:
            answers = ask([it.request for it in group])
        except LongReadError:
            # The large set may be another query's, which this one need not wait for.
            group, answers = [own], ask([own.request])
        for waiting, answer in zip(group, answers, strict=True):
            waiting.answer = answer
