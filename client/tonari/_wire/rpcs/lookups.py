"""The RPCs that read an index without a search."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonari._core.cost import Cost, IndexSize, lookup_cost
from tonari._core.values import Floats, Term, as_count, as_number, as_term
from tonari._wire import queries
from tonari._wire.rpc import Rpc, RpcWithoutArguments
from tonari.errors import InvalidQueryError
from tonari.result import IndexInfo
from tonari.v1 import search_pb2 as pb


class GetInfo(RpcWithoutArguments[IndexInfo]):
    """Describes the current version."""

    request, response = pb.GetInfoRequest, pb.GetInfoResponse

    def write_reply(self, reply: IndexInfo) -> pb.GetInfoResponse:
        return pb.GetInfoResponse(info=pb.IndexInfo(**asdict(reply)))

    def read_reply(self, message: pb.GetInfoResponse) -> IndexInfo:
        return IndexInfo(**queries.read_fields(message.info, (it.name for it in fields(IndexInfo))))


class LookUp(NamedTuple):
    """Keys or aliases to find."""

    keys: Sequence[str]
    keys_only: bool = False
    version: str = ""
    users: bool = False
    """Whether they are users' keys."""


class Found(NamedTuple):
    """What a look-up found. `rows` has each key asked, or -1; the rest have each known key."""

    rows: NDArray[np.integer[Any]]
    keys: list[str]
    unit: Floats
    norms: NDArray[np.float64]
    version: str
    points: Floats | None = None
    """The source's own values, from an index that stores those."""

    def unknown(self, asked: Sequence[str]) -> list[str]:
        return [asked[at] for at in np.flatnonzero(self.rows < 0).tolist()]

    def vectors(self, norm: bool) -> Floats:
        if self.points is not None and not norm:
            return self.points.copy()
        return self.unit.copy() if norm else (self.unit * self.norms[:, None]).astype(np.float32)


class GetVectors(Rpc[LookUp, Found]):
    """Finds keys' rows and vectors."""

    request, response, writes = pb.GetVectorsRequest, pb.GetVectorsResponse, False
    reply_fields = "rows", "keys", "unit_vectors", "norms", "version", "vectors"

    def cost(self, call: LookUp, size: IndexSize) -> Cost:
        vectors = 0 if call.keys_only else len(call.keys)
        return lookup_cost(keys=len(call.keys), vectors=vectors, users=call.users)

    def read_reply(self, message: pb.GetVectorsResponse) -> Found:
        unit = np.frombuffer(message.unit_vectors, "<f4").reshape(-1, message.dimensions)
        rows, norms = np.array(message.rows[:], np.int64), np.array(message.norms[:])
        points = (
            np.frombuffer(given, "<f4").reshape(unit.shape) if (given := message.vectors) else None
        )
        return Found(rows, message.keys[:], unit, norms, message.version, points)


class Average(NamedTuple):
    """Lists of keys to take the means of."""

    lists: Sequence[Sequence[str]]
    original_lengths: bool = False
    version: str = ""


class Means(NamedTuple):
    """Each list's mean, and how many of its keys were known."""

    vectors: Floats
    counts: NDArray[np.int32]
    version: str


class GetMeanVectors(Rpc[Average, Means]):
    """Averages the vectors of each of many lists of keys."""

    request, response, writes = pb.GetMeanVectorsRequest, pb.GetMeanVectorsResponse, False

    def cost(self, call: Average, size: IndexSize) -> Cost:
        return lookup_cost(keys=sum(map(len, call.lists)), vectors=len(call.lists))

    def write_call(self, call: Average, message: pb.GetMeanVectorsRequest) -> None:
        lists: Any = [pb.KeyList(keys=it) for it in call.lists]
        super().write_call(call._replace(lists=lists), message)

    def read_call(self, message: pb.GetMeanVectorsRequest) -> Average:
        lists = [queries.read_keys(it.keys) for it in message.lists]
        return Average(lists, message.original_lengths, message.version)

    def read_reply(self, message: pb.GetMeanVectorsResponse) -> Means:
        vectors = np.frombuffer(message.vectors, "<f4").reshape(-1, message.dimensions)
        return Means(vectors, np.array(message.counts[:], np.int32), message.version)


