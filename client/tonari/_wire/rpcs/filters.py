"""The RPCs that count, list or delete the items that pass a filter."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.cost import (
    WORK_PER_ATTRIBUTE,
    WORK_PER_KEY,
    Cost,
    IndexSize,
    lookup_cost,
    pass_over,
)
from tonari._core.items import ItemChange, Values, check_change
from tonari._core.values import Floats, as_count, as_name, as_number
from tonari._core.where import (
    Where,
    as_conditions,
    as_mapping,
    check_selective,
    conditions_in,
    splits_text,
)
from tonari._wire import queries
from tonari._wire.rpc import Rpc
from tonari._wire.rpcs.items import Written
from tonari.errors import InvalidQueryError, quote
from tonari.v1 import search_pb2 as pb

Value: TypeAlias = str | int | float | bool
"""One value of an attribute, or one tag."""


def as_where(where: object) -> Where:
    return () if where is None else as_conditions(where)


def _write_where(where: Where, message: Any) -> None:
    if where:
        message.where_json = json.dumps(as_mapping(where), ensure_ascii=False)


def _read_where(message: Any) -> Where:
    return as_where(queries.read_mapping(message, "where"))


def _cost(where: Where, size: IndexSize, passes: int = 0, keys: int = 0) -> Cost:
    """Each condition is a pass over the rows, and each of its values is looked up."""
    values = [len(it.values) for it in conditions_in(where)]
    cost = lookup_cost(keys=keys + sum(values), scanned=(passes + len(values)) * pass_over(size))
    return cost._replace(scans_text=splits_text(where, size.keywords))


class Counting(NamedTuple):
    """The filter whose items are to be counted."""

    where: Where = ()
    version: str = ""


class ItemCount(NamedTuple):
    """How many items pass."""

    total: int
    version: str
    position: int | None


class CountItems(Rpc[Counting, ItemCount]):
    """Counts the items that pass a filter."""

    request, response, writes = pb.CountItemsRequest, pb.CountItemsResponse, False
    reply_fields = "count", "version", "position"

    def cost(self, call: Counting, size: IndexSize) -> Cost:
        return _cost(call.where, size)

    def write_call(self, call: Counting, message: pb.CountItemsRequest) -> None:
        _write_where(call.where, message)
        message.version = call.version

    def read_call(self, message: pb.CountItemsRequest) -> Counting:
        return Counting(_read_where(message), message.version)


class Faceting(NamedTuple):
    """An attribute, a filter, and which of the values of the items that pass are wanted."""

    name: str
    where: Where = ()
    limit: int = 20
    offset: int = 0
    among: Sequence[Value] = ()
    """If there are any, only these values are counted."""
    version: str = ""


class Facets(NamedTuple):
    """Values with their counts, the commonest first, and then the lowest."""

    counts: list[tuple[Value, int]]
    version: str
    position: int | None


class GetFacets(Rpc[Faceting, Facets]):
    """Gives an attribute's commonest values among the items that pass a filter."""

    request, response, writes = pb.GetFacetsRequest, pb.GetFacetsResponse, False

    def cost(self, call: Faceting, size: IndexSize) -> Cost:
        # Counting and ranking take several passes.
        return _cost(call.where, size, 4, min(call.limit, size.rows) + len(call.among))

    def write_call(self, call: Faceting, message: pb.GetFacetsRequest) -> None:
        _write_where(call.where, message)
        message.name, message.version = call.name, call.version
        message.limit, message.offset = call.limit, call.offset
        for value in call.among:
            queries.write_attribute(value, message.among.add())

    def read_call(self, message: pb.GetFacetsRequest) -> Faceting:
        among = list(map(queries.read_attribute, message.among))
        if any(it is None or isinstance(it, list) for it in among):
            raise InvalidQueryError("among takes single values. Give a tag as text.")
        return Faceting(
            as_name(message.name, "name"),
            _read_where(message),
            as_count(message.limit, "limit") if message.HasField("limit") else 20,
            as_count(message.offset, "offset"),
            among,
            message.version,
        )

    def write_reply(self, reply: Facets) -> pb.GetFacetsResponse:
        message = pb.GetFacetsResponse(version=reply.version, position=reply.position)
        for value, count in reply.counts:
            queries.write_attribute(value, message.facets.add(count=count).value)
        return message

    def read_reply(self, message: pb.GetFacetsResponse) -> Facets:
        counts = [(queries.read_attribute(it.value), it.count) for it in message.facets]
        return Facets(counts, message.version, queries.read_field(message, "position"))


class ItemListing(NamedTuple):
    """A filter, and the page of its items that is wanted."""

    where: Where = ()
    cursor: str = ""
    limit: int = 100
    keys_only: bool = False
    with_vectors: bool = False
    version: str = ""
    position: int | None = None
    """The position in a live index's log as of which to answer, if it still can be."""


