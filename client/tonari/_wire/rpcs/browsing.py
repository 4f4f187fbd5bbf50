"""The RPCs that show what an index holds, to someone who does not yet know what to ask."""

from collections.abc import Sequence
from typing import NamedTuple

from tonari._core.cost import Cost, IndexSize, lookup_cost, pass_over
from tonari._core.values import as_count, as_key
from tonari._wire.rpc import Rpc
from tonari._wire.rpcs.filters import GET_FACETS, Faceting, Value
from tonari.errors import InvalidQueryError, quote
from tonari.v1 import search_pb2 as pb

MAX_TYPED_CHARACTERS, MAX_TYPED_WORDS = 1_000, 60


class KeyPrefix(NamedTuple):
    """How the wanted keys start."""

    prefix: str
    limit: int = 20
    users: bool = False
    version: str = ""


def check_prefix(prefix: object, limit: object) -> KeyPrefix:
    if not isinstance(prefix, str):
        raise InvalidQueryError(f"prefix is the start of a key, as a string, not {quote(prefix)}.")
    return KeyPrefix(as_key(prefix, "prefix"), as_count(limit, "limit"))


class FindKeys(Rpc[KeyPrefix, list[str]]):
    """Gives the first keys that start with a prefix, in source row order."""

    request, response, writes = pb.FindKeysRequest, pb.FindKeysResponse, False
    reply_fields = ("keys",)

    def cost(self, call: KeyPrefix, size: IndexSize) -> Cost:
        return lookup_cost(
            keys=min(call.limit, size.rows), scanned=pass_over(size), users=call.users
        )


class TypedText(NamedTuple):
    """What a user has typed so far, and the attributes to look in besides the keys."""

    text: str
    attributes: Sequence[str] = ()
    limit: int = 20
    version: str = ""


class FoundItems(NamedTuple):
    """Items in the order of their ranks, and then of their ordinals."""

    keys: Sequence[str]
    ranks: Sequence[int]
    ordinals: Sequence[int]


class FindItems(Rpc[TypedText, FoundItems]):
    """Gives the items that best match some words, or the starts of words."""

    request, response, writes = pb.FindItemsRequest, pb.FindItemsResponse, False

    def cost(self, call: TypedText, size: IndexSize) -> Cost:
        scanned = pass_over(size) * (1 + min(len(call.attributes), size.attributes))
        cost = lookup_cost(keys=min(call.limit, size.rows), scanned=scanned)
        return cost._replace(scans_text=True)

    def read_call(self, message: pb.FindItemsRequest) -> TypedText:
        if len(message.text) > MAX_TYPED_CHARACTERS:
            raise InvalidQueryError(
                f"text has more than {MAX_TYPED_CHARACTERS:,} characters. Give a few words."
            )
        return super().read_call(message)


class ValueSummary(NamedTuple):
    """What the items hold in one attribute."""

    range: tuple[float, float] | None = None
    counts: Sequence[tuple[str, int]] = ()
    has_more: bool = False


class Summarise(NamedTuple):
    """An attribute, and the most of its values that are wanted. Those are its facets."""

    name: str
    limit: int = 100
    version: str = ""

    def as_facets(self) -> Faceting:
        return Faceting(self.name, limit=as_count(self.limit + 1, "limit"), version=self.version)

    def of_facets(self, counts: Sequence[tuple[Value, int]]) -> ValueSummary:
        shown = [(str(value), count) for value, count in counts[: self.limit]]
        return ValueSummary(None, shown, len(counts) > self.limit)


class SummariseAttribute(Rpc[Summarise, ValueSummary]):
    """Gives an attribute's range, or its most common values."""

    request, response, writes = pb.SummariseAttributeRequest, pb.SummariseAttributeResponse, False

    def cost(self, call: Summarise, size: IndexSize) -> Cost:
        return GET_FACETS.cost(Faceting(call.name, limit=call.limit), size)

    def write_reply(self, reply: ValueSummary) -> pb.SummariseAttributeResponse:
        lowest, highest = reply.range or (None, None)
        values = [pb.ValueCount(value=value, count=count) for value, count in reply.counts]
        return pb.SummariseAttributeResponse(
            lowest=lowest, highest=highest, values=values, has_more=reply.has_more
        )

    def read_reply(self, message: pb.SummariseAttributeResponse) -> ValueSummary:
        ends = (message.lowest, message.highest) if message.HasField("lowest") else None
        return ValueSummary(ends, [(it.value, it.count) for it in message.values], message.has_more)


FIND_KEYS, FIND_ITEMS, SUMMARISE_ATTRIBUTE = FindKeys(), FindItems(), SummariseAttribute()
