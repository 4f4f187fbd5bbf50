"""The clients of a Tonari server."""

from collections.abc import Sequence
from typing import Any, Self

from tonari._core.forms import Awaiting
from tonari._core.steps import run, run_async
from tonari._wire.remote import DEFAULT_TIMEOUT, Remote
from tonari._wire.rpcs.servers import LIST_INDEXES
from tonari.keyed_vectors import BlockingKeyedVectors, KeyedVectorsMethods
from tonari.tls import Tls

DEFAULT_ADDRESS = "127.0.0.1:50051"


class _Connected:
    """What the two clients share: a connection, which pickles as its address and settings."""

    _backend: Any

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        index: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        token: str | None = None,
        tls: Tls | bool | None = None,
    ) -> None:
        """Connects at the first call. Several addresses are replicas, which share the calls.

        An address is "HOST:PORT" for gRPC, or "http://HOST:PORT" or "https://HOST:PORT".
        `index` may be left out where the server has only one. `timeout` is each call's deadline,
        in seconds. `tls=True` trusts the usual public authorities.
        """
        self._backend = Remote(address, index, timeout, token, tls, isinstance(self, Awaiting))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {', '.join(self._backend.addresses)}>"

    def __getstate__(self) -> dict[str, Any]:
        # A pool would send every key of `index_to_key` along with each task.
        return {name: value for name, value in vars(self).items() if name != "_listed"}


class Client(_Connected, BlockingKeyedVectors):
    """Calls a server and waits. Threads may share one."""

    def list_indexes(self) -> list[str]:
        """The names of the server's indexes, sorted."""
        names: list[str] = run(self._backend.answer(LIST_INDEXES, None))
        return names

    def close(self) -> None:
        """Closes the connections."""
        run(self._backend.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connected, Awaiting, KeyedVectorsMethods):
    """`Client`, with every method a coroutine. It belongs to one event loop."""

    async def list_indexes(self) -> list[str]:
        """The names of the server's indexes, sorted."""
        names: list[str] = await run_async(self._backend.answer(LIST_INDEXES, None))
        return names

    async def close(self) -> None:
        """Closes the connections."""
        await run_async(self._backend.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