def check_listing(where: object, cursor: object, limit: object) -> ItemListing:
    if not isinstance(cursor, str | None) or (cursor and not cursor.isascii()):
        raise InvalidQueryError(f"cursor is the `.cursor` of the page before, not {quote(cursor)}.")
    return ItemListing(as_where(where), cursor or "", as_count(limit, "limit"))


class ListedItems(NamedTuple):
    """Items in the index's order, with their attributes and vectors if those were wanted."""

    keys: list[str]
    attributes: list[Values]
    vectors: Floats | None
    ordinals: NDArray[np.int64]
    cursor: str
    """It is empty after the last item."""
    version: str
    position: int | None


class ListItems(Rpc[ItemListing, ListedItems]):
    """Gives a page of the items that pass a filter."""

    request, response, writes = pb.ListItemsRequest, pb.ListItemsResponse, False

    def cost(self, call: ItemListing, size: IndexSize) -> Cost:
        cost = _cost(call.where, size, keys=(items := min(call.limit, size.rows)))
        shown = 0 if call.keys_only else items * size.attributes * WORK_PER_ATTRIBUTE
        vectors = lookup_cost(vectors=items * call.with_vectors)
        return cost._replace(work=cost.work + shown + vectors.work, vectors=vectors.vectors)

    def write_call(self, call: ItemListing, message: pb.ListItemsRequest) -> None:
        _write_where(call.where, message)
        message.cursor, message.limit, message.version = call.cursor, call.limit, call.version
        message.keys_only, message.with_vectors = call.keys_only, call.with_vectors
        if call.position is not None:
            message.at_position = call.position

    def read_call(self, message: pb.ListItemsRequest) -> ItemListing:
        limit = as_count(message.limit, "limit") if message.HasField("limit") else 100
        wanted = message.keys_only, message.with_vectors, message.version
        at = queries.read_field(message, "at_position")
        return ItemListing(_read_where(message), message.cursor, limit, *wanted, at)

    def write_reply(self, reply: ListedItems) -> pb.ListItemsResponse:
        message = pb.ListItemsResponse(
            keys=reply.keys,
            ordinals=reply.ordinals.tobytes(),
            cursor=reply.cursor,
            version=reply.version,
            position=reply.position,
        )
        for values in reply.attributes:
            queries.write_attributes(values, message.attributes.add().values)
        if reply.vectors is not None:
            message.vectors, message.dimensions = reply.vectors.tobytes(), reply.vectors.shape[1]
        return message

    def read_reply(self, message: pb.ListItemsResponse) -> ListedItems:
        width = message.dimensions
        return ListedItems(
            queries.read_keys(message.keys),
            [queries.read_attributes(it.values) for it in message.attributes],
            np.frombuffer(message.vectors, "<f4").reshape(-1, width) if width else None,
            np.frombuffer(message.ordinals, "<i8"),
            message.cursor,
            message.version,
            queries.read_field(message, "position"),
        )


def check_deletion(where: object, write_id: str | None = None) -> ItemChange:
    change = check_change("delete", [], write_id=write_id)
    return change._replace(where=check_selective(as_where(where)))


class DeleteMatching(Rpc[ItemChange, Written]):
    """Deletes the items that pass a filter."""

    request, response = pb.DeleteMatchingRequest, pb.DeleteMatchingResponse
    writes, logged, reply_fields = True, True, ("count", "position")

    def cost(self, call: ItemChange, size: IndexSize) -> Cost:
        # A router's keys are the index's own, so they are held to no limit on a caller's.
        cost = _cost(call.where, size, 1)
        return cost._replace(work=cost.work + len(call.keys) * WORK_PER_KEY)

    def write_call(self, call: ItemChange, message: pb.DeleteMatchingRequest) -> None:
        _write_where(call.where, message)
        message.write_id, message.version = call.write_id, call.version
        if call.matched_at is not None:
            message.matched.extend(call.keys)
            message.matched_at, message.hold_seconds = call.matched_at, call.hold_seconds

    def read_call(self, message: pb.DeleteMatchingRequest) -> ItemChange:
        change = check_deletion(queries.read_mapping(message, "where"), message.write_id)
        keys, at = queries.read_keys(message.matched), queries.read_field(message, "matched_at")
        if keys and at is None:
            raise InvalidQueryError("matched is for a router. To delete keys, use DeleteItems.")
        seconds = max(as_number(message.hold_seconds, "hold_seconds"), 0)
        return change._replace(
            keys=keys, matched_at=at, hold_seconds=seconds, version=message.version
        )

    def write_reply(self, reply: Written) -> pb.DeleteMatchingResponse:
        return pb.DeleteMatchingResponse(count=reply.items, position=reply.position)


COUNT_ITEMS, GET_FACETS, LIST_ITEMS = CountItems(), GetFacets(), ListItems()
DELETE_MATCHING = DeleteMatching()
