"""Fields that only one end of a connection knows, as when a fleet is half upgraded.

A server refuses them, and says in each reply or error whether it knew every field. Only the first
release ignores them instead, so an answer that does not say holds only for that release's fields.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tonari.errors import InvalidQueryError

FIRST_RELEASE = {
    "MostSimilarRequest": 2,
    "BatchMostSimilarRequest": 2,
    "GetInfoRequest": 1,
    "GetVectorsRequest": 4,
    "GetMeanVectorsRequest": 4,
    "GetScoresRequest": 4,
    "ListCloserRequest": 6,
    "ListKeysRequest": 4,
    "UpdateSetRequest": 5,
    "ListSetsRequest": 1,
    "Query": 21,
    "Input": 3,
    "Vector": 1,
    "KeyList": 1,
}
"""The last field that it knows, of each message in a request. This never changes."""

ALL_FIELDS = "/all-fields"
"""Ends the index's name in a write that has a newer field. Later servers take it off, and the
first release finds no such index. Asking first would not do: the next call may reach another."""

_BYTES_PER_VISIT = 8_192


class UnknownFieldError(InvalidQueryError):
    """A server is too old for a field. Its status says so, and the client tries a newer replica."""


def refuse_unknown(message: Message, data: bytes) -> None:
    """`message` was parsed from `data`."""
    # Writing it again in C is quicker than visiting its parts in Python, unless they are few for
    # its length, as in a long list of keys.
    most = len(data) // _BYTES_PER_VISIT
    if not most or next(islice(_parts(message), most, None), None) is not None:
        message.DiscardUnknownFields()
        if (known := message.SerializeToString()) == data:
            return
        # Another library may just have written the same fields in another way.
        message = message.FromString(data)
        if message.ByteSize() == len(known):
            return
    for part in _parts(message):
        if unknown := UnknownFieldSet(part):
            number, name = unknown[0].field_number, part.DESCRIPTOR.name
            raise UnknownFieldError(
                f"This server does not know field {number} of {name}, and will not ignore it. "
                f"Upgrade the server, or leave that option out."
            )


def newer_field(message: Message) -> str | None:
    """The name of a field in use that the first release would ignore."""
    for part in _parts(message):
        if last := FIRST_RELEASE.get(part.DESCRIPTOR.name):
            for field, _ in part.ListFields():
                if field.number > last:
                    return str(field.name)
    return None


def _parts(message: Any) -> Iterator[Any]:
    """The message, and every message in it."""
    yield message
    for field, value in message.ListFields():
        if isinstance(value, Message):
            yield from _parts(value)
        elif field.message_type:
            for item in value.values() if isinstance(value, Mapping) else value:
                if isinstance(item, Message):
                    yield from _parts(item)
