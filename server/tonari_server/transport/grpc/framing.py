"""What gRPC adds to HTTP/2: a prefix for each message, a timeout, and a status."""

import base64
import functools
import math
import struct
import urllib.parse
from typing import Any, TypeAlias

from tonari._wire.status import STATUS_DETAILS, to_status
from tonari.errors import InvalidQueryError, TonariError
from tonari_server.transport.calls import too_large

Headers: TypeAlias = tuple[tuple[bytes, bytes], ...]

HEAD: Headers = (
    (b":status", b"200"),
    (b"content-type", b"application/grpc"),
    (b"grpc-accept-encoding", b"identity,deflate,gzip"),
)
OK: Headers = ((b"grpc-status", b"0"),)
NOT_GRPC: Headers = ((b":status", b"415"),)
ENDED_EARLY = "The call ended before its request had arrived."

PREFIX = struct.Struct(">BI")
"""It says whether the message is compressed, and how long it is."""

_TYPES = (b"application/grpc", b"application/grpc+proto")
_UNITS = {b"H": 3600.0, b"M": 60.0, b"S": 1.0, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")


def is_grpc(headers: dict[bytes, bytes]) -> bool:
    kind = headers.get(b"content-type", b"")
    return headers[b":method"] == b"POST" and (kind in _TYPES or kind.partition(b";")[0] in _TYPES)


def seconds(timeout: bytes) -> float:
    """Reads a grpc-timeout. One that cannot be read is ignored, as grpcio ignores it."""
    digits, unit = timeout[:-1], _UNITS.get(timeout[-1:])
    return int(digits) * unit if unit and digits.isdigit() and len(digits) < 20 else math.inf


def message_end(data: bytes | bytearray, max_bytes: int) -> int:
    """Returns where the first message in `data` ends, or 0 if it has not all come."""
    if len(data) < PREFIX.size:
        return 0
    flag, size = PREFIX.unpack_from(data)
    if flag > 1:
        raise InvalidQueryError("The bytes sent are not a gRPC message.")
    if size > max_bytes:
        raise too_large(max_bytes)
    end: int = PREFIX.size + size
    return end if len(data) >= end else 0


def failure(error: TonariError) -> Headers:
    """Returns the trailers of a call that failed."""
    kind: Any = type(error)
    return _failure(kind, str(error))


@functools.lru_cache(16)
def _failure(kind: type[TonariError], text: str) -> Headers:
    """The result is kept, since a flood is refused in the same words again and again."""
    status = to_status(kind(text))
    return (
        (b"grpc-status", b"%d" % status.code),
        (b"grpc-message", urllib.parse.quote(status.message, _UNESCAPED).strip().encode()),
        (STATUS_DETAILS.encode(), base64.b64encode(status.SerializeToString()).rstrip(b"=")),
    )
