"""Messages in protobuf's JSON form, turned into its binary form and back."""

import functools
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, struct_pb2
from protobuf import message_from_json_value
from protobuf.wkt import FileDescriptorSet

from tonari._core.cost import FREE
from tonari._core.strict_json import StrictJson
from tonari._wire.neighbors import columns_of
from tonari._wire.queries import MAPPINGS
from tonari._wire.rpc import Rpc
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR
from tonari.errors import InvalidQueryError, LimitError, quote
from tonari.v1 import search_pb2 as pb
from tonari_server.admission.lanes import MAX_BYTES_ON_LOOP, Work, lane_for

# A value may be spelt in two bytes, and takes hundreds while it is read.
BYTES_PER_VALUE = 16
# A shorter reply seldom has a page that is long enough to be written by columns.
MIN_PAGE_BYTES = 1_024
_LONGEST_CAUSE = 200
_UNKNOWN = re.compile(r"cannot decode (?:\w+\.)*(\w+) from JSON: key: '(.*)' is unknown", re.DOTALL)


class _JsonField(NamedTuple):
    """What the contract says of one field."""

    name: str
    place: str
    """Its name, or that of its oneof. An object may fill each place once."""
    message: Any
    """The descriptor of the messages that it holds, if it holds any."""
    is_map: bool


class Json:
    """Has the two `Coder`s of a call in JSON."""

    def __init__(self, max_bytes: int) -> None:
        self._max_values = max_bytes // BYTES_PER_VALUE
        types: Any = FileDescriptorSet.from_binary(_contract()).to_registry().message
        self._strict = StrictJson("The request")
        self._type = functools.cache(lambda descriptor: types(descriptor.full_name).type)

    def decode(self, rpc: Rpc[Any, Any], data: bytes) -> Work:
        if len(data) > MAX_BYTES_ON_LOOP:
            yield lane_for(len(data), FREE, 0)
        most = self._max_values
        if len(data) > most and sum(map(data.count, (b",", b"[", b"{"))) > most:
            raise LimitError(
                f"The request holds over {most:,} JSON values, one for each {BYTES_PER_VALUE} "
                f"bytes of --max-message-mb. Ask for less at a time, send protobuf, or raise the "
                f"limit."
            )
        try:
            given = self._strict.read(data.removeprefix(BOM_UTF8).decode())
            checked = _checked(given, request := rpc.request.DESCRIPTOR)
            binary: bytes = message_from_json_value(self._type(request), checked).to_binary()
        except InvalidQueryError:
            raise
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise _explained(rpc, error) from None
        return binary

    def encode(self, rpc: Rpc[Any, Any], reply: bytes) -> Work:
        if len(reply) > MAX_BYTES_ON_LOOP:
            yield lane_for(len(reply), FREE, 0)
        if len(reply) > MIN_PAGE_BYTES and rpc in (MOST_SIMILAR, BATCH_MOST_SIMILAR):
            return self._pages(rpc, rpc.response.FromString(reply)).encode()
        text: str = self._type(rpc.response.DESCRIPTOR).from_binary(reply).to_json()
        return text.encode()

    def _pages(self, rpc: Rpc[Any, Any], reply: Any) -> str:
        if not rpc.batched:
            return self._with_page(reply)
        answers = ",".join(map(self._with_page, reply.answers))
        reply.ClearField("answers")
        return _joined(f'"answers":[{answers}]', self._text(reply))

    def _with_page(self, holder: Any) -> str:
        """Writes a long page by columns, as the library makes an object of each neighbour."""
        page = holder.result
        columns = columns_of(page)
        if columns is None or columns.attributes or columns.similarity or columns.because:
            return self._text(holder)
        scores = self._numbers(columns.score)
        if precise := columns.precise_score[:]:
            scores = map(',"preciseScore":'.join, zip(scores, map(repr, precise), strict=True))
        pairs = zip(map(encode_basestring, columns.key[:]), scores, strict=True)
        each = '{"key":' + '},{"key":'.join(map(',"score":'.join, pairs)) + "}"
        page.ClearField("neighbors")
        text = _joined(f'"neighbors":[{each}]', self._text(page))
        holder.ClearField("result")
        return _joined(f'"result":{text}', self._text(holder))

    def _numbers(self, floats: Any) -> Iterable[str]:
        """The library writes a number in a fifth of the time that Python takes."""
        text: str = self._type(pb.Vector.DESCRIPTOR)(values=floats[:]).to_json()
        return text[text.index("[") + 1 : text.rindex("]")].split(",")

    def _text(self, message: Any) -> str:
        text: str = (
            self._type(message.DESCRIPTOR).from_binary(message.SerializeToString()).to_json()
        )
        return text


