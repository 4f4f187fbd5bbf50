"""This lists the systems by name. Each is imported on demand, so the rest need no install."""

from importlib import import_module

from benchmarks.peers.system import System

SYSTEMS = {
    "tonari": "tonari_rows.InProcess",
    "tonari-table": "tonari_rows.InProcessWithTable",
    "gensim": "gensim_scan.Gensim",
    "faiss-ivf": "faiss_indexes.FaissIvf",
    "faiss-hnsw": "faiss_indexes.FaissHnsw",
    "hnswlib": "hnswlib_graph.Hnswlib",
    "scann": "scann_tree.Scann",
    "lorann": "lorann_lists.Lorann",
    "symphonyqg": "symphony_graph.SymphonyQg",
    "qdrant": "qdrant_graph.Qdrant",
    "lancedb": "lance_table.LanceDb",
    "tonari-server": "tonari_rows.Served",
    "tonari-native": "tonari_rows.ServedNatively",
    "tonari-http": "tonari_rows.ServedOverHttp",
    "tonari-json": "tonari_rows.ServedAsJson",
    "tonari-table-server": "tonari_rows.ServedWithTable",
    "qdrant-server": "qdrant_server.QdrantServed",
    "redis": "redis_sets.Redis",
    "pgvector": "postgres.Pgvector",
    "implicit": "dot_scans.Implicit",
    "numpy": "dot_scans.LongestFirst",
}
BY_DOT = ["tonari", "implicit", "numpy", "faiss-ivf", "faiss-hnsw", "hnswlib", "scann"]
BY_DOT += ["lorann", "symphonyqg", "qdrant"]
BY_COSINE = [name for name in SYSTEMS if name not in ("implicit", "numpy")]


def named(name: str) -> type[System]:
    module, _, attribute = SYSTEMS[name].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