class Score(NamedTuple):
    """An input, and the keys to compare it with; `None` for every row."""

    term: Term
    keys: Sequence[str] | None
    version: str = ""


class Scored(NamedTuple):
    """A cosine for each key or row."""

    scores: Floats
    rows: NDArray[np.int64] | None = None
    """The source rows that a shard holds, if it was asked for every row."""


class GetScores(Rpc[Score, Scored]):
    """Scores chosen items, or all, against one input."""

    request, response, writes = pb.GetScoresRequest, pb.GetScoresResponse, False

    def cost(self, call: Score, size: IndexSize) -> Cost:
        if call.keys is None:
            return lookup_cost(scanned=size.rows)
        return lookup_cost(keys=len(call.keys))

    def write_call(self, call: Score, message: pb.GetScoresRequest) -> None:
        queries.write_term(call.term, message.input)
        if call.keys is not None:
            message.keys.CopyFrom(pb.KeyList(keys=call.keys))
        message.version = call.version

    def read_call(self, message: pb.GetScoresRequest) -> Score:
        keys = queries.read_keys(message.keys.keys) if message.HasField("keys") else None
        return Score(as_term(queries.read_input(message.input), "input"), keys, message.version)

    def read_reply(self, message: pb.GetScoresResponse) -> Scored:
        return Scored(np.frombuffer(message.scores, "<f4"), np.frombuffer(message.rows, "<i8"))


class FindCloser(NamedTuple):
    """An input, and the key or the score that an item must beat."""

    term: Term
    than: str | float
    count_only: bool
    version: str = ""


class Closer(NamedTuple):
    """How many items are closer, and their keys in source row order."""

    total: int
    keys: list[str]


class ListCloser(Rpc[FindCloser, Closer]):
    """Lists or counts the items that are closer to an input than a bound."""

    request, response, writes = pb.ListCloserRequest, pb.ListCloserResponse, False
    reply_fields = "count", "keys"

    def cost(self, call: FindCloser, size: IndexSize) -> Cost:
        return lookup_cost(scanned=size.rows)

    def write_call(self, call: FindCloser, message: pb.ListCloserRequest) -> None:
        queries.write_term(call.term, message.input)
        setattr(message, "than" if isinstance(call.than, str) else "score", call.than)
        message.count_only, message.version = call.count_only, call.version

    def read_call(self, message: pb.ListCloserRequest) -> FindCloser:
        if (bound := message.WhichOneof("bound")) is None:
            raise InvalidQueryError("The request has neither `than` nor `score`.")
        than = message.than if bound == "than" else as_number(message.score, "score")
        term = as_term(queries.read_input(message.input), "input")
        return FindCloser(term, than, message.count_only, message.version)


class RowRange(NamedTuple):
    """A run of source rows."""

    start: int
    limit: int
    version: str = ""
    users: bool = False
    position: int | None = None
    """The position in a live index's log as of which to answer, if it still can be."""


class Listed(NamedTuple):
    """Keys in source row order."""

    keys: list[str]
    version: str
    position: int | None = None
    cursor: str = ""
    """From a live index, after a full run, this is where a listing of items goes on."""


class ListKeys(Rpc[RowRange, Listed]):
    """Gives the keys of a run of rows."""

    request, response, writes = pb.ListKeysRequest, pb.ListKeysResponse, False

    def cost(self, call: RowRange, size: IndexSize) -> Cost:
        return lookup_cost(keys=min(call.limit, size.rows), users=call.users)

    def write_call(self, call: RowRange, message: pb.ListKeysRequest) -> None:
        message.start, message.limit, message.version, message.users, position = call
        if position is not None:
            message.at_position = position

    def read_call(self, message: pb.ListKeysRequest) -> RowRange:
        limit = as_count(message.limit, "limit") if message.HasField("limit") else 1_000
        start = as_count(message.start, "start", 2**62)
        at = queries.read_field(message, "at_position")
        return RowRange(start, limit, message.version, message.users, at)


GET_INFO, GET_VECTORS, GET_MEAN_VECTORS = GetInfo(), GetVectors(), GetMeanVectors()
GET_SCORES, LIST_CLOSER, LIST_KEYS = GetScores(), ListCloser(), ListKeys()
