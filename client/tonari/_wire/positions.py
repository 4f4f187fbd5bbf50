"""Positions in a live index's log, which every request has in the same two fields."""

import time

from tonari.v1 import search_pb2 as pb

# Any replica that can reach the log has followed it long before this.
REMEMBERED_SECONDS = 5.0


def at_position(position: int) -> bytes:
    """Gives the bytes that hold a packed request to a position, when put before it."""
    return pb.GetInfoRequest(at_position=position).SerializeToString()


def min_position(position: int) -> bytes:
    return pb.GetInfoRequest(min_position=position).SerializeToString()


class LatestWrite:
    """Lets a caller see its own write at once, on whichever replica it asks next."""

    def __init__(self) -> None:
        self._position, self._until = 0, 0.0

    def note(self, position: int) -> None:
        now = time.monotonic()
        if position >= self._position or now > self._until:
            self._position, self._until = position, now + REMEMBERED_SECONDS

    def field(self) -> bytes:
        """Gives the bytes that ask for the latest write, when put before a packed request."""
        if not self._position or time.monotonic() > self._until:
            return b""
        return min_position(self._position)
