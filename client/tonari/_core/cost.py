"""What a call asks of a server, in the terms that its limits and its lanes go by."""

from collections.abc import Sequence
from typing import NamedTuple

# Work is counted in rows scored exactly. These are what other things cost in that unit.
APPROXIMATE_SHARE = 1 / 50
WORK_PER_KEY = 5
WORK_PER_RESULT = 100
WORK_PER_ATTRIBUTE = 20
# Reading one key or value of a row takes as long as scoring this many of its dimensions.
DIMENSIONS_PER_READ = 25


class IndexSize(NamedTuple):
    """What a call's cost depends on, besides the call."""

    rows: int
    dimensions: int
    flat: bool
    attributes: int = 0
    metric: str = "cosine"
    keywords: Sequence[str] = ()

    @property
    def usual_search(self) -> float:
        """The work of one search that is not asked to be exact."""
        return self.rows if self.flat else self.rows * APPROXIMATE_SHARE


class Cost(NamedTuple):
    """How much of each limited thing a call takes."""

    work: float = 0
    keys: int = 0
    """How many keys it filters by, looks up or stores."""
    inputs: int = 0
    results: int = 0
    """How many results one page has."""
    reads_sets: bool = False
    """The store of key sets can be locked or slow, however little is asked of it."""
    vectors: int = 0
    """How many vectors the reply holds."""
    queries: int = 0
    parts: Sequence["Cost"] = ()
    """The cost of each query, in a batch."""
    scans_text: bool = False
    """The first scan of an index's text has to fold it, which can take seconds."""
    texts: int = 0
    """How many texts it may have to embed."""


FREE = Cost()


def pass_over(size: IndexSize) -> int:
    """Gives the work of reading one thing of every row, such as its key."""
    return size.rows * DIMENSIONS_PER_READ // max(size.dimensions, DIMENSIONS_PER_READ)


def lookup_cost(*, keys: int = 0, vectors: int = 0, scanned: int = 0, users: bool = False) -> Cost:
    """Gives the cost of finding `keys`, returning `vectors` and scoring `scanned` rows.

    For `users`, it must also ask the store which of them are forgotten.
    """
    work = scanned + keys * WORK_PER_KEY + vectors * WORK_PER_RESULT
    return Cost(work, keys, reads_sets=users, vectors=vectors)
