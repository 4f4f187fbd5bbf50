"""This grpcio server does the least for a plain query: it reads the key, searches and replies.

    python -m benchmarks.bare_server INDEX_DIR

It has no limits, tokens, errors or metrics. It prints its port.
"""

import gc
import sys

import grpc
import uvloop

from tonari.v1 import search_pb2 as pb
from tonari_index import Index


async def main(index):
    async def most_similar(request, context):
        reply = pb.MostSimilarResponse()
        add = reply.result.neighbors.add
        for key, score in index.most_similar(request.query.positive[0].key):
            add(key=key, score=score)
        return reply

    handler = grpc.unary_unary_rpc_method_handler(
        most_similar, pb.MostSimilarRequest.FromString, pb.MostSimilarResponse.SerializeToString
    )
    server, service, methods = (
        grpc.aio.server(),
        "tonari.v1.SearchService",
        {"MostSimilar": handler},
    )
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    server.add_registered_method_handlers(service, methods)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    gc.freeze()
    print(port, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main(Index.open(sys.argv[1])))
