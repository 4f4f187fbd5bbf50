"""The RPCs on named key sets."""

from collections.abc import Sequence
from typing import NamedTuple

from tonari._core.cost import Cost, IndexSize, lookup_cost
from tonari._core.values import as_count, as_key, as_keys, as_name, as_number
from tonari._wire import queries
from tonari._wire.rpc import Rpc
from tonari.errors import InvalidQueryError, quote, quote_some
from tonari.v1 import search_pb2 as pb

LONGEST_SET_NAME = 200
LONGEST_TTL = 1e10

_ACTIONS = ("update", "update", "replace", "delete")
"""The actions, by their numbers in the proto."""


class SetChange(NamedTuple):
    """One atomic change to one key set."""

    name: str
    action: str
    """"update", "replace" (with `add`) or "delete"."""
    add: Sequence[str] = ()
    remove: Sequence[str] = ()
    ttl: float | None = None
    keep_last: int | None = None


class SetListing(NamedTuple):
    """Which sets to list."""

    prefix: str = ""
    limit: int | None = None


def check_set_name(name: object) -> str:
    if len(checked := as_name(name, "A set")) > LONGEST_SET_NAME or not checked.isprintable():
        raise InvalidQueryError(
            f"A set's name is at most {LONGEST_SET_NAME} printable characters, not {quote(name)}."
        )
    return checked


def check_set_listing(prefix: object, limit: object) -> SetListing:
    if not isinstance(prefix, str):
        raise InvalidQueryError(f"prefix is the start of a set's name, not {quote(prefix)}.")
    return SetListing(as_key(prefix, "prefix"), None if limit is None else as_count(limit, "limit"))


def check_set_change(
    name: object,
    action: str,
    add: object = (),
    remove: object = (),
    ttl: object = None,
    keep_last: object = None,
) -> SetChange:
    change = SetChange(
        check_set_name(name),
        action,
        as_keys(add, "add"),
        as_keys(remove, "remove"),
        None if ttl is None else as_number(ttl, "ttl"),
        None if keep_last is None else as_count(keep_last, "keep_last"),
    )
    if change.ttl is not None and not 0 < change.ttl <= LONGEST_TTL:
        raise InvalidQueryError(
            f"ttl is seconds from now, above 0 and at most {LONGEST_TTL:g}, not {change.ttl:g}."
        )
    if action != "update" and not (ttl is None and keep_last is None):
        raise InvalidQueryError(f"ttl and keep_last mean nothing when the action is {action}.")
    if (change.remove and action != "update") or (change.add and action == "delete"):
        raise InvalidQueryError(f"The keys given mean nothing when the action is {action}.")
    if change.remove and (both := set(change.add).intersection(change.remove)):
        raise InvalidQueryError(f"Both add and remove hold {quote_some(sorted(both))}.")
    return change


class UpdateSet(Rpc[SetChange, int]):
    """Changes a set. The reply is its new size."""

    request, response, writes = pb.UpdateSetRequest, pb.UpdateSetResponse, True
    reply_fields = ("size",)

    def cost(self, call: SetChange, size: IndexSize) -> Cost:
        return lookup_cost(keys=len(call.add) + len(call.remove))

    def write_call(self, call: SetChange, message: pb.UpdateSetRequest) -> None:
        super().write_call(call._replace(action=f"SET_ACTION_{call.action.upper()}"), message)

    def read_call(self, message: pb.UpdateSetRequest) -> SetChange:
        if message.action not in range(len(_ACTIONS)):
            raise InvalidQueryError(f"There is no set action {message.action}.")
        add, remove = queries.read_keys(message.add), queries.read_keys(message.remove)
        bounds = queries.read_field(message, "ttl"), queries.read_field(message, "keep_last")
        return check_set_change(message.name, _ACTIONS[message.action], add, remove, *bounds)


class ListSets(Rpc[SetListing, dict[str, int]]):
    """Each set's size, by name."""

    request, response, writes = pb.ListSetsRequest, pb.ListSetsResponse, False
    reply_fields = ("sizes",)

    def cost(self, call: SetListing, size: IndexSize) -> Cost:
        # Only the store knows how many there are.
        return Cost(reads_sets=True)


class GetSet(Rpc[str, list[str]]):
    """One set's keys, oldest first."""

    request, response, writes = pb.GetSetRequest, pb.GetSetResponse, False
    reply_fields = ("keys",)

    def cost(self, call: str, size: IndexSize) -> Cost:
        return Cost(reads_sets=True)

    def write_call(self, call: str, message: pb.GetSetRequest) -> None:
        message.name = call

    def read_call(self, message: pb.GetSetRequest) -> str:
        return check_set_name(message.name)


UPDATE_SET, LIST_SETS, GET_SET = UpdateSet(), ListSets(), GetSet()
