"""The RPCs that change a live index's items, and that read what changes."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from tonari._core.cost import WORK_PER_ATTRIBUTE, WORK_PER_KEY, Cost, IndexSize, lookup_cost
from tonari._core.items import ItemChange, Values, check_change
from tonari._core.values import as_names
from tonari._wire import queries
from tonari._wire.rpc import Rpc
from tonari.errors import InvalidQueryError, quote
from tonari.v1 import search_pb2 as pb


class Written(NamedTuple):
    """How many items a write changed, the log's position after it, and an upsert's space."""

    items: int
    position: int
    space: str = ""


NOT_YET = Written(-1, 0)
"""A shard answers this for a write that it has not made, and that is to be sent again."""
OUTDATED = Written(-2, 0)
"""This answers a write that was not made, because its items have changed since its `read_at`."""


def _check_filled(attributes: list[dict[str, Any] | None]) -> None:
    values = [value for it in attributes for value in (it or {}).values()]
    if None in values or [] in values or ({} in attributes and not values):
        raise InvalidQueryError(
            "An item's attributes, or one of their values, are empty, which is what Node's "
            "proto-loader makes of any other shape than {values: {price: {number: 20}, "
            'colours: {tags: {values: ["red"]}}}}. To remove a value, send {text: ""}.'
        )


class _ChangeItems(Rpc[ItemChange, Written]):
    """What the three writes share."""

    writes, logged = True, True
    reply_fields: tuple[str, ...] = "count", "position"
    action: ClassVar[str]

    def cost(self, call: ItemChange, size: IndexSize) -> Cost:
        return lookup_cost(keys=len(call.keys))

    def write_reply(self, reply: Written) -> Any:
        return self.response(**dict(zip(self.reply_fields, reply, strict=False)))

    def write_call(self, call: ItemChange, message: Any) -> None:
        message.write_id = call.write_id
        if call.version:
            message.version = call.version
        message.types.update(call.declared)
        message.forgotten.extend(call.forgotten)
        message.vacant_at = call.vacant_at
        if call.read_at is not None:
            message.read_at = call.read_at
        for at, key in enumerate(call.keys):
            item = message.items.add(key=key)
            if call.vectors is not None:
                queries.write_vector(call.vectors[at], item.vector)
            if call.attributes and (values := call.attributes[at]) is not None:
                item.attributes.SetInParent()
                queries.write_attributes(values, item.attributes.values)

    def read_call(self, message: Any) -> ItemChange:
        keys, vectors, attributes = [], [], []
        has_vectors = self.action == "upsert" and any(it.HasField("vector") for it in message.items)
        for item in message.items:
            if item.HasField("vector") != has_vectors:
                fault = "has no vector, and others do" if has_vectors else "has a vector. Upsert it"
                raise InvalidQueryError(f"The item {quote(item.key)} {fault}.")
            keys.append(item.key)
            vectors.append(queries.read_vector(item.vector))
            given = item.HasField("attributes")
            attributes.append(queries.read_attributes(item.attributes.values) if given else None)
        if queries.may_have_lost_fields():
            _check_filled(attributes)
        # Then no later step looks for values, item by item.
        is_bare = self.action == "upsert" and attributes.count(None) == len(keys)
        parts = (
            keys,
            vectors if has_vectors else None,
            None if is_bare else attributes,
            message.version or None,
            message.write_id,
            dict(message.types),
        )
        change = check_change(self.action, *parts)
        return change._replace(
            forgotten=message.forgotten[:],
            vacant_at=message.vacant_at,
            read_at=queries.read_field(message, "read_at"),
        )


class UpsertItems(_ChangeItems):
    """Adds items, or replaces their vectors."""

    request, response, action = pb.UpsertItemsRequest, pb.UpsertItemsResponse, "upsert"
    reply_fields = "count", "position", "space"

    def write_call(self, call: ItemChange, message: pb.UpsertItemsRequest) -> None:
        super().write_call(call, message)
        message.space = call.space

    def read_call(self, message: pb.UpsertItemsRequest) -> ItemChange:
        return super().read_call(message)._replace(space=message.space)


class UpdateAttributes(_ChangeItems):
    """Changes some of the items' attributes."""

    request, response, action = pb.UpdateAttributesRequest, pb.UpdateAttributesResponse, "update"


class DeleteItems(_ChangeItems):
    """Deletes items."""

    request, response, action = pb.DeleteItemsRequest, pb.DeleteItemsResponse, "delete"

    def write_call(self, call: ItemChange, message: pb.DeleteItemsRequest) -> None:
        message.MergeFrom(self.request(keys=call.keys, write_id=call.write_id, absent=call.absent))

    def read_call(self, message: pb.DeleteItemsRequest) -> ItemChange:
        keys = queries.read_keys(message.keys)
        change = check_change(self.action, keys, write_id=message.write_id)
        return change._replace(absent=min(max(message.absent, 0), len(keys)))


class Describe(NamedTuple):
    """Keys or aliases, and the attributes wanted of them: with no names, all."""

    keys: Sequence[str]
    names: tuple[str, ...]
    version: str = ""


class Described(NamedTuple):
    """Each key's attributes."""

    items: list[Values]
    version: str


class GetAttributes(Rpc[Describe, Described]):
    """Gives chosen items' attributes."""

    request, response, writes = pb.GetAttributesRequest, pb.GetAttributesResponse, False

    def cost(self, call: Describe, size: IndexSize) -> Cost:
        each = WORK_PER_KEY + (len(call.names) or size.attributes) * WORK_PER_ATTRIBUTE
        return Cost(len(call.keys) * each, len(call.keys))

    def read_call(self, message: pb.GetAttributesRequest) -> Describe:
        names = as_names(message.names, "names")
        return Describe(queries.read_keys(message.keys), names, message.version)

    def write_reply(self, reply: Described) -> pb.GetAttributesResponse:
        message = pb.GetAttributesResponse(version=reply.version)
        for values in reply.items:
            queries.write_attributes(values, message.items.add().values)
        return message

    def read_reply(self, message: pb.GetAttributesResponse) -> Described:
        items = [queries.read_attributes(it.values) for it in message.items]
        return Described(items, message.version)


class RowBounds(NamedTuple):
    """The source rows to count up to, and the attributes to test for vacancy, `ignoring` keys."""

    before: Sequence[int] = ()
    version: str = ""
    attributes: Sequence[str] = ()
    ignoring: Sequence[str] = ()


class Counted(NamedTuple):
    """How many of a shard's items come before each bound; then as in `IndexInfo`."""

    counts: list[int]
    position: int
    changes: int
    attributes: dict[str, str]
    declared_types: dict[str, str]
    vacant: list[str]
    """Those of the attributes asked about that no item has a value for."""


class CountRows(Rpc[RowBounds, Counted]):
    """Tells a router what a shard of a live index holds now."""

    request, response, writes = pb.CountRowsRequest, pb.CountRowsResponse, False

    def cost(self, call: RowBounds, size: IndexSize) -> Cost:
        return Cost((len(call.before) + len(call.attributes) + len(call.ignoring)) * WORK_PER_KEY)


UPSERT_ITEMS, UPDATE_ATTRIBUTES, DELETE_ITEMS = UpsertItems(), UpdateAttributes(), DeleteItems()
GET_ATTRIBUTES, COUNT_ROWS = GetAttributes(), CountRows()
WRITES = {it.action: it for it in (UPSERT_ITEMS, UPDATE_ATTRIBUTES, DELETE_ITEMS)}
