"""Requests that are compressed. No reply is: it would cost more than it saves on a fast network."""

import zlib
from collections.abc import Callable

from tonari.errors import InvalidQueryError, quote
from tonari_server.admission.lanes import LONG, MAX_BYTES_IN_SHORT, MAX_BYTES_ON_LOOP, SHORT, Work
from tonari_server.transport.calls import UnimplementedError, too_large

# zlib then takes the header of either.
_EITHER = zlib.MAX_WBITS | 32
# zlib copies whatever it was given beyond a member's end, so it is given little at a time.
_BYTES_PER_STEP = 16 << 10
# Each member after the first counts for this much more, or millions of empty ones would be free.
_BYTES_PER_MEMBER = 256


def decompressor(name: bytes, max_bytes: int) -> Callable[[object, bytes], Work]:
    if name not in (b"gzip", b"deflate"):
        raise UnimplementedError(
            f"A compressed request must be in gzip or deflate, not {quote(name.decode('latin-1'))}."
        )
    return lambda _, data: _inflate(data, max_bytes)


def _inflate(data: bytes, max_bytes: int) -> Work:
    """Inflates a request afresh in each lane that it outgrows, as its size shows only then."""
    lanes = (MAX_BYTES_ON_LOOP, SHORT), (MAX_BYTES_IN_SHORT, LONG), (max_bytes, "")
    for room, next_lane in lanes:
        if len(data) <= room and (whole := _inflate_within(data, min(room, max_bytes))) is not None:
            return whole
        if room >= max_bytes:
            break
        yield next_lane
    raise too_large(max_bytes)


def _inflate_within(data: bytes, room: int) -> bytes | None:
    """Joins all the members that gzip allows, or gives `None` if they need more than `room`."""
    inflater, parts, at = zlib.decompressobj(_EITHER), [], 0
    while at < len(data):
        if inflater.eof:
            if (room := room - _BYTES_PER_MEMBER) < 0:
                return None
            inflater = zlib.decompressobj(_EITHER)
        step = data[at : at + _BYTES_PER_STEP]
        try:
            parts.append(inflater.decompress(step, room + 1))
        except zlib.error as error:
            raise InvalidQueryError(
                f"The request is not compressed as it says ({error})."
            ) from None
        if (room := room - len(parts[-1])) < 0:
            return None
        at += len(step) - len(inflater.unused_data)
    # An empty request need not be compressed.
    if data and not inflater.eof:
        raise InvalidQueryError("The compressed request is cut short.")
    return b"".join(parts)
