"""Refusing, before any work is done, a call that cannot be read or that asks for too much."""

from typing import Any

from google.protobuf.message import DecodeError

from tonari._core.cost import FREE, Cost, IndexSize
from tonari._wire.rpc import C, R, Rpc
from tonari.errors import InvalidQueryError, LimitError
from tonari_server.admission.lanes import MAX_BYTES_ON_LOOP
from tonari_server.admission.unknown_fields import refuse_unknown
from tonari_server.settings import Limits

# A result takes about 200 bytes until it is sent, so one call's are bounded as one query's are.
RESULTS_PER_CALL_IN_TOPN = 2
# A reply of vectors may be this many times the largest request.
REPLY_GROWTH = 8


def parse(rpc: Rpc[C, R], data: bytes) -> Any:
    try:
        message = rpc.request.FromString(data)
    except DecodeError:
        raise InvalidQueryError(f"The bytes sent are not a {rpc.name}Request.") from None
    if rpc.writes:
        # Some released clients add this to the name, and it means nothing.
        message.index = message.index.removesuffix("/all-fields")
    return message


class Limiter:
    """Holds the cost that each RPC declares against the limits, for one version of an index."""

    def __init__(self, limits: Limits, size: IndexSize) -> None:
        self._limits, self.size = limits, size

    def admit_unread(self, rpc: Rpc[C, R], message: Any, data: bytes) -> Cost:
        """Checks a message, parsed from `data`, by its lengths. Its work is only a guess."""
        cost = FREE
        # A short request is soon read, unless it is many short queries.
        if rpc.batched or len(data) > MAX_BYTES_ON_LOOP:
            cost = rpc.unread_cost(message, self.size)
            if error := self._excess(cost._replace(work=0)):
                raise error
        refuse_unknown(message, data)
        return cost

    def admit(self, rpc: Rpc[C, R], call: Any) -> tuple[C, Cost]:
        """Holds a call to the limits. Each query of a batch that is past one becomes its error."""
        cost = rpc.cost(call, self.size)
        if cost.parts and any(errors := list(map(self._excess, cost.parts))):
            call = type(call)(error or query for error, query in zip(errors, call, strict=True))
            cost = rpc.cost(call, self.size)
        if error := self._excess(cost):
            raise error
        return call, cost

    def _excess(self, cost: Cost) -> LimitError | None:
        # Every query passes through here, so each test is a plain comparison.
        limits = self._limits
        if cost.queries > limits.max_batch:
            return self._past(cost.queries, "queries", "max_batch")
        if cost.texts > limits.max_batch:
            return self._past(cost.texts, "texts to be embedded", "max_batch")
        if cost.results > limits.max_topn:
            return self._past(cost.results, "results", "max_topn")
        if cost.inputs > limits.max_inputs:
            return self._past(cost.inputs, "inputs", "max_inputs")
        if cost.keys > limits.max_keys:
            return self._past(cost.keys, "keys", "max_keys")
        megabytes = 4 * cost.vectors * self.size.dimensions / 2**20
        if megabytes > REPLY_GROWTH * limits.max_message_mb:
            return self._past(megabytes, "MB of vectors", "max_message_mb", REPLY_GROWTH)
        results = sum(part.results for part in cost.parts) if cost.parts else 0
        if results > RESULTS_PER_CALL_IN_TOPN * limits.max_topn:
            return self._past(results, "results", "max_topn", RESULTS_PER_CALL_IN_TOPN)
        if cost.work > limits.max_work:
            return self._past(cost.work, "rows of work", "max_work")
        return None

    def _past(self, asked: float, what: str, limit: str, times: int = 1) -> LimitError:
        most = getattr(self._limits, limit) * times
        option = f"{times} x " * (times > 1) + "--" + limit.replace("_", "-")
        return LimitError(
            f"The call asks for {asked:,.0f} {what}, and this server allows {most:,} "
            f"({option}). Ask for less at a time, or raise the limit."
        )
