"""One catalogue as an index, an array and Parquet parts, and a Dask cluster."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.dask_cluster import Cluster
from tests.samples import clustered, names
from tonari_builder import build


class OnTheUsualPort(Cluster):
    def _start(self, program, *arguments, **options):
        # Of two values for an option, the later wins.
        port = ["--port", "8786"] if program == "scheduler" else []
        return super()._start(program, *arguments, *port, **options)


def prepare(stack):
    keys, vectors = ["kettle", *names(399)], clustered(400, 16)
    build(vectors, "indexes/shop", keys=keys)
    np.save("vectors.npy", vectors)
    Path("keys.txt").write_text("\n".join(keys))
    table = pa.table({"key": keys, "vector": list(vectors)})
    Path("parts").mkdir()
    for part in range(2):
        pq.write_table(table.slice(200 * part, 200), f"parts/{part}.parquet")
    stack.enter_context(OnTheUsualPort()).add_workers(())
