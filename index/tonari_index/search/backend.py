"""Each RPC, answered from one snapshot in this process."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, Self, TypeAlias

import numpy as np

from tonari._core.callers import count_attributes, stop_if_gone
from tonari._core.checked_query import CheckedQuery
from tonari._core.items import ItemChange, Values
from tonari._core.steps import Steps, run
from tonari._core.values import Floats, Term
from tonari._wire.cursors import read_cursor, write_cursor
from tonari._wire.rpc import Answer, Backend, C, R, Rpc
from tonari._wire.rpcs import browsing, filters, items, lookups, users, words
from tonari._wire.rpcs.searches import (
    BATCH_MOST_SIMILAR,
    MOST_SIMILAR,
    Batch,
    DistinctBatch,
    excluding,
)
from tonari._wire.rpcs.sets import GET_SET, LIST_SETS, UPDATE_SET, SetChange, SetListing
from tonari._wire.rpcs.texts import EMBED_TEXTS, TextsToEmbed, TextVectors
from tonari.errors import InvalidQueryError, TonariError, quote, unknown_keys, unknown_version
from tonari.result import IndexInfo, Result
from tonari_index.format.attributes.columns import is_labelled
from tonari_index.format.attributes.conditions import type_of
from tonari_index.format.entities import stored_spelling
from tonari_index.format.manifest import Manifest, listed_types
from tonari_index.native.kernel import Rows
from tonari_index.search import inputs
from tonari_index.search.by_filter.facets import facets
from tonari_index.search.by_filter.rows import first_rows, passing
from tonari_index.search.by_filter.typed import find_items
from tonari_index.search.recommending import Model, PersonalQuery
from tonari_index.search.snapshot import AnySnapshot
from tonari_index.search.users import Users
from tonari_index.sets.cache import KeySets
from tonari_index.sets.store import SetStore
from tonari_index.text.embedding import Embedder
from tonari_index.text.queries import (
    Call,
    TextMeans,
    embed_by,
    likeliest_key,
    no_model,
    with_key_first,
    with_search_stated,
    without_text,
)

_Handler: TypeAlias = Callable[["SnapshotBackend", C], R]

ROWS_PER_SUM = 4_096

_HANDLERS: dict[Rpc[Any, Any], _Handler[Any, Any]] = {}


def answers(rpc: Rpc[C, R]) -> Callable[[_Handler[C, R]], _Handler[C, R]]:
    """Marks the method that answers an RPC, and holds it to that RPC's types."""
    return lambda handler: _HANDLERS.setdefault(rpc, handler)


