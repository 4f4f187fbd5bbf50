"""Tonari's own methods, written once for `Index`, `Client` and `AsyncClient`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, Unpack

import numpy as np

from tonari._core.request import Request, check, check_query
from tonari._core.steps import Steps, operation
from tonari._core.values import Floats, as_count, as_flag, as_keys
from tonari._wire.rpc import Backend
from tonari._wire.rpcs import lookups
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR, DistinctBatch
from tonari._wire.rpcs.sets import LIST_SETS, UPDATE_SET, check_set_change
from tonari.errors import InvalidQueryError, TonariError, unknown_keys
from tonari.query import Inputs, Keys, Members, Options, Query
from tonari.result import IndexInfo, MeanVectors, Result

T = TypeVar("T")

# Long jobs go as several calls, each well inside a server's default limits and a call's deadline.
QUERIES_PER_CALL = 1_000
SCANS_PER_CALL = 64
KEYS_PER_CALL = 200_000
VECTORS_PER_CALL = 2_000


class Methods:
    """Each method checks its arguments, and asks the backend in one call or several."""

    _backend: Backend

    @operation
    def most_similar(
        self,
        positive: Inputs = None,
        negative: Inputs = None,
        topn: int = 10,
        **options: Unpack[Options],
    ) -> Steps[Result]:
        """The `topn` eligible items most similar to the inputs. See `Query` for the options."""
        return self._backend.answer(MOST_SIMILAR, check(positive, negative, topn, options))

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
        places = [at for at, answer in enumerate(answers) if isinstance(answer, Request)]
        version, pieces = "", _pieces(places, [_share_of_call(answers[at]) for at in places])
        if as_flag(distinct, "distinct"):
            # Each later call would have to carry every earlier page in each of its queries.
            pieces = iter([places] if places else [])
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
        parts: list[lookups.Means] = []
        for piece in list(_pieces(lists, shares)) or [[]]:
            call = lookups.Average(piece, not pre_normalize, parts[0].version if parts else "")
            parts.append((yield from self._backend.answer(lookups.GET_MEAN_VECTORS, call)))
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
        """Keys in source row order, from row `start`: `limit` of them, or all the rest."""
        start = as_count(start, "start", most=2**62)
        left = 2**62 if limit is None else as_count(limit, "limit")
        return self._list_keys(start, left, "")

    def _list_keys(
        self, start: int, left: int, version: str, users: bool = False
    ) -> Steps[list[str]]:
        keys: list[str] = []
        while asked := min(left - len(keys), KEYS_PER_CALL):
            call = lookups.RowRange(start + len(keys), asked, version, users)
            more, version = yield from self._backend.answer(lookups.LIST_KEYS, call)
            keys += more
            if len(more) < asked:
                break
        return keys

    @operation
    def update_set(self, name: str, add: Members = (), remove: Members = ()) -> Steps[int]:
        """Changes a named key set atomically, creating it if it is new. Returns its size."""
        return self._backend.answer(UPDATE_SET, check_set_change(name, "update", add, remove))

    @operation
    def replace_set(self, name: str, keys: Members) -> Steps[int]:
        """Makes `keys` the whole of a named key set, atomically. Returns its size."""
        return self._backend.answer(UPDATE_SET, check_set_change(name, "replace", keys))

    @operation
    def delete_set(self, name: str) -> Steps[None]:
        """Deletes a named key set. Queries that name it then fail."""
        yield from self._backend.answer(UPDATE_SET, check_set_change(name, "delete"))

    @operation
    def list_sets(self) -> Steps[dict[str, int]]:
        """The size of each named key set."""
        sizes = yield from self._backend.answer(LIST_SETS, None)
        return dict(sorted(sizes.items()))

    def _look_up(self, keys: list[str], keys_only: bool = False) -> Steps[lookups.Found]:
        step = KEYS_PER_CALL if keys_only else VECTORS_PER_CALL
        parts: list[lookups.Found] = []
        for at in range(0, len(keys) or 1, step):
            call = lookups.LookUp(
                keys[at : at + step], keys_only, parts[0].version if parts else ""
            )
            parts.append((yield from self._backend.answer(lookups.GET_VECTORS, call)))
        if len(parts) == 1:
            return parts[0]
        return lookups.Found(
            np.concatenate([part.rows for part in parts]),
            [key for part in parts for key in part.keys],
            np.concatenate([part.unit for part in parts]),
            np.concatenate([part.norms for part in parts]),
            parts[0].version,
        )

    def _known(self, keys: list[str]) -> Steps[lookups.Found]:
        found = yield from self._look_up(keys)
        if len(found.keys) < len(keys):
            raise unknown_keys(found.unknown(keys))
        return found


def unit(vectors: Any) -> Floats:
    """Each vector at length 1. Zeros stay zeros."""
    lengths = np.linalg.norm(np.asarray(vectors, np.float64), axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)


def _checked_or_error(query: Query) -> Any:
    try:
        return check_query(query)
    except TonariError as error:
        return error


def _share_of_call(request: Request) -> float:
    """How much of one call a query takes up, by whichever measure it fills fastest."""
    terms = request.positive + request.negative
    searches = len(request.positive) + 1 if request.user else len(request.positive)
    searches = max(searches, 1) if request.strategy == "best" else 1
    scans = request.exact or request.strategy == "cosmul"
    return max(
        searches / (SCANS_PER_CALL if scans else QUERIES_PER_CALL),
        (request.key_count + request.topn + request.offset) / KEYS_PER_CALL,
        sum(not isinstance(value, str) for value, _ in terms) / VECTORS_PER_CALL,
    )


def _pieces(items: Sequence[T], shares: Sequence[float]) -> Iterator[list[T]]:
    piece: list[T] = []
    filled = 0.0
    for item, share in zip(items, shares, strict=True):
        if piece and filled + share > 1 + 1e-9:
            yield piece
            piece, filled = [], 0.0
        piece.append(item)
        filled += share
    if piece:
        yield piece
