"""Makes every kind of call and prints the answers. It uses only the latest release's names.

python tests/releases/tour.py ADDRESS
"""

import json
import sys
import zlib

import numpy as np

import tonari
from tonari import Client, Query

VECTOR = np.ones(34, np.float32)
QUERIES = [
    Query("k1"),
    Query("old-1", "k2", 5, exclude=[f"k{row}" for row in range(0, 900, 2)]),
    Query([("k3", 2.0), "nobody"], ignore_unknown=True, allow=["k4", "k5", "old-2", "nobody"]),
    Query(VECTOR, min_score=0.2, restrict_vocab=700),
    Query("くまモン", where={"price": {"lt": 40}, "tags": "gift"}, with_attributes=True),
    Query("k8", exclude_sets="sold_out", allow_sets=["eu"], optional_exclude_sets="none"),
    Query(["k9", "k10"], strategy="best", group_by="brand", group_size=2, offset=3),
    Query("k11", diversity=0.5, allow_partial=True),
    Query(["k12", "k13"], metric="dot", boost={"price": {"log": 0.05}}, explain=True),
    Query("nobody", explain=True),
    Query("k1", exclude_sets="misspelt"),
    Query("k1", where={"colour": "red"}),
]


def shown(answer):
    if isinstance(answer, tonari.TonariError):
        return [type(answer).__name__, str(answer)]
    about = answer.attributes, answer.similarities, answer.because, answer.plan, answer.unknown
    return [answer, *about, answer.unknown_filtered]


def ask(index, query):
    try:
        return index.most_similar(**vars(query))
    except tonari.TonariError as error:
        return error


def tour(index):
    info = index.info()
    return {
        "info": [info.version, info.count, info.kind, info.attributes, info.aliases, info.live],
        "sets": [
            index.replace_set("eu", index.list_keys(200, 1000)),
            index.update_set("sold_out", add=["k1", "k2", "k3"], ttl=600, keep_last=2),
            index.get_set("sold_out"),
            index.update_set("gone", "k1"),
            index.delete_set("gone"),
            index.list_sets(),
        ],
        "items": [
            index.upsert("new", VECTOR, {"brand": "b1"}),
            index.update_attributes("new", {"price": 5}),
            index.delete(["k30", "nobody"]),
            index.get_attributes(["new", "k1"]),
        ],
        "single": [shown(ask(index, it)) for it in QUERIES],
        "batch": list(map(shown, index.most_similar_batch(QUERIES, return_exceptions=True))),
        "distinct": index.most_similar_batch(QUERIES[:1] * 2, distinct=True),
        "keys": [index.list_keys(), index.find_keys("k14"), index.resolve(["old-1", "nobody"])],
        "vectors": zlib.crc32(index.get_vectors(index.list_keys())),
        "means": index.get_mean_vectors([["k1", "k2"], []]).tolist(),
        "scores": index.distances("k1", ["k2", "k3"]).tolist(),
        "closer": index.closer_than("k1", "k2"),
    }


if __name__ == "__main__":
    with Client(sys.argv[1]) as client:
        json.dump({"by": tonari.__file__, "answers": tour(client)}, sys.stdout)
