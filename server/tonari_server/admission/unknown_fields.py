"""A request is refused if it has a field that this server does not know, such as a newer filter."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tonari.errors import InvalidQueryError

_BYTES_PER_VISIT = 8_192


def refuse_unknown(message: Message, data: bytes) -> None:
    """Raises if `message`, which was parsed from `data`, has an unknown field at any depth."""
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
            raise InvalidQueryError(
                f"This server does not know field {number} of {name}, and will not ignore it. "
                f"Upgrade the server, or leave that option out."
            )


def _parts(message: Any) -> Iterator[Any]:
    """Yields the message, and every message in it."""
    yield message
    for field, value in message.ListFields():
        if isinstance(value, Message):
            yield from _parts(value)
        elif field.message_type:
            for item in value.values() if isinstance(value, Mapping) else value:
                if isinstance(item, Message):
                    yield from _parts(item)
