"""Tonari's own methods, written once for `Index`, `Client` and `AsyncClient`."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tonari._calls import KEYS_PER_CALL, VECTORS_PER_CALL, in_pieces, in_slices, share_of_call
from tonari._core.checked_query import CheckedQuery, check, check_query
from tonari._core.items import check_change
from tonari._core.steps import Steps, operation
from tonari._core.values import Floats, as_count, as_flag, as_keys, as_name, as_names, as_words
from tonari._wire.key_mismatch import if_none_is_known
from tonari._wire.rpc import Backend, R, Rpc
from tonari._wire.rpcs import browsing, filters, items, lookups, sets, users
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR, DistinctBatch
from tonari.errors import InvalidQueryError, TonariError, quote, unknown_keys
from tonari.query import Inputs, Key, Keys, Members, Names, Query
from tonari.result import IndexInfo, ItemPage, MeanVectors, Result

TRIES_AT_ONE_MOMENT = 3
# So many new keys of a set are not all unknown by chance.
MANY_KEYS = 100


class Methods:
    """Each method checks its arguments, and asks the backend in one call or several."""

    _backend: Backend
    _space = ""
    """The space of the vectors that were upserted through this object, to which it keeps."""

    @operation
    def most_similar(
        self, positive: Inputs = None, negative: Inputs = None, topn: int = 10, **options: Any
    ) -> Steps[Result]:
        """The `topn` eligible items most similar to the inputs. See `Query` for the options."""
        return self._backend.answer(MOST_SIMILAR, check(positive, negative, topn, options))

    @operation
    def search(self, text: str, topn: int = 10, **options: Any) -> Steps[Result]:
        """The `topn` best items for what a user typed, by its meaning and by its words.

        It is `Query.text` where the index has a model, and `Query.keywords` where it has those.
        A key that was typed whole comes first. See `Query` for the options.
        """
        inputs = options.pop("positive", None), options.pop("negative", None)
        options["search"] = as_words(text, "text")
        return self._backend.answer(MOST_SIMILAR, check(*inputs, topn, options))

    @operation
    def most_similar_batch(
        self, queries: Iterable[Query], *, return_exceptions: bool = False, distinct: bool = False
    ) -> Steps[list[Any]]:
        """A `Result` for each query, in order, all from one index version.

        The first error is raised; with `return_exceptions`, each takes its query's place. With
        `distinct`, each page also excludes the pages before it.
        """
        if isinstance(queries, Query):
            raise InvalidQueryError("A batch is a list of Query objects. Pass [query].")
        answers = [_checked_or_error(query) for query in queries]
        places = [at for at, answer in enumerate(answers) if isinstance(answer, CheckedQuery)]
        version, pieces = "", in_pieces(places, [share_of_call(answers[at]) for at in places])
        if as_flag(distinct, "distinct"):
            # Each later call would have to carry every earlier page in each of its queries.
            pieces = [places] if places else []
        for piece in pieces:
            requests = [answers[at] for at in piece]
            if version:
                requests = [it if it.version else it._replace(version=version) for it in requests]
            batch = DistinctBatch(requests) if distinct else requests
            replies = yield from self._backend.answer(BATCH_MOST_SIMILAR, batch)
            for at, reply in zip(piece, replies, strict=True):
                answers[at] = reply
            version = next((r.version for r in replies if isinstance(r, Result)), version)
        for answer in answers:
            if isinstance(answer, TonariError) and not return_exceptions:
                raise answer
        return answers

    @operation
    def recommend(
        self,
        user: Key | None = None,
        topn: int = 10,
        *,
        recent: Keys | None = None,
        repeat: bool = False,
        **options: Any,
    ) -> Steps[Result]:
        """The page for a user, from their history and any stored vector. Later events count more.

        `recent` is more keys, oldest first, as for a visitor with no account. The history is
        excluded unless `repeat`. An unknown user or key is only listed in `Result.unknown`, and
        with nothing known the page is the popular one. See `Query` for the options. A `boost`
        replaces the trained one.
        """
        call = users.check_recommendation(user, topn, recent, repeat, options)
        return self._backend.answer(users.RECOMMEND, call)

    @operation
    def record(self, user: Key, keys: Keys) -> Steps[None]:
        """Adds events to a user's history, oldest first and durably, for every worker to see."""
        return self._backend.answer(users.RECORD_EVENTS, users.check_events(user, keys))

    @operation
    def get_history(self, user: Key) -> Steps[list[str]]:
        """A user's keys, oldest first. A key stands once, at its latest event."""
        call = users.HistoryOf(users.check_user(user))
        return (yield from self._backend.answer(users.GET_HISTORY, call)).keys

    @operation
    def forget(self, user: Key) -> Steps[None]:
        """Erases a user's history and vector from every answer and every later backup, for good."""
        return self._backend.answer(users.FORGET_USER, users.Forgetting(users.check_user(user)))

    @operation
    def info(self) -> Steps[IndexInfo]:
        """Describes the version of the index that answers now."""
        return self._backend.answer(lookups.GET_INFO, None)

    @operation
    def get_vectors(self, keys: Keys, norm: bool = False) -> Steps[Floats]:
        """A row for each key: its vector as in the source or, with `norm`, at unit length."""
        return (yield from self._known(as_keys(keys, "keys"))).vectors(norm)

    @operation
    def get_mean_vectors(
        self, key_lists: Iterable[Keys], pre_normalize: bool = True, post_normalize: bool = False
    ) -> Steps[MeanVectors]:
        """A row for each list: the mean of its known keys. `.empty` marks lists that had none."""
        if isinstance(key_lists, str):
            raise InvalidQueryError("key_lists is one string. Pass a list of lists of keys.")
        lists = [as_keys(keys, "key_lists") for keys in key_lists]
        shares = [max(1 / VECTORS_PER_CALL, len(keys) / KEYS_PER_CALL) for keys in lists]
        calls = [lookups.Average(it, not pre_normalize) for it in in_pieces(lists, shares) or [[]]]
        parts = yield from self._from_one_version(lookups.GET_MEAN_VECTORS, calls)
        vectors = np.concatenate([part.vectors for part in parts])
        means = (unit(vectors) if post_normalize else vectors).view(MeanVectors)
        means.empty = np.concatenate([part.counts for part in parts]) == 0
        return means

    @operation
    def resolve(self, keys: Keys) -> Steps[list[str | None]]:
        """The canonical key for each key or alias, and `None` for each unknown one."""
        found = yield from self._look_up(as_keys(keys, "keys"), keys_only=True)
        known = iter(found.keys)
        return [next(known) if row >= 0 else None for row in found.rows.tolist()]

    @operation
    def list_keys(self, start: int = 0, limit: int | None = None) -> Steps[list[str]]:
        """Keys in source row order, from row `start`: `limit` of them, or all the rest.

        A deletion moves the later rows up, so to page through a live index, use `list_items`.
        """
        start = as_count(start, "start", most=2**62)
        left = 2**62 if limit is None else as_count(limit, "limit")
        return self._list_keys(start, left, "")

    @operation
    def find_keys(self, prefix: str, limit: int = 20) -> Steps[list[str]]:
        """The first `limit` keys that start with `prefix`, in source row order. Case matters."""
        return self._backend.answer(browsing.FIND_KEYS, browsing.check_prefix(prefix, limit))

    @operation
    def count(self, where: Mapping[str, Any] | None = None) -> Steps[int]:
        """How many items pass the filter."""
        call = filters.Counting(filters.as_where(where))
        return (yield from self._backend.answer(filters.COUNT_ITEMS, call)).total

    @operation
    def facets(
        self, name: str, where: Mapping[str, Any] | None = None, limit: int = 20
    ) -> Steps[dict[Any, int]]:
        """The attribute's commonest values among the items that pass, with their counts.

        Of equally common values, the lowest comes first. Each tag of an item counts once.
        """
        wanted = as_name(name, "name"), filters.as_where(where), as_count(limit, "limit")
        found = yield from self._backend.answer(filters.GET_FACETS, filters.Faceting(*wanted))
        return dict(found.counts)

    @operation
    def list_items(
        self, where: Mapping[str, Any] | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Steps[ItemPage]:
        """A page of the items that pass, with their attributes. Its `.cursor` gives the next.

        No write or compaction makes the pages skip or repeat an item that was there throughout.
        """
        parts = yield from self._listed_items(filters.check_listing(where, cursor, limit))
        page = ItemPage()
        for part in parts:
            page.update(zip(part.keys, part.attributes, strict=True))
        page.cursor = parts[-1].cursor or None
        return page

    def _listed_items(self, call: filters.ItemListing) -> Steps[list[filters.ListedItems]]:
        """Asks for a long page in parts, all as of one position while the index still has it."""
        parts, left = [], call.limit
        while True:
            asked = min(left, KEYS_PER_CALL if call.keys_only else VECTORS_PER_CALL)
            part = yield from self._backend.answer(filters.LIST_ITEMS, call._replace(limit=asked))
            parts.append(part)
            if not (left := left - asked) or not part.cursor:
                return parts
            call = call._replace(cursor=part.cursor, version=part.version, position=part.position)

    def _list_keys(self, start: int, left: int, version: str) -> Steps[list[str]]:
        keys: list[str] = []
        tries = iter(range(1, TRIES_AT_ONE_MOMENT))
        while asked := min(left - len(keys), KEYS_PER_CALL):
            call = lookups.RowRange(start + len(keys), asked, version)
            more, version, position, cursor = yield from self._backend.answer(
                lookups.LIST_KEYS, call
            )
            if cursor and asked < left:
                # In a live index, rows move when items are deleted, and a cursor does not.
                rest = filters.ItemListing((), cursor, left - asked, True, False, version, position)
                parts = yield from self._listed_items(rest)
                keys = more + [key for part in parts for key in part.keys]
                if all(part.position == position for part in parts):
                    break
                # A compaction has passed that position, so a key that came back may be there twice.
                if not next(tries, 0):
                    return list(dict.fromkeys(keys))
                keys = []
                continue
            keys += more
            if len(more) < asked:
                break
        return keys

    @operation
    def upsert(
        self,
        keys: Keys,
        vectors: Any = None,
        attributes: Any = None,
        version: str | None = None,
        *,
        types: Mapping[str, str] | None = None,
    ) -> Steps[None]:
        """Adds items to a live index, or replaces their vectors, atomically.

        `attributes`, a dict for each key or a DataFrame, replace all of each item's. `types`
        declares attributes' types, as `--types` does. On an index with a model, leave out
        `vectors` to have them made from the attributes' text.

        After the first upsert of vectors, a build from another model refuses later ones. With
        `version`, only that build takes the call, and later ones keep to its model.
        """
        change = check_change("upsert", keys, vectors, attributes, version, types=types)
        space = "" if change.version else self._space
        written = yield from self._backend.answer(items.UPSERT_ITEMS, change._replace(space=space))
        if change.keys and change.vectors is not None and not space:
            self._space = written.space

    @operation
    def update_attributes(
        self, keys: Keys, attributes: Any, *, types: Mapping[str, str] | None = None
    ) -> Steps[None]:
        """Changes the attributes named, of items of a live index, atomically. `None` clears one.

        `types` declares attributes' types, as `--types` does. An item whose text changes is
        embedded again, unless its vector was given and is not that of its text.
        """
        change = check_change("update", keys, None, attributes, types=types)
        yield from self._backend.answer(items.UPDATE_ATTRIBUTES, change)

    @operation
    def delete(
        self, keys: Keys | None = None, *, where: Mapping[str, Any] | None = None
    ) -> Steps[int]:
        """Deletes items from a live index, atomically. Returns how many of them there were.

        Give their `keys`, or a filter that they pass. An empty `where` is refused. Each key stays
        deleted until it is upserted, even one that only another build has.
        """
        if (keys is None) == (where is None):
            fault = "neither" if keys is None else "both"
            raise InvalidQueryError(f"delete takes either keys or where, and was given {fault}.")
        if keys is None:
            call = filters.check_deletion(where)
            return (yield from self._backend.answer(filters.DELETE_MATCHING, call)).items
        change = check_change("delete", keys)
        return (yield from self._backend.answer(items.DELETE_ITEMS, change)).items

    @operation
    def get_attributes(self, keys: Keys, names: Names = None) -> Steps[list[dict[str, Any]]]:
        """A dict for each key: the attributes named, or all. A missing value is `None`."""
        asked, wanted = as_keys(keys, "keys"), () if names is None else as_names(names, "names")
        calls = [items.Describe(it, wanted) for it in in_slices(asked, VECTORS_PER_CALL)]
        parts = yield from self._from_one_version(items.GET_ATTRIBUTES, calls)
        found = [it for part in parts for it in part.items]
        return found if wanted or names is None else [{} for _ in found]

    @operation
    def update_set(
        self,
        name: str,
        add: Members = (),
        remove: Members = (),
        *,
        ttl: float | None = None,
        keep_last: int | None = None,
    ) -> Steps[int]:
        """Changes a named key set atomically, creating it if it is new. Returns its size.

        The keys added expire after `ttl` seconds. Only the `keep_last` latest keys then stay.
        """
        return self._change_set(sets.check_set_change(name, "update", add, remove, ttl, keep_last))

    @operation
    def replace_set(self, name: str, keys: Members) -> Steps[int]:
        """Makes `keys` the whole of a named key set, atomically. Returns its size."""
        return self._change_set(sets.check_set_change(name, "replace", keys))

    @operation
    def delete_set(self, name: str) -> Steps[None]:
        """Deletes a named key set. Queries that name it then fail."""
        yield from self._backend.answer(sets.UPDATE_SET, sets.check_set_change(name, "delete"))

    @operation
    def get_set(self, name: str) -> Steps[list[str]]:
        """The keys of a named key set, oldest first."""
        return self._backend.answer(sets.GET_SET, sets.check_set_name(name))

    @operation
    def list_sets(self, prefix: str = "", limit: int | None = None) -> Steps[dict[str, int]]:
        """The size of each named key set whose name starts so, or of some `limit` of them."""
        listing = sets.check_set_listing(prefix, limit)
        return dict(sorted((yield from self._backend.answer(sets.LIST_SETS, listing)).items()))

    def _change_set(self, change: sets.SetChange) -> Steps[int]:
        size = yield from self._backend.answer(sets.UPDATE_SET, change)
        # A user's set may well gain a few keys that only a later model knows.
        if size and len(change.add) >= min(size, MANY_KEYS):
            whose = f"given to the set {quote(change.name)}"
            # The change is made, whatever becomes of this.
            with suppress(TonariError):
                if warning := (yield from if_none_is_known(self._backend, change.add, whose)):
                    warnings.warn(warning, stacklevel=4)
        return size

    def _from_one_version(self, rpc: Rpc[Any, R], calls: Iterable[Any]) -> Steps[list[R]]:
        """Makes each call in turn, held to the version that answered the first."""
        parts: list[Any] = []
        for call in calls:
            pinned = call._replace(version=parts[0].version) if parts else call
            parts.append((yield from self._backend.answer(rpc, pinned)))
        return parts

    def _look_up(self, keys: list[str], keys_only: bool = False) -> Steps[lookups.Found]:
        pieces = in_slices(keys, KEYS_PER_CALL if keys_only else VECTORS_PER_CALL)
        calls = (lookups.LookUp(it, keys_only) for it in pieces)
        parts = yield from self._from_one_version(lookups.GET_VECTORS, calls)
        if len(parts) == 1:
            return parts[0]
        points = [part.points for part in parts if part.points is not None]
        return lookups.Found(
            np.concatenate([part.rows for part in parts]),
            [key for part in parts for key in part.keys],
            np.concatenate([part.unit for part in parts]),
            np.concatenate([part.norms for part in parts]),
            parts[0].version,
            np.concatenate(points) if points else None,
        )

    def _known(self, keys: list[str]) -> Steps[lookups.Found]:
        found = yield from self._look_up(keys)
        if len(found.keys) < len(keys):
            raise unknown_keys(found.unknown(keys))
        return found


def unit(vectors: Any) -> Floats:
    """Scales each vector to length 1. Zeros stay zeros."""
    lengths = np.linalg.norm(np.asarray(vectors, np.float64), axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)


def _checked_or_error(query: Query) -> Any:
    try:
        return check_query(query)
    except TonariError as error:
        return error
