"""A cursor is a place in one build's order of items, as text that its holder cannot misread."""

import base64
import json
import zlib

from tonari.errors import InvalidQueryError, quote

_CHECKSUM_BYTES = 4
_START_AGAIN = "To start again, leave the cursor out."


def write_cursor(name: str, version: str, ordinal: int) -> str:
    """Gives the cursor of the items whose ordinals are this one or later."""
    data = json.dumps([name, version, ordinal], separators=(",", ":")).encode()
    checksum = zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
    return base64.urlsafe_b64encode(data + checksum).decode().rstrip("=")


def read_cursor(cursor: str, name: str, version: str) -> int:
    """Gives its ordinal, or 0 for no cursor. Only the build that gave it has the same order."""
    if not cursor:
        return 0
    try:
        data = base64.urlsafe_b64decode(cursor + "==")[:-_CHECKSUM_BYTES]
        its_name, its_version, ordinal = json.loads(data)
        is_whole = type(ordinal) is int and 0 <= ordinal < 2**62
        is_whole = is_whole and write_cursor(its_name, its_version, ordinal) == cursor
    except (ValueError, TypeError, RecursionError):
        is_whole = False
    if not is_whole:
        raise InvalidQueryError(
            f"The cursor {quote(cursor)} is damaged, or is no cursor. Pass the cursor of the page "
            f"before, whole and unchanged. {_START_AGAIN}"
        )
    # A version's name is a checksum, so a copy of the index under another name takes it too.
    if its_version != version:
        other = "index" if its_name != name else "build, or another index of the same name"
        raise InvalidQueryError(
            f"The cursor is from another {other}: version {quote(its_version)} of "
            f"{quote(its_name)}. This is version {version} of {quote(name)}, whose items are in "
            f"another order. {_START_AGAIN}"
        )
    return int(ordinal)