def _joined(field: str, others: str) -> str:
    """Puts a field first in the text of an object."""
    return f"{{{field}{',' * (others != '{}')}{others[1:]}"


def _explained(rpc: Rpc[Any, Any], error: Exception) -> InvalidQueryError:
    if unknown := _UNKNOWN.fullmatch(str(error)):
        return InvalidQueryError(
            f"This server does not know the field {quote(unknown[2])} of {unknown[1]}, and will "
            f"not ignore it. Check its spelling against `tonari proto`, or upgrade the server."
        )
    cause = str(error)[:_LONGEST_CAUSE]
    return InvalidQueryError(f"The JSON sent is not a {rpc.name}Request: {cause}.")


def _checked(given: Any, message: Any) -> Any:
    """Gives a message's JSON without its nulls, and with each Struct as text.

    Of two names that fill one place, the library would keep the last in silence, so they are
    refused here. It is left to the library to refuse an unknown name or a wrong type.
    """
    if not isinstance(given, dict):
        return given
    fields = _fields_of(message)
    checked: dict[str, Any] = {}
    taken: dict[str, str] = {}
    for name, value in given.items():
        if not (field := fields.get(name)):
            checked[name] = value
        elif value is not None:
            if (other := taken.setdefault(field.place, name)) != name:
                raise ValueError(f"one {message.name} has both {quote(other)} and {quote(name)}")
            checked[field.name] = _checked_field(value, field) if field.message else value
    # A Struct would round whole numbers past 2^53, and an empty one is refused. Its text is exact.
    for name in checked.keys() & MAPPINGS.keys() & fields.keys():
        if isinstance(checked[name], dict) and not checked.get(f"{name}_json"):
            checked[f"{name}_json"] = json.dumps(checked.pop(name))
    return checked


def _checked_field(value: Any, field: _JsonField) -> Any:
    if isinstance(value, list):
        return [_checked(it, field.message) for it in value]
    if field.is_map and isinstance(value, dict):
        return {name: _checked(it, field.message) for name, it in value.items()}
    return _checked(value, field.message)


@functools.cache
def _fields_of(message: Any) -> dict[str, _JsonField]:
    """Gives a message's fields under both of their spellings."""
    fields = {}
    for it in message.fields:
        held = it.message_type
        if is_map := bool(held and held.GetOptions().map_entry):
            held = held.fields_by_name["value"].message_type
        if held is struct_pb2.Struct.DESCRIPTOR:
            # Its names are the caller's own, and its nulls are values.
            held = None
        place = (it.containing_oneof or it).name
        fields[it.name] = fields[it.json_name] = _JsonField(it.name, place, held, is_map)
    return fields


def _contract() -> bytes:
    """Gives the proto and what it imports, as a FileDescriptorSet."""
    files = descriptor_pb2.FileDescriptorSet()
    for module in (struct_pb2, pb):
        file = files.file.add()
        file.ParseFromString(module.DESCRIPTOR.serialized_pb)
        # Python's stubs leave out the JSON names, which its own library works out.
        parts = list(file.message_type)
        for part in parts:
            parts += part.nested_type
            for field in part.field:
                field.json_name = re.sub(r"_(.)", lambda it: it[1].upper(), field.name)
    return files.SerializeToString()
