"""A record's stamp, which also says when it was written and to which copy of the log."""

import os
import secrets
import socket
import time

import xxhash

from tonari_index.changes.log.records import ItemLog


def stamp_for(log: ItemLog) -> str:
    return f"{time.time_ns():x}.{_tag(log)}.{secrets.token_hex(4)}"


def time_of(stamp: str) -> int:
    """Gives 0 for a stored stamp that has no time, and so is older than any that has."""
    return int(stamp.partition(".")[0], 16) if "." in stamp else 0


def was_written_to(stamp: str, log: ItemLog) -> bool:
    """Tells a file that was restored from a copy of it, whose own writes may be older too."""
    return log.is_remote or stamp.split(".")[1:2] == [_tag(log)]


def _tag(log: ItemLog) -> str:
    place = "" if log.is_remote else f"{socket.gethostname()} {log.store.place}"
    return xxhash.xxh32_hexdigest(os.fsencode(place))
