"""Exact queries that wait together are answered together, by one pass over the vectors."""

from collections.abc import Generator
from dataclasses import dataclass

from tonari._core.calls import Answer
from tonari._core.request import Request
from tonari.errors import TonariError
from tonari.result import Result
from tonari_index.index import Opened

# About four scans' time for the first caller. More would add little speed.
MOST_TOGETHER = 16


@dataclass(eq=False)
class _Waiting:
    searcher: Opened
    request: Request
    lane: str
    answer: Answer | None = None


class SharedScans:
    """Nothing waits for company: a query takes along only those already queued behind it."""

    def __init__(self) -> None:
        self._waiting: list[_Waiting] = []

    @staticmethod
    def takes(searcher: Opened, request: Request) -> bool:
        """Scans of one pass each, so that none holds the others up for long."""
        scans = request.exact or not searcher.manifest.recall
        return scans and request.strategy == "mean" and not (request.group_by or request.diversity)

    def search(self, searcher: Opened, request: Request, lane: str) -> Generator[str, None, Result]:
        self._waiting.append(own := _Waiting(searcher, request, lane))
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
            if it.searcher is own.searcher and it.lane == own.lane and it.answer is None
        ]
        group = [own, *(it for it in others[:MOST_TOGETHER] if it is not own)]
        answers = own.searcher.search_batch([it.request for it in group])
        for waiting, answer in zip(group, answers, strict=True):
            waiting.answer = answer
