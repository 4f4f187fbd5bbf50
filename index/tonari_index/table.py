"""The precomputed table of each key's nearest neighbours."""

from tonari_index import kernel
from tonari_index.files import Files

TABLE_ROWS, TABLE_SCORES = "table.rows.npy", "table.scores.npy"


def open_table(files: Files) -> kernel.Struct:
    rows = files.array(TABLE_ROWS)
    return kernel.Struct("Table", rows=rows, scores=files.array(TABLE_SCORES), width=rows.shape[1])
