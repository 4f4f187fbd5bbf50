"""The RPCs about a server itself, which no index answers."""

from tonari._wire.rpc import RpcWithoutArguments
from tonari.v1 import search_pb2 as pb


class ListIndexes(RpcWithoutArguments[list[str]]):
    """Names the indexes."""

    request, response = pb.ListIndexesRequest, pb.ListIndexesResponse
    reply_fields = ("names",)


class GetAccess(RpcWithoutArguments[bool]):
    """Says whether the caller may write."""

    request, response = pb.GetAccessRequest, pb.GetAccessResponse
    reply_fields = ("may_write",)


class GetStatistics(RpcWithoutArguments[pb.GetStatisticsResponse]):
    """Gives recent figures. They are only ever passed on, so the message is the reply."""

    request, response = pb.GetStatisticsRequest, pb.GetStatisticsResponse


LIST_INDEXES, GET_ACCESS, GET_STATISTICS = ListIndexes(), GetAccess(), GetStatistics()
