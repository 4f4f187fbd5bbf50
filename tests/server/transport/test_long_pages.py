"""The quick ways to write and read a long page agree with protobuf's own."""

import json

import numpy as np
import pytest
from google.protobuf import json_format

from tonari import Result, UnknownKeyError
from tonari._core.steps import run
from tonari._wire import neighbors
from tonari._wire.rpcs.searches import BATCH_MOST_SIMILAR, MOST_SIMILAR
from tonari.v1 import search_pb2 as pb
from tonari_index.native import kernel
from tonari_server.transport.http.json_coding import Json

# Some have lengths at which a varint grows, and some look like the JSON around them.
KEYS = ['a",', '"},{"key":', "\\", "\0\n\x7f", "隣 😀", *("k" * it for it in range(105, 131))]
KEYS += ["x" * 20_000, *map(str, range(200))]
DOUBLES = np.random.default_rng(0).normal(size=len(KEYS)) * np.logspace(-30, 30, len(KEYS))
FLOATS = DOUBLES.astype("f4").tolist()


def page(keys=KEYS, scores=FLOATS, **by_pair):
    result = Result(zip(keys, scores, strict=False), "overfetch", "7", ["new"], 2)
    for name, value in by_pair.items():
        setattr(result, name, dict.fromkeys(result, value))
    return result


PAGES = {
    "floats": page(),
    "doubles": page(scores=DOUBLES.tolist()),
    "both": page(scores=[0.1, *FLOATS]),
    "short": page(KEYS[:3], [0.5, 0.1, 0.0]),
    "empty": page([]),
    "a score of 0": page(scores=[1.0, 0.0, *FLOATS]),
    "an empty key": page(["", *KEYS]),
    "boosted": page(scores=DOUBLES.tolist(), _similarities=0.25),
    "explained": page(_reasons="why"),
    "with attributes": page(),
}
PAGES["with attributes"].attributes = [{"result": key} for key in KEYS]


def as_json(rpc, reply):
    """Gives the server's JSON, once Google's parser has found it to be the same message."""
    binary = rpc.encode(reply) + rpc.response(all_fields_known=True).SerializeToString()
    text = run(Json(1 << 20).encode(rpc, binary))
    again = json_format.Parse(text, rpc.response()).SerializeToString(deterministic=True)
    assert again == rpc.response.FromString(binary).SerializeToString(deterministic=True)
    return json.loads(text)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_comes_back_as_it_was_sent(name):
    sent = PAGES[name]
    written = pb.Result.FromString(kernel.native.encode_pairs(sent))
    assert written.SerializeToString() == neighbors._encode_each(sent)
    read = MOST_SIMILAR.read_reply(pb.MostSimilarResponse.FromString(MOST_SIMILAR.encode(sent)))
    assert (read, vars(read)) == (sent, vars(sent))
    shown = as_json(MOST_SIMILAR, sent)["result"].get("neighbors", [])
    assert [(it.get("key", ""), it.get("preciseScore", it.get("score", 0))) for it in shown] == sent


def test_a_batch_holds_pages_of_every_kind_and_errors():
    sent = [UnknownKeyError("No such key."), *PAGES.values()]
    message = pb.BatchMostSimilarResponse.FromString(BATCH_MOST_SIMILAR.encode(sent))
    error, *pages = BATCH_MOST_SIMILAR.read_reply(message)
    assert (repr(error), pages) == (repr(sent[0]), sent[1:])
    assert len(as_json(BATCH_MOST_SIMILAR, sent)["answers"]) == len(sent)
