"""The RPCs on named key sets."""

from collections.abc import Sequence
from typing import NamedTuple

from tonari._core.cost import Cost, IndexSize, lookup_cost
from tonari._core.values import as_keys, as_name
from tonari._wire import queries
from tonari._wire.rpc import Rpc
from tonari.errors import InvalidQueryError, quote, quote_some
from tonari.v1 import search_pb2 as pb

LONGEST_SET_NAME = 200

_ACTIONS = ("update", "update", "replace", "delete")
"""By their numbers in the proto."""


class SetChange(NamedTuple):
    """One atomic change to one key set."""

    name: str
    action: str
    """"update", "replace" (with `add`) or "delete"."""
    add: Sequence[str] = ()
    remove: Sequence[str] = ()


def check_set_change(name: object, action: str, add: object = (), remove: object = ()) -> SetChange:
    change = SetChange(
        as_name(name, "A set"), action, as_keys(add, "add"), as_keys(remove, "remove")
    )
    if len(change.name) > LONGEST_SET_NAME or not change.name.isprintable():
        raise InvalidQueryError(
            f"A set's name is at most {LONGEST_SET_NAME} printable characters, not {quote(name)}."
        )
    if (change.remove and action != "update") or (change.add and action == "delete"):
        raise InvalidQueryError(f"The keys given mean nothing when the action is {action}.")
    if change.remove and (both := set(change.add).intersection(change.remove)):
        raise InvalidQueryError(f"Both add and remove hold {quote_some(sorted(both))}.")
    return change


class UpdateSet(Rpc[SetChange, int]):
    """Changes a set. The reply is its new size."""

    request, response, writes = pb.UpdateSetRequest, pb.UpdateSetResponse, True

    def cost(self, call: SetChange, size: IndexSize) -> Cost:
        return lookup_cost(keys=len(call.add) + len(call.remove))

    def write_call(self, call: SetChange, message: pb.UpdateSetRequest) -> None:
        action = f"SET_ACTION_{call.action.upper()}"
        message.MergeFrom(
            pb.UpdateSetRequest(name=call.name, action=action, add=call.add, remove=call.remove)
        )

    def read_call(self, message: pb.UpdateSetRequest) -> SetChange:
        if message.action not in range(len(_ACTIONS)):
            raise InvalidQueryError(f"There is no set action {message.action}.")
        add, remove = queries.read_keys(message.add), queries.read_keys(message.remove)
        return check_set_change(message.name, _ACTIONS[message.action], add, remove)

    def write_reply(self, reply: int) -> pb.UpdateSetResponse:
        return pb.UpdateSetResponse(size=reply)

    def read_reply(self, message: pb.UpdateSetResponse) -> int:
        return message.size


class ListSets(Rpc[None, dict[str, int]]):
    """Each set's size, by name."""

    request, response, writes = pb.ListSetsRequest, pb.ListSetsResponse, False

    def cost(self, call: None, size: IndexSize) -> Cost:
        # Only the store knows how many there are.
        return Cost(reads_sets=True)

    def write_call(self, call: None, message: pb.ListSetsRequest) -> None:
        pass

    def read_call(self, message: pb.ListSetsRequest) -> None:
        pass

    def write_reply(self, reply: dict[str, int]) -> pb.ListSetsResponse:
        return pb.ListSetsResponse(sizes=reply)

    def read_reply(self, message: pb.ListSetsResponse) -> dict[str, int]:
        return dict(message.sizes)


UPDATE_SET, LIST_SETS = UpdateSet(), ListSets()
