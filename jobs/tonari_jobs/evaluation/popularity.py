"""The page to beat: what most users had, less this user's own."""

from collections.abc import Iterator, Sequence, Set
from itertools import islice

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.searches import MOST_SIMILAR

KEYS_PER_CALL = 1_000


class Popularity:
    """It may offer only what the query's filters let Tonari offer."""

    def __init__(
        self, backend: Backend, dimensions: int, template: CheckedQuery, ranked: Sequence[str]
    ) -> None:
        self._backend, self._ranked, self._topn = backend, ranked, template.topn
        sets = "exclude_sets", "optional_exclude_sets", "allow_sets"
        filters = "exclude", "restrict_vocab", "where", *sets, "version"
        anywhere = np.ones(dimensions, np.float32)
        self._filter = CheckedQuery([(anywhere, 1.0)], [], KEYS_PER_CALL, exact=True)._replace(
            **{name: getattr(template, name) for name in filters}
        )
        self._eligible: list[str] = []
        self._tested = 0

    def page(self, had: Set[str]) -> list[str]:
        return list(islice((key for key in self._in_order() if key not in had), self._topn))

    def _in_order(self) -> Iterator[str]:
        yield from self._eligible
        while some := self._ranked[self._tested : self._tested + KEYS_PER_CALL]:
            passing = dict(
                run(self._backend.answer(MOST_SIMILAR, self._filter._replace(allow=some)))
            )
            found = [key for key in some if key in passing]
            self._eligible += found
            self._tested += len(some)
            yield from found