class SnapshotBackend:
    """A `Backend`: a plain index, or one shard. A shard counts rows as the source does."""

    def __init__(
        self,
        name: str,
        manifest: Manifest,
        snapshot: AnySnapshot,
        store: SetStore,
        sets: KeySets,
        position: int | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        """`manifest` describes the whole index. A snapshot has a `position` in the log."""
        self.name, self.version, self.position = name, snapshot.version, position
        self.manifest, self.snapshot, self.on_disk = manifest, snapshot, snapshot.on_disk
        self._keys, self._vectors = snapshot.items.keys, snapshot.items.vectors
        self._sets, self._set_bitmaps, self.embedder = store, sets, embedder
        self._users = Users(manifest, snapshot.users, snapshot.histories, store)
        self._model = Model(manifest.metric, manifest.recipe, manifest.usual_user)

    @property
    def changes(self) -> int:
        return (self.position or 0) - self.manifest.live.position if self.manifest.live else 0

    @property
    def text_means(self) -> TextMeans:
        own = self.manifest
        return TextMeans(self.version, own.metric, bool(own.embedding), bool(own.keywords))

    def view(self, at: int | None = None, least: int = 0) -> Self:
        """This backend never changes, so it is its own view."""
        return self

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]:
        yield from ()
        if not rpc.batched:
            self._check_version(rpc.version(call))
        reply: R = _HANDLERS[rpc](self, call)
        return reply

    @answers(MOST_SIMILAR)
    def search(self, request: CheckedQuery) -> Result:
        if request.search is not None:
            # With no model, that is all, and steps would be much of the search's time.
            request = with_search_stated(request, request.search, self.text_means)
        if request.text:
            request = self._without_text(request)
        if request.key_first:
            request = self._with_key_first(request)
        if request.user and self._users.is_forgotten(request.user[0]):
            return self.snapshot.search_without_user(request, self._set_bitmaps)
        return self.snapshot.search(request, self._set_bitmaps)

    @answers(BATCH_MOST_SIMILAR)
    def _search_batch(self, queries: Batch) -> list[Answer]:
        queries = self._without_text(queries)
        if isinstance(queries, DistinctBatch):
            return run(distinct_pages(self, queries))
        checked = [self._unless_apart(it) for it in queries]
        asked = [it for it in checked if isinstance(it, CheckedQuery)]
        found = iter(self.snapshot.search_all(asked, self._set_bitmaps))
        return [next(found) if isinstance(it, CheckedQuery) else it for it in checked]

    @answers(users.RECOMMEND)
    def _recommend(self, call: users.Recommendation) -> Result:
        if call.query.has_text:
            call = self._without_text(call)
        personal = PersonalQuery(call, self._users.history(call.user), self._model)
        rows, unknown = self._keys.find(personal.keys)
        lengths = self._vectors.lengths(rows[rows >= 0] if unknown else rows)
        query = personal.query(rows, lengths, self.manifest.aliases > 0)
        return personal.finish(self.snapshot.search(query, self._set_bitmaps))

    @answers(users.GET_HISTORY)
    def _history(self, call: users.HistoryOf) -> users.KnownUser:
        history = self._users.history(call.user)
        if call.with_model:
            return history._replace(model=self._model.as_json())
        return users.KnownUser(history.keys)

    @answers(users.RECORD_EVENTS)
    def _record(self, call: users.UserEvents) -> None:
        self._sets.record([(self._users.key_of(call.user), call.keys)])

    @answers(users.FORGET_USER)
    def _forget(self, call: users.Forgetting) -> None:
        self._sets.forget(self._users.key_of(call.user))

    @answers(lookups.GET_INFO)
    def _info(self, call: None) -> IndexInfo:
        info = self.manifest.info(self.name, self.version, self.snapshot.engine, self.on_disk)
        if self.position is None:
            return info
        # A shard knows only its own items, and the router adds those up.
        count = info.count if self.manifest.shards else self.snapshot.items.count
        attributes = self.snapshot.attributes
        vacant = () if self.manifest.shards else attributes.vacant(attributes.types)
        return replace(
            info,
            count=count,
            attributes=listed_types(attributes.types, attributes.declared, vacant),
            declared_types=dict(sorted(attributes.declared.items())),
            changes=self.changes,
            position=self.position,
        )

    @answers(items.COUNT_ROWS)
    def _count_rows(self, call: items.RowBounds) -> items.Counted:
        counts = self.snapshot.items.count_before(np.array(call.before, np.int64)).tolist()
        attributes, ignored = self.snapshot.attributes, self._keys.find(call.ignoring)[0]
        return items.Counted(
            counts,
            self.position or 0,
            self.changes,
            dict(sorted(attributes.types.items())),
            dict(sorted(attributes.declared.items())),
            attributes.vacant(call.attributes, ignored[ignored >= 0]),
        )

    @answers(words.COUNT_WORDS)
    def _count_words(self, call: words.WordsToCount) -> words.WordCounts:
        each = list(map(self.snapshot.count_words, call.keywords))
        keys = [likeliest_key(it, self.snapshot.keys_typed(it)) for it in call.keywords]
        return words.WordCounts(list(chain(*each)), list(accumulate(map(len, each))), keys)

    @answers(items.GET_ATTRIBUTES)
    def _describe(self, call: items.Describe) -> items.Described:
        self.snapshot.attributes.names(call.names)
        found = self._shown(call.names or True, self._known(call.keys))
        return items.Described(found, self.version)

    @answers(items.UPSERT_ITEMS)
    @answers(items.UPDATE_ATTRIBUTES)
    @answers(items.DELETE_ITEMS)
    @answers(filters.DELETE_MATCHING)
    def _refuse(self, change: ItemChange) -> items.Written:
        raise not_live(self.name)

    @answers(lookups.GET_VECTORS)
    def _look_up(self, call: lookups.LookUp) -> lookups.Found:
        return (self._users if call.users else self.snapshot.items).look_up(call, self.version)

    @answers(lookups.GET_MEAN_VECTORS)
    def _average(self, call: lookups.Average) -> lookups.Means:
        vectors = self._vectors
        means = np.zeros((len(call.lists), vectors.dimensions), np.float32)
        counts = np.zeros(len(call.lists), np.int32)
        for at, keys in enumerate(call.lists):
            stop_if_gone()
            rows, _ = self._keys.find(keys)
            rows = rows[rows >= 0]
            counts[at], total = len(rows), np.zeros(vectors.dimensions)
            for start in range(0, len(rows), ROWS_PER_SUM):
                unit, norms = vectors.take(rows[start : start + ROWS_PER_SUM])
                total += (norms if call.original_lengths else np.ones(len(norms))) @ unit
            means[at] = total / max(len(rows), 1)
        return lookups.Means(means, counts, self.version)

    @answers(EMBED_TEXTS)
    def _embed(self, call: TextsToEmbed) -> TextVectors:
        if not call.texts:
            return TextVectors(np.empty((0, self._vectors.dimensions), np.float32), self.version)
        if not self.embedder:
            raise no_model()
        if call.documents:
            return TextVectors(self.embedder.documents(call.texts)[0], self.version)
        return TextVectors(self.embedder.queries(call.texts), self.version)

    @answers(lookups.GET_SCORES)
    def _score(self, call: lookups.Score) -> lookups.Scored:
        vector, _ = self._direction(call.term)
        if call.keys is None:
            own, rows = self.snapshot.items, self.snapshot.items.all_rows()
            numbers = None if own.source_rows is None else own.numbers(rows)
            return lookups.Scored(self._vectors.score(vector, rows), numbers)
        return lookups.Scored(self._vectors.score(vector, self._known(call.keys)))

    @answers(lookups.LIST_CLOSER)
    def _find_closer(self, call: lookups.FindCloser) -> lookups.Closer:
        vector, own = self._direction(call.term)
        rows, score = self.snapshot.items.all_rows(), self._vectors.score
        than = call.than
        bound = score(vector, self._known([than]))[0] if isinstance(than, str) else than
        rows = rows[score(vector, rows) > bound]
        rows = rows[(self._vectors.lengths(rows) > 0) & ~np.isin(rows, own)]
        return lookups.Closer(len(rows), [] if call.count_only else self._keys.keys_of(rows))

    @answers(lookups.LIST_KEYS)
    def _list_keys(self, call: lookups.RowRange) -> lookups.Listed:
        keys, cursor = (self._users if call.users else self.snapshot.items).list_keys(call), ""
        if self.position is not None and not call.users and len(keys) == call.limit > 0:
            cursor = self._cursor_after(self._known(keys[-1:]))
        return lookups.Listed(keys, self.version, self.position, cursor)

    @answers(filters.COUNT_ITEMS)
    def _count(self, call: filters.Counting) -> filters.ItemCount:
        total = int(np.count_nonzero(passing(self.snapshot, call.where)))
        return filters.ItemCount(total, self.version, self.position)

    @answers(filters.GET_FACETS)
    def _facets(self, call: filters.Faceting) -> filters.Facets:
        counts = facets(self.snapshot.attributes, call, passing(self.snapshot, call.where))
        count_attributes(text_bytes=sum(len(it.encode()) for it, _ in counts if type(it) is str))
        return filters.Facets(counts, self.version, self.position)

    @answers(filters.LIST_ITEMS)
    def _list_items(self, call: filters.ItemListing) -> filters.ListedItems:
        own, first = self.snapshot.items, read_cursor(call.cursor, self.name, self.version)
        mask = passing(self.snapshot, call.where)
        found = first_rows(mask, own.first_row_from(first), call.limit + 1)
        rows, cursor, vectors = found[: call.limit], "", None
        if len(found) > len(rows):
            cursor = self._cursor_after(rows, first)
        if call.with_vectors:
            vectors = self._vectors.values(rows)
        keys, shown = self._keys.keys_of(rows), [] if call.keys_only else self._shown(True, rows)
        where = own.ordinals(rows), cursor, self.version, self.position
        return filters.ListedItems(keys, shown, vectors, *where)

    @answers(browsing.FIND_KEYS)
    def _find_keys(self, call: browsing.KeyPrefix) -> list[str]:
        if call.users:
            return self._users.starting(call.prefix, call.limit)
        spellings = call.prefix, stored_spelling(call.prefix)
        return self._keys.keys_of(self._keys.starting(spellings, call.limit))

    @answers(browsing.FIND_ITEMS)
    def _find_items(self, call: browsing.TypedText) -> browsing.FoundItems:
        return find_items(self.snapshot, call)

    @answers(browsing.SUMMARISE_ATTRIBUTE)
    def _summarise(self, call: browsing.Summarise) -> browsing.ValueSummary:
        attributes = self.snapshot.attributes
        if is_labelled(type_of(attributes.types, call.name)):
            return call.of_facets(self._facets(call.as_facets()).counts)
        return browsing.ValueSummary(attributes.range(call.name, passing(self.snapshot, ())))

    @answers(UPDATE_SET)
    def _change_set(self, change: SetChange) -> int:
        return self._sets.change(change)

    @answers(LIST_SETS)
    def _list_sets(self, call: SetListing) -> dict[str, int]:
        return self._sets.sizes(call)

    @answers(GET_SET)
    def _get_set(self, name: str) -> list[str]:
        return self._sets.keys(name)

    def _shown(self, wanted: tuple[str, ...] | bool, rows: Rows) -> list[Values]:
        names = self.snapshot.attributes.names(wanted)
        return self.snapshot.attributes.of_rows(names, rows) if names else [{} for _ in rows]

    def _cursor_after(self, rows: Rows, first: int = 0) -> str:
        """Gives the cursor after the last of the rows or, with none, at the ordinal `first`."""
        ordinal = int(self.snapshot.items.ordinals(rows[-1:])[0]) + 1 if len(rows) else first
        return write_cursor(self.name, self.version, ordinal)

    def _unless_apart(self, query: CheckedQuery | TonariError) -> CheckedQuery | Answer:
        """Answers a query of a batch that cannot be searched with the rest."""
        if isinstance(query, TonariError):
            return query
        try:
            self._check_version(query.version)
            query = self._with_key_first(query) if query.key_first else query
            if query.user and self._users.is_forgotten(query.user[0]):
                return self.snapshot.search_without_user(query, self._set_bitmaps)
        except TonariError as error:
            return error.with_traceback(None)
        return query

    def _with_key_first(self, query: CheckedQuery) -> CheckedQuery:
        return with_key_first(query, self.snapshot.keys_typed(query.keywords or ""))

    def _without_text(self, call: Call) -> Call:
        return run(without_text(call, self.text_means, partial(embed_by, self)))

    def _check_version(self, asked: str) -> None:
        if asked and asked != self.version:
            raise unknown_version(asked, self.name, self.version)

    def _known(self, keys: Sequence[str]) -> Rows:
        rows, unknown = self._keys.find(keys)
        if unknown:
            raise unknown_keys([keys[at] for at in np.flatnonzero(rows < 0).tolist()])
        return rows

    def _direction(self, term: Term) -> tuple[Floats, Rows]:
        """Gives the term's unit vector, and its row if it is a key."""
        rows = self._known(keys := [term[0]] if isinstance(term[0], str) else [])
        stored = self.snapshot.items.stored(keys)
        return inputs.direction(term, stored, self._vectors.dimensions), rows


def distinct_pages(source: Backend, queries: Batch) -> Steps[list[Answer]]:
    """Answers the queries in turn, and has each exclude the pages before it."""
    answers: list[Answer] = []
    shown: list[str] = []
    for query in queries:
        stop_if_gone()
        if isinstance(query, TonariError):
            answers.append(query)
            continue
        try:
            found = yield from source.answer(MOST_SIMILAR, excluding(query, shown))
        except TonariError as error:
            # Its frames would keep the search's pages for as long as the batch runs.
            answers.append(error.with_traceback(None))
        else:
            answers.append(found)
            shown += (key for key, _ in found)
    return answers


def not_live(name: str) -> InvalidQueryError:
    return InvalidQueryError(
        f"The index {quote(name)} is not live, so it takes no writes to its items. Build it with "
        f"--live."
    )
