"""An index at one moment, and a checked query's way through it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from tonari._core.callers import caller
from tonari._core.checked_query import CheckedQuery
from tonari._core.values import MAX_ROWS
from tonari._wire.rpc import Answer
from tonari.errors import DamagedIndexError, TonariError, UnknownSetError
from tonari.result import Result
from tonari_index.format import bitmaps
from tonari_index.format.attributes.table import Attributes, read_attributes
from tonari_index.format.files import Files
from tonari_index.format.layout import USERS
from tonari_index.format.manifest import Manifest
from tonari_index.format.users.histories import StoredHistories
from tonari_index.native import kernel
from tonari_index.native.kernel import PLANS, Bitmap, Found, Resolved, Struct
from tonari_index.search import inputs
from tonari_index.search.keyed import KeyedRows, StoredRows, key_structs, read_rows
from tonari_index.search.long_exclusions import MIN_FOR_TABLE, LongExclusions
from tonari_index.search.metrics import COSINE, METRICS, Metric, metric_of
from tonari_index.search.searcher import KernelQuery, Positions, Searcher
from tonari_index.search.segment import Segment, open_segment
from tonari_index.search.terms.values import Source, Values, check_source, read_values
from tonari_index.sets.cache import KeySets
from tonari_index.text.documents import Documents

K = TypeVar("K", bound=KeyedRows, covariant=True)

# These are enough queries for their scans to share a matrix product, and still soon over.
QUERIES_PER_STEP = 64
_NO_NAMES = Resolved()


@dataclass(kw_only=True, eq=False)
class Snapshot(Generic[K]):
    """Segments, with their rows' keys and attributes. Any number of threads may search one."""

    version: str
    metric: str
    engine: str
    items: K
    users: StoredRows | None
    histories: StoredHistories | None
    attributes: Attributes
    segments: Sequence[Segment]
    on_disk: bool = False
    """Whether a call may have to wait for the disk."""
    tail: Struct | None = None
    """This gives a row's place in the last segment, if its vector was written since the files."""
    positions: Positions = field(default_factory=Positions)
    long_exclusions: LongExclusions | None = None
    searcher: Callable[[Metric], Searcher] = field(init=False)

    def __post_init__(self) -> None:
        self._is_flat = not self.segments[0].planners[COSINE].engine
        keys = key_structs(self.items.keys, self.users) | {"tail": self.tail}
        make = functools.partial(
            Searcher,
            self.segments,
            self.items.vectors.count,
            keys,
            positions=self.positions,
            check=functools.partial(check_source, self.attributes),
        )
        self.searcher = functools.cache(make)
        self._usual = self.searcher(METRICS[self.metric])

    def search(self, query: CheckedQuery, sets: KeySets) -> Result:
        if len(query.exclude) > MIN_FOR_TABLE and (page := self._past_long_exclusion(query)):
            return page
        searcher = self._searcher_for(query)
        resolved = self._resolve(query, sets, searcher) if query.has_names else _NO_NAMES
        return self._page(query, resolved, kernel.native.search(searcher.struct, query, resolved))

    def search_without_user(self, query: CheckedQuery, sets: KeySets) -> Result:
        """Answers as if the query's user were unknown."""
        resolved = self._resolve(query, sets, self._searcher_for(query))
        return self._without_unknown(query, resolved, None)

    def _past_long_exclusion(self, query: CheckedQuery) -> Result | None:
        is_bare = query == CheckedQuery(*query[:4], offset=query.offset, user=query.user)
        # A server sends the count at once, and so gains nothing by putting it off.
        if not (self.long_exclusions and is_bare and not caller.get()):
            return None
        if not (spared := self.long_exclusions.find(query)):
            return None
        result = self._page(query, _NO_NAMES, spared[0])
        del result.unknown_filtered
        result._count_unknown = spared[1]
        return result

    def search_all(self, queries: Sequence[CheckedQuery], sets: KeySets) -> list[Answer]:
        """Does as `search` does, but the long scans are shared, and each query fails alone."""
        # An error is kept without its frames, which hold whole pages and bitmaps.
        answers: dict[int, Answer] = {}
        for start in range(0, len(queries), QUERIES_PER_STEP):
            ready: dict[Searcher, dict[int, KernelQuery]] = {}
            for at, query in enumerate(queries[start : start + QUERIES_PER_STEP], start):
                try:
                    resolved = self._resolve(query, sets, searcher := self._searcher_for(query))
                    ready.setdefault(searcher, {})[at] = KernelQuery(query, resolved)
                except TonariError as error:
                    answers[at] = error.with_traceback(None)
            for searcher, own in ready.items():
                found = {}
                # Not every query need meet the damage, so each is then searched alone.
                with suppress(DamagedIndexError):
                    found = dict(zip(own, searcher.find_all(list(own.values())), strict=True))
                for at, it in own.items():
                    try:
                        answers[at] = self._page(*it, found.get(at) or searcher.find(*it))
                    except TonariError as error:
                        answers[at] = error.with_traceback(None)
        return [answers[at] for at in range(len(queries))]

    def _searcher_for(self, query: CheckedQuery) -> Searcher:
        is_usual = not query.metric and query.strategy != "cosmul"
        return self._usual if is_usual else self.searcher(metric_of(query, self.metric))

    def _resolve(self, query: CheckedQuery, sets: KeySets, searcher: Searcher) -> Resolved:
        """Finds what the attributes and sets that the query names stand for here."""
        if query.with_attributes:
            self.attributes.names(query.with_attributes)
        required = [self.attributes.passing(query.where)] if query.where else []
        for name in query.allow_sets:
            if isinstance(members := sets.members(name), list):
                rows, _ = self.items.keys.find(members)
                members = bitmaps.of_rows(rows, self.items.vectors.count)
            required.append(members)
        forbidden: list[Bitmap] = []
        unwanted: list[str] = []
        for name in (*query.exclude_sets, *query.optional_exclude_sets):
            try:
                members = sets.members(name)
            except UnknownSetError:
                if name in query.exclude_sets:
                    raise
            else:
                unwanted.extend(members) if isinstance(members, list) else forbidden.append(members)
        limit = self.items.rows_before(query.restrict_vocab) if query.restrict_vocab else MAX_ROWS
        groups = self.attributes.groups(query.group_by) if query.group_by else None
        words = None
        if query.keywords is not None:
            words = self._documents().asked(query.keywords, self._row_of, query.word_counts)
        terms = searcher.terms(query.boost) if query.boost else ()
        return Resolved(required, forbidden, unwanted, limit, terms, groups, words)

    def count_words(self, text: str) -> list[int]:
        return self._documents().counts(text)

    def keys_typed(self, text: str) -> list[str]:
        """Gives the keys that are the whole text, in any case."""
        rows = self._documents().rows_keyed(text, self._row_of, self.items.vectors.count)
        return self.items.keys.keys_of(rows)

    def _documents(self) -> Documents:
        if not self.attributes.wording.names:
            raise inputs.no_keywords()
        return self.attributes.documents()

    def _row_of(self, key: str) -> int:
        """Finds the item that has just this key, and not one that has it as an alias."""
        rows, unknown = self.items.keys.find([key])
        return -1 if unknown or self.items.keys.keys_of(rows) != [key] else int(rows[0])

    def _page(self, query: CheckedQuery, resolved: Resolved, found: Found) -> Result:
        if found[0]:
            return self._after_fault(query, resolved, found)
        _, pairs, rows, plan, unknown_filtered, similarities, reasons = found
        result = Result(pairs, PLANS[plan], self.version, (), unknown_filtered)
        if self._is_flat:
            # Its table was filled by exact scans.
            result.exact = True
        if similarities:
            result._similarities = dict(zip(pairs, memoryview(similarities).cast("f"), strict=True))
        if query.explain and pairs:
            result._reasons = _reasons(query, pairs, reasons)
        if self.items.source_rows is not None:
            result._source_rows = self.items.numbers(np.frombuffer(rows, np.int32)).tobytes()
        if query.with_attributes and (shown := self.attributes.names(query.with_attributes)):
            result.attributes = self.attributes.of_rows(shown, np.frombuffer(rows, np.int32))
        return result

    def _after_fault(self, query: CheckedQuery, resolved: Resolved, found: Found) -> Result:
        """Raises the query's error, or else asks again without the inputs that it may skip."""
        if found[0] != kernel.native.BAD_INPUT:
            raise inputs.error_for(found)
        if query.user and not self.users:
            raise inputs.no_users(self.histories is not None)
        user = self.users and query.user and self.users.stored([query.user[0]]).get(query.user[0])
        return self._without_unknown(query, resolved, user or None)

    def _without_unknown(
        self, query: CheckedQuery, resolved: Resolved, user: inputs.Stored | None
    ) -> Result:
        known = self.items.stored(inputs.input_keys(query))
        metric, dimensions = metric_of(query, self.metric), self.items.vectors.dimensions
        # A negative input that was dropped with the positives is still never returned.
        resolved = resolved._replace(unwanted=[*resolved.unwanted, *inputs.unwanted_inputs(query)])
        query, unknown = inputs.without_unknown(query, known, user, metric, dimensions)
        found = self._searcher_for(query).find(query, resolved)
        if found[0]:
            raise inputs.error_for(found)
        result = self._page(query, resolved, found)
        result.unknown = unknown
        return result


