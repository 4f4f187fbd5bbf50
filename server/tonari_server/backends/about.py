"""Answering what is asked about the server itself."""

import time
from typing import Any

from tonari._core.callers import caller
from tonari._core.steps import Steps
from tonari._wire.rpc import Rpc
from tonari._wire.rpcs.servers import GET_ACCESS, GET_STATISTICS, LIST_INDEXES
from tonari.errors import LimitError
from tonari.v1 import search_pb2 as pb
from tonari_server.admission.lanes import MAX_BYTES_ON_LOOP
from tonari_server.admission.limits import parse
from tonari_server.admission.unknown_fields import refuse_unknown
from tonari_server.backends.catalog import Catalog
from tonari_server.backends.router import Router
from tonari_server.observe.recent import RecentCalls


class AboutServer:
    """An `Answerer` of the RPCs that no index answers."""

    rpcs = frozenset([GET_ACCESS, GET_STATISTICS, LIST_INDEXES])

    def __init__(self, source: Catalog | Router, recent: RecentCalls) -> None:
        self._source, self._recent = source, recent

    def __call__(self, rpc: Rpc[Any, Any], data: bytes) -> Steps[bytes]:
        if len(data) > MAX_BYTES_ON_LOOP:
            raise LimitError(f"A {rpc.name}Request holds only a name, and this one is far longer.")
        refuse_unknown(message := parse(rpc, data), data)
        reply: Any
        if rpc is GET_ACCESS:
            call: Any = caller.get()
            reply = call.may_write
        elif rpc is GET_STATISTICS:
            reply = yield from self._statistics(message.index)
        elif isinstance(self._source, Router):
            reply = [(yield from self._source.shards_of("")).name]
        else:
            reply = sorted(self._source.served)
        return rpc.encode(reply)

    def _statistics(self, index: str) -> Steps[pb.GetStatisticsResponse]:
        if isinstance(source := self._source, Catalog):
            place = list(source.served).index(source.find(index).name)
            return self._recent.statistics(place, time.time())
        # With every shard down, there is no name to check, and the most need of an answer.
        if source.upstream.current:
            yield from source.shards_of(index)
        theirs = yield from source.upstream.statistics()
        own = self._recent.statistics(None, time.time())
        for series in ("recall_sum", "recall_samples"):
            each = (getattr(it, series) for it in (own, *theirs))
            getattr(own, series)[:] = list(map(sum, zip(*each, strict=False)))
        own.shard_servers.extend(source.upstream.shard_servers())
        return own
