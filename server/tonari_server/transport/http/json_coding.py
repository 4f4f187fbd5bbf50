"""Messages in protobuf's JSON form, turned into its binary form and back."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, struct_pb2
from protobuf.wkt import FileDescriptorSet

from tonari._core.cost import FREE
from tonari._core.strict_json import StrictJson
from tonari._wire.fields import UnknownFieldError
from tonari._wire.rpc import RPCS, Rpc
from tonari.errors import InvalidQueryError, LimitError, quote
from tonari.v1 import search_pb2 as pb
from tonari_server.admission.lanes import MOST_BYTES_ON_LOOP, Work, lane_for

# A value may be spelt in two bytes, and takes hundreds while it is read.
BYTES_PER_VALUE = 16
_LONGEST_CAUSE = 200
_UNKNOWN = re.compile(r"cannot decode (?:\w+\.)*(\w+) from JSON: key: '(.*)' is unknown", re.DOTALL)


class Json:
    """A `Coding`."""

    def __init__(self, most_bytes: int) -> None:
        self._most_values = most_bytes // BYTES_PER_VALUE
        files, rivals = _described()
        types: Any = FileDescriptorSet.from_binary(files.SerializeToString()).to_registry().message
        self._strict = StrictJson("The request", rivals)
        self._requests = {it: types(it.request.DESCRIPTOR.full_name).type for it in RPCS.values()}
        self._replies = {it: types(it.response.DESCRIPTOR.full_name).type for it in RPCS.values()}

    def decode(self, rpc: Rpc[Any, Any], data: bytes) -> bytes | Work:
        is_short = len(data) <= MOST_BYTES_ON_LOOP
        return self._read(rpc, data) if is_short else _in_lane(self._read, rpc, data)

    def encode(self, rpc: Rpc[Any, Any], reply: bytes) -> bytes | Work:
        is_short = len(reply) <= MOST_BYTES_ON_LOOP
        return self._write(rpc, reply) if is_short else _in_lane(self._write, rpc, reply)

    def _read(self, rpc: Rpc[Any, Any], data: bytes) -> bytes:
        most = self._most_values
        if len(data) > most and sum(map(data.count, (b",", b"[", b"{"))) > most:
            raise LimitError(
                f"The request holds over {most:,} JSON values, one for each {BYTES_PER_VALUE} "
                f"bytes of --max-message-mb. Ask for less at a time, send protobuf, or raise the "
                f"limit."
            )
        try:
            text = data.removeprefix(BOM_UTF8).decode()
            # Of a name that is given twice, the library would keep one in silence.
            self._strict.read(text)
            binary: bytes = self._requests[rpc].from_json(text).to_binary()
        except InvalidQueryError:
            raise
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise _explained(rpc, error) from None
        return binary

    def _write(self, rpc: Rpc[Any, Any], reply: bytes) -> bytes:
        text: str = self._replies[rpc].from_binary(reply).to_json()
        return text.encode()


def _in_lane(
    step: Callable[[Rpc[Any, Any], bytes], bytes], rpc: Rpc[Any, Any], data: bytes
) -> Work:
    yield lane_for(len(data), FREE, 0)
    return step(rpc, data)


def _explained(rpc: Rpc[Any, Any], error: Exception) -> InvalidQueryError:
    if unknown := _UNKNOWN.fullmatch(str(error)):
        return UnknownFieldError(
            f"This server does not know the field {quote(unknown[2])} of {unknown[1]}, and will "
            f"not ignore it. Check its spelling against `tonari proto`, or upgrade the server."
        )
    cause = str(error)[:_LONGEST_CAUSE]
    return InvalidQueryError(f"The JSON sent is not a {rpc.name}Request: {cause}.")


def _described() -> tuple[Any, dict[str, str]]:
    """The contract, and the pairs of names that an object may have only one of."""
    files, rivals = descriptor_pb2.FileDescriptorSet(), {}
    for module in (struct_pb2, pb):
        file = files.file.add()
        file.ParseFromString(module.DESCRIPTOR.serialized_pb)
        # Python's stubs leave out the JSON names, which its own library works out.
        parts = list(file.message_type)
        for part in parts:
            parts += part.nested_type
            for field in part.field:
                field.json_name = re.sub(r"_(.)", lambda it: it[1].upper(), field.name)
                if field.json_name != field.name:
                    rivals[field.name] = field.json_name
    for message in pb.DESCRIPTOR.message_types_by_name.values():
        choices = ([it.name for it in oneof.fields] for oneof in message.oneofs)
        rivals |= {names[0]: names[1] for names in choices if len(names) == 2}
    return files, rivals