def _reasons(
    query: CheckedQuery, pairs: list[tuple[str, float]], places: bytes | None
) -> dict[tuple[str, float], str | None]:
    """Names each result's reason: its key as the query spelt it or, for a router, its place."""
    if places is None:
        return dict.fromkeys(pairs)
    names = range(len(query.explained_by)) or [key for key, _ in query.positive]
    return {it: str(names[at]) for it, at in zip(pairs, memoryview(places).cast("i"), strict=True)}


AnySnapshot: TypeAlias = Snapshot[KeyedRows]
StoredSnapshot: TypeAlias = Snapshot[StoredRows]
"""This is a version as its files hold it."""


def open_snapshot(version: str, manifest: Manifest, files: Files, engine: str) -> StoredSnapshot:
    items, users = read_rows(files), read_rows(files, USERS) if manifest.users else None
    attributes = read_attributes(files, manifest, items.vectors.count)

    def values(source: Source) -> Values:
        return read_values(attributes, np.arange(items.vectors.count, dtype=np.int32), source)

    segment = open_segment(manifest, files, items.vectors, values, engine)
    running = segment.planners[COSINE].engine
    own, is_plain = METRICS[manifest.metric], not (items.keys.has_aliases or manifest.shards)
    return Snapshot(
        version=version,
        metric=manifest.metric,
        engine=running.name if running else engine,
        items=items,
        users=users,
        histories=StoredHistories(files) if manifest.histories else None,
        attributes=attributes,
        segments=[segment],
        on_disk=bool(files.on_disk),
        long_exclusions=LongExclusions(segment, own, items.keys, users) if is_plain else None,
    )
