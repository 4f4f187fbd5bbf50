"""The RPCs about a server itself, which no index answers."""

from typing import Any

from tonari._core.cost import FREE, Cost, IndexSize
from tonari._wire.rpc import R, Rpc
from tonari.v1 import search_pb2 as pb


class ServerRpc(Rpc[None, R]):
    """Takes no arguments, and costs next to nothing."""

    writes, is_traffic = False, False

    def cost(self, call: None, size: IndexSize) -> Cost:
        return FREE

    def write_call(self, call: None, message: Any) -> None:
        pass

    def read_call(self, message: Any) -> None:
        pass


class ListIndexes(ServerRpc[list[str]]):
    """Names the indexes."""

    request, response = pb.ListIndexesRequest, pb.ListIndexesResponse

    def write_reply(self, reply: list[str]) -> pb.ListIndexesResponse:
        return pb.ListIndexesResponse(names=reply)

    def read_reply(self, message: pb.ListIndexesResponse) -> list[str]:
        return message.names[:]


class GetAccess(ServerRpc[bool]):
    """Says whether the caller may write."""

    request, response = pb.GetAccessRequest, pb.GetAccessResponse

    def write_reply(self, reply: bool) -> pb.GetAccessResponse:
        return pb.GetAccessResponse(may_write=reply)

    def read_reply(self, message: pb.GetAccessResponse) -> bool:
        return message.may_write


class GetStatistics(ServerRpc[pb.GetStatisticsResponse]):
    """Gives recent figures. They are only ever passed on, so the message is the reply."""

    request, response = pb.GetStatisticsRequest, pb.GetStatisticsResponse

    def write_reply(self, reply: pb.GetStatisticsResponse) -> pb.GetStatisticsResponse:
        return reply

    def read_reply(self, message: pb.GetStatisticsResponse) -> pb.GetStatisticsResponse:
        return message


LIST_INDEXES, GET_ACCESS, GET_STATISTICS = ListIndexes(), GetAccess(), GetStatistics()
