"""Each RPC: the backend call that it carries, and how the call and its answer are written."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, ClassVar

import numpy as np

from tonari._core import calls
from tonari._core.request import Request
from tonari._core.values import Floats, as_count, as_number, as_term
from tonari._wire import queries, status
from tonari.errors import InvalidQueryError, TonariError
from tonari.result import IndexInfo, Result
from tonari.v1 import search_pb2 as pb

SERVICE = "tonari.v1.SearchService"
_SET_ACTIONS = ("update", "update", "replace", "delete")


class Rpc:
    """A subclass is named after its RPC, and its messages after it."""

    method: ClassVar[str]
    """The method of `calls.Backend`."""
    writes: ClassVar[bool] = False

    def __init__(self) -> None:
        self.name = type(self).__name__
        self.path = f"/{SERVICE}/{self.name}"
        self.request: Any = getattr(pb, f"{self.name}Request")
        self.response: Any = getattr(pb, f"{self.name}Response")

    def write_call(self, call: Any, message: Any) -> None:
        """By default a call is nothing but the index's name."""

    def read_call(self, message: Any) -> Any:
        return None

    def write_reply(self, reply: Any) -> Any:
        raise NotImplementedError

    def read_reply(self, message: Any) -> Any:
        raise NotImplementedError


class MostSimilar(Rpc):
    method = "search"

    def write_call(self, call: Request, message: pb.MostSimilarRequest) -> None:
        queries.write_request(call, message.query)

    def read_call(self, message: pb.MostSimilarRequest) -> Request:
        return queries.read_request(message.query)

    def write_reply(self, reply: Result) -> pb.MostSimilarResponse:
        message = pb.MostSimilarResponse()
        queries.write_result(reply, message.result)
        return message

    def read_reply(self, message: pb.MostSimilarResponse) -> Result:
        return queries.read_result(message.result)


class BatchMostSimilar(Rpc):
    method = "search_batch"

    def write_call(self, call: Sequence[Request], message: pb.BatchMostSimilarRequest) -> None:
        for request in call:
            queries.write_request(request, message.queries.add())

    def read_call(self, message: pb.BatchMostSimilarRequest) -> list[Request | TonariError]:
        requests: list[Request | TonariError] = []
        for query in message.queries:
            try:
                requests.append(queries.read_request(query))
            except TonariError as error:
                requests.append(error)
        return requests

    def write_reply(self, reply: Sequence[calls.Answer]) -> pb.BatchMostSimilarResponse:
        message = pb.BatchMostSimilarResponse()
        for answer in reply:
            if isinstance(answer, TonariError):
                status.write_error(answer, message.answers.add().error)
            else:
                queries.write_result(answer, message.answers.add().result)
        return message

    def read_reply(self, message: pb.BatchMostSimilarResponse) -> list[calls.Answer]:
        return [
            status.read_error(it.error) if it.HasField("error") else queries.read_result(it.result)
            for it in message.answers
        ]


class GetInfo(Rpc):
    method = "info"

    def write_reply(self, reply: IndexInfo) -> pb.GetInfoResponse:
        return pb.GetInfoResponse(info=pb.IndexInfo(**asdict(reply)))

    def read_reply(self, message: pb.GetInfoResponse) -> IndexInfo:
        values = {field.name: getattr(message.info, field.name) for field in fields(IndexInfo)}
        for name in ("recall", "attributes"):
            values[name] = dict(sorted(values[name].items()))
        values["notes"] = values["notes"][:]
        return IndexInfo(**values)


class GetVectors(Rpc):
    method = "look_up"

    def write_call(self, call: calls.LookUp, message: pb.GetVectorsRequest) -> None:
        message.keys.extend(call.keys)
        message.keys_only, message.version = call.keys_only, call.version

    def read_call(self, message: pb.GetVectorsRequest) -> calls.LookUp:
        return calls.LookUp(queries.read_keys(message.keys), message.keys_only, message.version)

    def write_reply(self, reply: calls.Found) -> pb.GetVectorsResponse:
        return pb.GetVectorsResponse(
            rows=reply.rows.tolist(),
            keys=reply.keys,
            unit_vectors=reply.unit.tobytes(),
            norms=reply.norms.tolist(),
            dimensions=reply.unit.shape[1],
            version=reply.version,
        )

    def read_reply(self, message: pb.GetVectorsResponse) -> calls.Found:
        unit = _floats(message.unit_vectors).reshape(-1, message.dimensions)
        rows, norms = np.array(message.rows[:], np.int64), np.array(message.norms[:])
        return calls.Found(rows, message.keys[:], unit, norms, message.version)


