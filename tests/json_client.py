"""Every method, sent as JSON that Google's library writes and reads, by the standard library."""

import json

from google.protobuf import json_format

from harness import http_probes
from tonari import errors
from tonari._core.steps import done
from tonari.keyed_vectors import BlockingKeyedVectors

ERRORS = {it.reason: it for it in vars(errors).values() if hasattr(it, "reason")}


class _Backend:
    def __init__(self, url, index):
        self._url, self._index = url, index

    def answer(self, rpc, call):
        rpc.write_call(call, message := rpc.request(index=self._index))
        body, headers = json_format.MessageToJson(message), {"content-type": "application/json"}
        reply = http_probes.request(self._url, "POST", rpc.path, body, headers)
        if reply.status != 200:
            error = json.loads(reply.data)
            raise ERRORS[error["details"][0]["debug"]["reason"]](error["message"])
        return done(rpc.read_reply(json_format.Parse(reply.data, rpc.response())))


class JsonClient(BlockingKeyedVectors):
    def __init__(self, url, index):
        self._backend = _Backend(url, index)
