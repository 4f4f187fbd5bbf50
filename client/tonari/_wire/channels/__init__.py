"""The ways in which a client's bytes reach a server: gRPC, and HTTP."""

from abc import ABC, abstractmethod
from typing import Any

from tonari._core.steps import Steps
from tonari._wire.addresses import Endpoint
from tonari._wire.rpc import Rpc

# How long connecting may take before the next replica is tried.
CONNECT_SECONDS = 3
LARGEST_REPLY = 1 << 30


class Channel(ABC):
    """Leads to one worker of one server. It connects when it must, and threads may share it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        # An entry for each call in flight: a list, because threads can change that atomically.
        self.calls: list[None] = []

    @abstractmethod
    def call(self, rpc: Rpc[Any, Any], data: bytes, deadline: float) -> Steps[Any]:
        """Gives the reply's message, or raises `CallError`."""

    def identify(self, rpc: Rpc[Any, Any], data: bytes, deadline: float) -> Steps[Any]:
        """Does as `call` does, and from then on leads to the worker that answered."""
        return self.call(rpc, data, deadline)

    @abstractmethod
    def close(self) -> Steps[None]:
        """Closes its connections, so that the calls in flight fail."""

    @abstractmethod
    def may_close_in_child(self) -> bool:
        """Tells whether closing it after a fork would neither hang nor harm the parent."""