class GetMeanVectors(Rpc):
    method = "average"

    def write_call(self, call: calls.Average, message: pb.GetMeanVectorsRequest) -> None:
        for keys in call.lists:
            message.lists.add(keys=keys)
        message.original_lengths, message.version = call.original_lengths, call.version

    def read_call(self, message: pb.GetMeanVectorsRequest) -> calls.Average:
        lists = [queries.read_keys(it.keys) for it in message.lists]
        return calls.Average(lists, message.original_lengths, message.version)

    def write_reply(self, reply: calls.Means) -> pb.GetMeanVectorsResponse:
        return pb.GetMeanVectorsResponse(
            vectors=reply.vectors.tobytes(),
            counts=reply.counts.tolist(),
            dimensions=reply.vectors.shape[1],
            version=reply.version,
        )

    def read_reply(self, message: pb.GetMeanVectorsResponse) -> calls.Means:
        vectors = _floats(message.vectors).reshape(-1, message.dimensions)
        return calls.Means(vectors, np.array(message.counts[:], np.int32), message.version)


class GetScores(Rpc):
    method = "score"

    def write_call(self, call: calls.Score, message: pb.GetScoresRequest) -> None:
        queries.write_term(call.term, message.input)
        if call.keys is not None:
            message.keys.SetInParent()
            message.keys.keys.extend(call.keys)
        message.version = call.version

    def read_call(self, message: pb.GetScoresRequest) -> calls.Score:
        keys = queries.read_keys(message.keys.keys) if message.HasField("keys") else None
        term = as_term(queries.read_input(message.input), "input")
        return calls.Score(term, keys, message.version)

    def write_reply(self, reply: calls.Scored) -> pb.GetScoresResponse:
        rows = b"" if reply.rows is None else reply.rows.tobytes()
        return pb.GetScoresResponse(scores=reply.scores.tobytes(), rows=rows)

    def read_reply(self, message: pb.GetScoresResponse) -> calls.Scored:
        return calls.Scored(_floats(message.scores), np.frombuffer(message.rows, "<i8"))


class ListCloser(Rpc):
    method = "find_closer"

    def write_call(self, call: calls.FindCloser, message: pb.ListCloserRequest) -> None:
        queries.write_term(call.term, message.input)
        setattr(message, "than" if isinstance(call.than, str) else "score", call.than)
        message.count_only, message.version = call.count_only, call.version

    def read_call(self, message: pb.ListCloserRequest) -> calls.FindCloser:
        if (bound := message.WhichOneof("bound")) is None:
            raise InvalidQueryError("The request has neither `than` nor `score`.")
        than = message.than if bound == "than" else as_number(message.score, "score")
        term = as_term(queries.read_input(message.input), "input")
        return calls.FindCloser(term, than, message.count_only, message.version)

    def write_reply(self, reply: calls.Closer) -> pb.ListCloserResponse:
        return pb.ListCloserResponse(count=reply.total, keys=reply.keys)

    def read_reply(self, message: pb.ListCloserResponse) -> calls.Closer:
        return calls.Closer(message.count, message.keys[:])


class ListKeys(Rpc):
    method = "list_keys"

    def write_call(self, call: calls.ListKeys, message: pb.ListKeysRequest) -> None:
        message.start, message.limit, message.version = call

    def read_call(self, message: pb.ListKeysRequest) -> calls.ListKeys:
        limit = as_count(message.limit, "limit") if message.HasField("limit") else 1_000
        return calls.ListKeys(as_count(message.start, "start", 2**62), limit, message.version)

    def write_reply(self, reply: calls.Listed) -> pb.ListKeysResponse:
        return pb.ListKeysResponse(keys=reply.keys, version=reply.version)

    def read_reply(self, message: pb.ListKeysResponse) -> calls.Listed:
        return calls.Listed(message.keys[:], message.version)


class UpdateSet(Rpc):
    method, writes = "change_set", True

    def write_call(self, call: calls.SetChange, message: pb.UpdateSetRequest) -> None:
        action = f"SET_ACTION_{call.action.upper()}"
        message.MergeFrom(
            pb.UpdateSetRequest(name=call.name, action=action, add=call.add, remove=call.remove)
        )

    def read_call(self, message: pb.UpdateSetRequest) -> calls.SetChange:
        if message.action not in range(len(_SET_ACTIONS)):
            raise InvalidQueryError(f"There is no set action {message.action}.")
        action = _SET_ACTIONS[message.action]
        add, remove = queries.read_keys(message.add), queries.read_keys(message.remove)
        return calls.check_set_change(message.name, action, add, remove)

    def write_reply(self, reply: int) -> pb.UpdateSetResponse:
        return pb.UpdateSetResponse(size=reply)

    def read_reply(self, message: pb.UpdateSetResponse) -> int:
        return message.size


class ListSets(Rpc):
    method = "list_sets"

    def write_reply(self, reply: dict[str, int]) -> pb.ListSetsResponse:
        return pb.ListSetsResponse(sizes=reply)

    def read_reply(self, message: pb.ListSetsResponse) -> dict[str, int]:
        return dict(message.sizes)


def _floats(data: bytes) -> Floats:
    return np.frombuffer(data, "<f4")


RPCS = {rpc.method: rpc() for rpc in Rpc.__subclasses__()}
"""By backend method."""
