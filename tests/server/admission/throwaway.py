"""Two RPCs that Tonari has never heard of, declared as any new one would be."""

from tonari._core.cost import lookup_cost
from tonari._core.steps import done
from tonari._wire.rpc import Rpc
from tonari.v1 import search_pb2 as pb
from tonari_index.search import backend
from tonari_index.shards import lookups


class Shout(Rpc[list[str], list[str]]):
    """Gives its keys back in capitals. It borrows messages, so that the proto stays as it is."""

    request, response, writes = pb.GetVectorsRequest, pb.ListKeysResponse, False

    def cost(self, call, size):
        return lookup_cost(keys=len(call), scanned=len(call) * size.rows)

    def write_call(self, call, message):
        message.keys.extend(call)

    def read_call(self, message):
        return list(message.keys)

    def write_reply(self, reply):
        return pb.ListKeysResponse(keys=reply)

    def read_reply(self, message):
        return list(message.keys)


class Scribble(Shout):
    writes = True


SHOUT, SCRIBBLE = Shout(), Scribble()

for rpc in (SHOUT, SCRIBBLE):
    backend.answers(rpc)(lambda _, keys: [key.upper() for key in keys])
    lookups.answers(rpc)(lambda _, keys: done([key.upper() for key in keys]))
