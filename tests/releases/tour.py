"""Makes every kind of call and prints the answers. It uses only the first release's names.

python tests/releases/tour.py ADDRESS_OR_INDEX_DIR [SETS]
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np

import tonari
from tonari import Client, Query
from tonari_index import Index

QUERIES = [
    Query("k1"),
    Query("old-1", "k2", 5, exclude=[f"k{row}" for row in range(0, 900, 2)]),
    Query([("k3", 2.0), "nobody"], ignore_unknown=True, allow=["k4", "k5", "old-2", "nobody"]),
    Query(np.ones(34, np.float32), min_score=0.2, restrict_vocab=700),
    Query("くまモン", where={"price": {"lt": 40}, "tags": "gift"}, with_attributes=True),
    Query("k8", exclude_sets="sold_out", allow_sets=["eu"]),
    Query(["k9", "k10"], strategy="best", group_by="brand", group_size=2, offset=3),
    Query("k11", diversity=0.5, allow_partial=True),
    Query("nobody"),
    Query("k1", exclude_sets="misspelt"),
    Query("k1", where={"colour": "red"}),
]


def shown(answer):
    if isinstance(answer, tonari.TonariError):
        return type(answer).__name__
    return [answer, answer.attributes, answer.plan, list(answer.unknown), answer.unknown_filtered]


def tour(index):
    asked = [*QUERIES, *(Query(**vars(it) | {"exact": True}) for it in QUERIES)]
    info = index.info()
    return {
        "info": [info.version, info.count, info.kind, info.attributes, info.recall, info.aliases],
        "single": [shown(index.most_similar(**vars(it))) for it in QUERIES[:8]],
        "batch": list(map(shown, index.most_similar_batch(asked, return_exceptions=True))),
        "keys": index.list_keys(),
        "vectors": zlib.crc32(index.get_vectors(index.list_keys())),
        "means": index.get_mean_vectors([["k1", "k2"], []]).tolist(),
        "scores": index.distances("k1", ["k2", "k3"]).tolist(),
        "closer": index.closer_than("k1", "k2"),
        "written": [index.update_set("tour", add=["k1", "k2"]), index.delete_set("tour")],
        "sets": index.list_sets(),
    }


if __name__ == "__main__":
    target, sets = [*sys.argv[1:], None][:2]
    with Index.open(target, sets=sets) if Path(target).is_dir() else Client(target) as reached:
        json.dump({"by": tonari.__file__, "answers": tour(reached)}, sys.stdout)
