"""What an RPC declares, and the interface of whatever answers one.

Access, limits, lanes, metrics, the transports and the client all go by the declaration, and know
no RPC by name. The declarations are in `rpcs/`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar, get_args

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from tonari._core.checked_query import CheckedQuery
from tonari._core.cost import FREE, Cost, IndexSize
from tonari._core.steps import Steps
from tonari._core.values import as_count
from tonari._wire.queries import read_field
from tonari.errors import TonariError
from tonari.result import Result

C = TypeVar("C")
R = TypeVar("R")

Answer: TypeAlias = Result | TonariError

SERVICE = "tonari.v1.SearchService"

RPCS: dict[str, "Rpc[Any, Any]"] = {}
"""Every RPC, by name."""


class Rpc(ABC, Generic[C, R]):
    """Declares a call `C` and its reply `R`. A subclass has its RPC's name, and one instance.

    By default, each is a named tuple that travels in the message's fields of the same names.
    A matrix is written with its `dimensions`. A reply may also be the response itself.
    """

    request: ClassVar[type[Any]]
    response: ClassVar[type[Any]]
    reply_fields: tuple[str, ...] = ()
    """The response's fields, if the reply is a single value or has other names for them."""
    batched: ClassVar[bool] = False
    """Whether the call is a list of queries, each of which fails alone."""
    logged: ClassVar[bool] = False
    """Whether it writes to a live index's log, and its response has the position."""
    is_traffic: ClassVar[bool] = True
    """Whether the recent statistics count it. Routers and consoles send the others all the time."""

    def __init__(self) -> None:
        self.name = type(self).__name__
        self.path = f"/{SERVICE}/{self.name}"
        types: Any = get_args(self.__orig_bases__[0])  # type: ignore[attr-defined]
        self._call, self._reply = types[0], types[-1]
        self.reply_fields = self.reply_fields or getattr(self._reply, "_fields", ())
        RPCS[self.name] = self

    @property
    @abstractmethod
    def writes(self) -> bool:
        """Whether it changes anything, and so needs the write token."""

    @abstractmethod
    def cost(self, call: C, size: IndexSize) -> Cost: ...

    def unread_cost(self, message: Any, size: IndexSize) -> Cost:
        """Estimates the cost from its lists' lengths, as reading millions of entries is slow."""
        return FREE

    def steps(self, call: C, cost: Cost, max_work: float) -> Iterable[C]:
        """Divides the call into smaller ones, between which others get a turn.

        Their replies are sent end to end, which protobuf reads as one, with its lists joined.
        """
        return (call,)

    def version(self, call: C) -> str:
        """Gives the index version that must answer, if any."""
        return getattr(call, "version", "")

    def pages(self, call: C, reply: R) -> Iterable[tuple[CheckedQuery | TonariError, Answer]]:
        """Gives each query in the call and its answer, for the metrics."""
        return ()

    def write_call(self, call: Any, message: Any) -> None:
        message.MergeFrom(self.request(**call._asdict()))

    def read_call(self, message: Any) -> C:
        given = {name: read_field(message, name) for name in self._call._fields}
        if given.get("limit"):
            given["limit"] = as_count(given["limit"], "limit")
        call: C = self._call(**{name: it for name, it in given.items() if it is not None})
        return call

    def write_reply(self, reply: R) -> Message:
        if isinstance(reply, Message):
            return reply
        fields = {}
        values = reply if isinstance(reply, tuple) else [reply]
        for name, value in zip(self.reply_fields, values, strict=True):
            if isinstance(value, np.ndarray):
                if value.ndim == 2:
                    fields["dimensions"] = value.shape[1]
                kind = self.response.DESCRIPTOR.fields_by_name[name].type
                value = value.tobytes() if kind == FieldDescriptor.TYPE_BYTES else value.tolist()
            fields[name] = value
        message: Message = self.response(**fields)
        return message

    def read_reply(self, message: Any) -> R:
        values = [read_field(message, name) for name in self.reply_fields] or [message]
        reply: R = self._reply(*values) if len(values) > 1 else values[0]
        return reply

    def pack(self, call: C) -> bytes:
        """Serialises the request without its index's name, which can be put before it."""
        self.write_call(call, message := self.request())
        data: bytes = message.SerializeToString()
        return data

    def encode(self, reply: R) -> bytes:
        return self.write_reply(reply).SerializeToString()


class RpcWithoutArguments(Rpc[None, R]):
    """An RPC that asks how things stand, and costs next to nothing."""

    writes, is_traffic = False, False

    def cost(self, call: None, size: IndexSize) -> Cost:
        return FREE

    def write_call(self, call: None, message: Any) -> None:
        pass

    def read_call(self, message: Any) -> None:
        pass


class Backend(Protocol):
    """An open index, a set of shards, or a connection to a server."""

    def answer(self, rpc: Rpc[C, R], call: C, /) -> Steps[R]: ...
