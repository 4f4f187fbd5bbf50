"""A query after its checks: the one form that the index, the wire and the router work with."""

import time
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from tonari._core.boosts import Boost, as_boosts, as_now
from tonari._core.cost import WORK_PER_ATTRIBUTE, WORK_PER_KEY, WORK_PER_RESULT, Cost, IndexSize
from tonari._core.values import (
    MAX_ROWS,
    Pins,
    Term,
    as_count,
    as_flag,
    as_keys,
    as_name,
    as_names,
    as_number,
    as_pins,
    as_term,
    as_terms,
    as_words,
)
from tonari._core.where import Where, as_conditions, conditions_in, splits_text
from tonari.errors import InvalidQueryError, quote
from tonari.query import Query


class _Reserved(str):
    """A value that only Tonari's own code can pass."""


COSMUL = _Reserved("cosmul")
STRATEGIES = ("mean", "best", COSMUL)
LISTED_METRICS = {"cosine": ("cosine",), "dot": ("dot", "cosine"), "euclidean": ("euclidean",)}
"""For an index of each metric, these are the ones that its lists serve. It scans for any other.
The manifest has the stop rule of the last."""
METRIC_NAMES = '"cosine", "dot" or "euclidean"'

# The nth pick of a varied page is made among the best max(50, 5n), whatever the page's size,
# so that pages taken by `offset` continue one order.
SMALLEST_POOL, POOL_PER_PICK = 50, 5
MAX_VARIED = 1_000
# A varied page favours the very rows that a search finds last, and one miss changes later picks.
STRICTNESS_PER_DIVERSITY = 2
# A grouped page lies about this many times as deep as a plain one.
GROUPED_DEPTH = 4
# A pass over one attribute costs this share of a scan.
ATTRIBUTE_SHARE = 1 / 20
# So many under $and, $or and $not are taken to be cached, as the others are.
USUAL_CONDITIONS = 8
# Finding the rows of this many favoured values costs at most about as much as a search.
VALUES_PER_SEARCH = 16
# Keywords of this length cost at most about as much as a search.
CHARACTERS_PER_SEARCH = 50
# With "best" a weight multiplies or divides a score, which must still fit float32.
MIN_WEIGHT, MAX_WEIGHT = 1e-30, 1e30


