"""Compare the vectors of `--embed` with sentence-transformers' own, and time a build and a rebuild.

sentence-transformers needs PyTorch, so it runs in an environment of its own:

    python -m venv peer && peer/bin/pip install sentence-transformers
    python -m benchmarks.embedding TEXTS.jsonl description --peer peer/bin/python
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from tonari_builder import build
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.stored_model import embedder_of

PEER = """
import json, sys, time, numpy
from sentence_transformers import SentenceTransformer
model, texts = SentenceTransformer(sys.argv[1], device="cpu"), json.load(sys.stdin)
start, cpu = time.perf_counter(), time.process_time()
documents = model.encode_document(texts["documents"])
seconds = time.perf_counter() - start, time.process_time() - cpu
numpy.savez(sys.argv[2], documents, model.encode_query(texts["queries"]), seconds)
"""
AWKWARD = [
    "Café ÅNGSTRÖM straße İstanbul ＦＵＬＬ width",
    "赤い提灯と 빨간 등불 и красный фонарь",
    '<b>"red" AND -lantern*</b> 🏮 [SEP] </s>',
    "tabs\tand\r\nlines\u00a0and\u200bzero width",
    "x" * 5_000,
]
QUERIES, CHANGED = 100, 0.01


def texts_of(path: Path, column: str, count: int) -> list[str]:
    """Give the table's texts, and a tenth as many that join several, and so may be cut."""
    random = np.random.default_rng(0)
    own = pd.read_json(path, lines=True)[column].dropna().str.strip().drop_duplicates()
    texts = random.permutation(own[own != ""].to_numpy())[:count].tolist()
    sizes = random.integers(2, 80, count // 10)
    return [*texts, *(" ".join(random.permutation(texts)[:it]) for it in sizes), *AWKWARD]


def timed(work: Callable[[], object]) -> tuple[float, float]:
    start, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - cpu


def cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.einsum("ij,ij->i", ours, theirs, dtype=np.float64) / lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="JSON Lines")
    parser.add_argument("column", help="its field of text")
    parser.add_argument("--peer", required=True, help="a Python that has sentence-transformers")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--peer-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--texts", type=int, default=900)
    given = parser.parse_args()
    texts = texts_of(given.table, given.column, given.texts)
    queries, keys = [*texts[:QUERIES], *AWKWARD], list(map(str, range(len(texts))))
    with tempfile.TemporaryDirectory() as name:
        path, saved, table = Path(name, "index"), Path(name, "peer.npz"), {"key": keys}

        def building(texts: list[str]) -> tuple[float, float]:
            frame = pd.DataFrame(table | {"text": texts})
            return timed(lambda: build(frame, path, embed=given.model, text_columns="text"))

        first = building(texts)
        index, directory = Index.open(path), Directory(path)
        documents, version = index.get_vectors(keys), directory.history()[0]
        print(*(it for it in index.info().notes if "cut" in it))
        embedder = embedder_of(directory.folder(version), directory.manifest(version))
        asked = embedder.queries(queries)
        each = [timed(lambda it=it: embedder.queries([it]))[1] for it in queries[:QUERIES]]
        step = round(1 / CHANGED)
        again = building([f"{it} 2" if at % step == 0 else it for at, it in enumerate(texts)])
        both = json.dumps({"documents": texts, "queries": queries}).encode()
        subprocess.run([given.peer, "-c", PEER, given.peer_model, saved], input=both, check=True)
        their_documents, their_queries, theirs = np.load(saved).values()
    print(
        f"Least cosine of {len(texts):,} documents: {cosines(documents, their_documents).min():.6f}"
    )
    print(f"Least cosine of {len(queries):,} queries: {cosines(asked, their_queries).min():.6f}")
    print(f"A query, median: {1000 * np.median(each):.1f} ms")
    for what, (wall, cpu) in {
        "The whole build": first,
        f"A rebuild with {CHANGED:.0%} changed": again,
        "sentence-transformers, embedding alone": theirs,
    }.items():
        print(f"{what}: {wall:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()