class CheckedQuery(NamedTuple):
    """A `Query`, checked. A tuple, as a frozen dataclass takes six times as long to make."""

    positive: list[Term]
    negative: list[Term]
    topn: int
    exclude: Sequence[str] = ()
    allow: Sequence[str] | None = None
    exact: bool = False
    ignore_unknown: bool = False
    restrict_vocab: int = 0
    min_score: float | None = None
    where: Where = ()
    with_attributes: tuple[str, ...] | bool = ()
    exclude_sets: tuple[str, ...] = ()
    allow_sets: tuple[str, ...] = ()
    strategy: str = "mean"
    group_by: str = ""
    group_size: int = 1
    diversity: float = 0.0
    offset: int = 0
    version: str = ""
    allow_partial: bool = False
    strictness: float = 1.0
    """The search may miss only 1 / this of its usual share. Set by Tonari, never by a user."""
    metric: str = ""
    """This is empty for the index's own."""
    user: tuple[str, float] | None = None
    boost: tuple[Boost, ...] = ()
    explain: bool = False
    optional_exclude_sets: tuple[str, ...] = ()
    explained_by: Sequence[Term] = ()
    """A router gives the vectors of the positive keys, and each reason is then a place in these."""
    keep_inputs: bool = False
    """The positive keys may be returned. Set by Tonari, never by a user."""
    pin: Pins = ()
    now: float | None = None
    """This is in seconds since 1970. A query that has a boost for recency has it too."""
    text: str = ""
    keywords: str | None = None
    keyword_weight: float = 1.0
    search: str | None = None
    """The index makes `text` and `keywords` of this, whichever it has the means for."""
    key_first: bool = False
    """The item whose key is the keywords is yet to be pinned. This never leaves a process."""
    word_counts: tuple[int, ...] = ()
    """A router gives the sum of its shards' `CountWords`, so that they all score alike."""

    @property
    def has_vector(self) -> bool:
        return bool(self.positive or self.negative or self.user or self.text)

    @property
    def has_text(self) -> bool:
        """Says whether it has yet to become plain vectors and keywords."""
        return bool(self.text) or self.search is not None

    @property
    def has_words(self) -> bool:
        return self.keywords is not None or self.search is not None

    @property
    def has_names(self) -> bool:
        """Says whether it names attributes, sets or row numbers, which an index must resolve."""
        return bool(
            self.where
            or self.boost
            or self.with_attributes
            or self.exclude_sets
            or self.allow_sets
            or self.optional_exclude_sets
            or self.group_by
            or self.restrict_vocab
            or self.keywords is not None
        )

    @property
    def is_unranked(self) -> bool:
        """Says whether every score is 0, so that the page is the first eligible rows."""
        return not (self.has_vector or self.boost or self.has_words)

    @property
    def overall_strictness(self) -> float:
        """A miss among the rows passed over displaces a result, and so may any miss in a pool."""
        varied = 1 + STRICTNESS_PER_DIVERSITY * self.diversity
        return self.strictness * varied * (self.offset + self.topn) / (self.topn or 1) or 1.0

    @property
    def depth(self) -> int:
        """The page is chosen from this many of the best rows, as native/collector.c has it."""
        end = self.offset + self.topn if self.topn else 0
        pool = max(SMALLEST_POOL, POOL_PER_PICK * end) if self.diversity and end else end
        return min(pool, MAX_ROWS)

    @property
    def key_count(self) -> int:
        filtered = len(self.exclude) + len(self.allow or ()) + len(self.pin)
        return len(self.positive) + len(self.negative) + filtered

    @property
    def _has_user(self) -> bool:
        """Only the store knows whether a user has been forgotten."""
        return bool(self.user and self.user[0])

    def cost(self, size: IndexSize) -> Cost:
        texts = int(self.has_text)
        inputs = len(self.positive) + len(self.negative) + (self.user is not None) + texts
        reasons = len(self.explained_by) or inputs
        keys = self.key_count + (self.user is not None) + texts
        fetched = results = min(self.topn + self.offset, size.rows)
        search = size.rows if self.exact else size.usual_search
        if self.boost or self.metric:
            if self._may_scan(size):
                search = size.rows
            favoured = sum(len(it.values or ()) for it in self.boost)
            search += (len(self.boost) + favoured / VALUES_PER_SEARCH) * size.usual_search
        if self.has_words:
            words = len(self.keywords or self.search or "") / CHARACTERS_PER_SEARCH
            is_scan = self.exact or self.keyword_weight < 0
            search += (1 + words) * (size.rows if is_scan else size.usual_search)
        if self.offset or self.diversity or self.strictness > 1:
            search = min(search * self.overall_strictness**0.5, size.rows)
        if self.diversity:
            fetched *= POOL_PER_PICK * (1 + results // WORK_PER_RESULT)
        if self.strategy == "cosmul":
            search = size.rows * inputs
        elif self.strategy == "best":
            # Every input's page is then scored against every input.
            search = max(inputs, 1) * (search + min(size.rows, inputs * fetched))
        if self.explain:
            search += results * (reasons + WORK_PER_RESULT)
        if self.group_by:
            search *= GROUPED_DEPTH
        if self.where:
            values = [len(it.values) for it in conditions_in(self.where)]
            keys += sum(values)
            combined = len(values) - len(self.where) - USUAL_CONDITIONS
            search += max(combined, 0) * size.rows * ATTRIBUTE_SHARE
        sets = len(self.exclude_sets) + len(self.allow_sets) + len(self.optional_exclude_sets)
        work = search + keys * WORK_PER_KEY + (fetched + sets) * WORK_PER_RESULT
        if shown := self.with_attributes:
            names = size.attributes if shown is True else len(shown)
            work += fetched * names * WORK_PER_ATTRIBUTE
        reads_sets = sets > 0 or self._has_user
        splits = bool(self.where) and splits_text(self.where, size.keywords)
        counts = keys - inputs, max(inputs, reasons), results
        return Cost(work, *counts, reads_sets, scans_text=splits, texts=texts)

    def _may_scan(self, size: IndexSize) -> bool:
        """Says whether its score is one that the lists are not always of use for."""
        if self.metric and self.metric not in LISTED_METRICS.get(size.metric, ()):
            return True
        is_cold = not (self.has_vector or self.has_words)
        return bool(self.boost) and (is_cold or self.min_score is not None)


_DEFAULTS = tuple(CheckedQuery._field_defaults.values())
_HALF_LIFE = attrgetter("half_life")
_PLACES = {name: at for at, name in enumerate(CheckedQuery._fields)}


def check(positive: Any, negative: Any, topn: Any, options: Mapping[str, Any]) -> CheckedQuery:
    """Refuses what no index could answer. An option that is `None` keeps its default."""
    if topn is None:
        raise InvalidQueryError("topn=None is not supported. For every score, call distances().")
    positive, negative = as_terms(positive, "positive"), as_terms(negative, "negative")
    return check_terms(positive, negative, topn, options)


def check_terms(
    positive: list[Term],
    negative: list[Term],
    topn: int,
    options: Mapping[str, Any],
    may_be_unranked: bool = False,
) -> CheckedQuery:
    """Does as `check` does, for inputs that have had their checks."""
    # Keywords would take three times as long, which a look-up in the table would feel.
    fields = [positive, negative, as_count(topn, "topn"), *_DEFAULTS]
    for name, value in options.items():
        if name not in _CHECKS:
            raise TypeError(f"Unexpected keyword {name!r}. The options are {', '.join(_CHECKS)}.")
        if value is not None:
            fields[_PLACES[name]] = _CHECKS[name](value, name)
    query = tuple.__new__(CheckedQuery, fields)
    if options or not positive:
        _check_together(query, options, may_be_unranked)
        if query.boost and query.now is None and any(map(_HALF_LIFE, query.boost)):
            # It is settled here, so that every shard, retry and task of a job has the same.
            fields[_PLACES["now"]] = time.time()
            return tuple.__new__(CheckedQuery, fields)
    return query


def _check_together(request: CheckedQuery, given: Mapping[str, Any], may_be_unranked: bool) -> None:
    if request.search is not None and (request.text or request.keywords is not None):
        raise InvalidQueryError("search sets text and keywords. To set them, call most_similar.")
    if not request.has_vector and request.search is None:
        if request.is_unranked and not may_be_unranked:
            raise InvalidQueryError(
                "The query has no input. Pass a key or a vector in positive, a user, text, "
                "keywords or a boost."
            )
        if request.min_score is not None:
            raise needs_similarity()
    if given.get("group_size") is not None and not (request.group_by and request.group_size):
        raise InvalidQueryError("group_size must be 1 or more, and needs group_by.")
    if request.diversity and request.offset + request.topn > MAX_VARIED:
        raise InvalidQueryError(f"With diversity, offset + topn is at most {MAX_VARIED:,}.")
    if request.strategy != "mean":
        check_strategy(request)


def needs_similarity() -> InvalidQueryError:
    return InvalidQueryError("min_score tests the similarity, so it needs an input.")


def check_query(query: object) -> CheckedQuery:
    if not isinstance(query, Query):
        raise InvalidQueryError(f"A batch holds Query objects, not {quote(query)}.")
    fields = dict(vars(query))
    return check(fields.pop("positive"), fields.pop("negative"), fields.pop("topn"), fields)


def check_strategy(request: CheckedQuery) -> None:
    name = 'strategy="best"' if request.strategy == "best" else "cosmul"
    weights = [weight for _, weight in (*request.positive, *filter(None, [request.user]))]
    if not (weights or request.text or request.search) and (
        request.negative or request.strategy == "cosmul"
    ):
        raise InvalidQueryError(f"{name} needs an input in positive.")
    if request.strategy == "best":
        if wrong := [it for it in weights if not MIN_WEIGHT <= it <= MAX_WEIGHT]:
            raise InvalidQueryError(
                f"With {name}, the weights of positives must be above 0 (from {MIN_WEIGHT:g} to "
                f"{MAX_WEIGHT:g}), not {wrong[0]:g}."
            )
    elif any(it != 1 for it in (*weights, *(weight for _, weight in request.negative))):
        raise InvalidQueryError("cosmul gives such weights no meaning. Pass the keys alone.")
    elif request.metric not in ("", "cosine"):
        raise InvalidQueryError(
            f'cosmul is a product of cosines, so it takes no metric="{request.metric}".'
        )


def _as_metric(value: object, field: str) -> str:
    if not isinstance(value, str) or value not in LISTED_METRICS:
        raise InvalidQueryError(f"{field} must be {METRIC_NAMES}, not {quote(value)}.")
    return str(value)


def _as_user(value: object, field: str) -> tuple[str, float]:
    key, weight = as_term(value, field)
    if not isinstance(key, str):
        raise InvalidQueryError("user is a user's key. Pass a vector in positive.")
    return key, weight


def _as_strategy(value: object, field: str) -> str:
    if not isinstance(value, str) or (value not in ("mean", "best") and value is not COSMUL):
        raise InvalidQueryError(f'{field} must be "mean" or "best", not {quote(value)}.')
    return value


def _as_text(value: object, field: str) -> str:
    if not (text := as_words(value, field)).strip():
        raise InvalidQueryError(f"{field} is empty, so there is nothing to embed. Pass None.")
    return text


def _as_diversity(value: object, field: str) -> float:
    if not 0 <= (diversity := as_number(value, field)) <= 1:
        raise InvalidQueryError(f"{field} must be from 0 to 1, not {diversity:g}.")
    return diversity


def _as_wanted_attributes(value: object, field: str) -> tuple[str, ...] | bool:
    return (value or ()) if isinstance(value, bool) else as_names(value, field)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "exclude": as_keys,
    "allow": as_keys,
    "exact": as_flag,
    "ignore_unknown": as_flag,
    "restrict_vocab": as_count,
    "min_score": as_number,
    "where": as_conditions,
    "with_attributes": _as_wanted_attributes,
    "exclude_sets": as_names,
    "allow_sets": as_names,
    "strategy": _as_strategy,
    "group_by": as_name,
    "group_size": as_count,
    "diversity": _as_diversity,
    "offset": as_count,
    "version": as_name,
    "allow_partial": as_flag,
    "metric": _as_metric,
    "user": _as_user,
    "boost": as_boosts,
    "explain": as_flag,
    "optional_exclude_sets": as_names,
    "pin": as_pins,
    "now": as_now,
    "text": _as_text,
    "keywords": as_words,
    "keyword_weight": as_number,
    "search": as_words,
}
