"""The precomputed table of each key's nearest neighbours."""

from tonari_index.format.files import Files
from tonari_index.native import kernel

TABLE_ROWS, TABLE_SCORES = "table.rows.npy", "table.scores.npy"


def open_table(files: Files) -> kernel.Struct:
    rows = files.array(TABLE_ROWS)
    return kernel.Struct("Table", rows=rows, scores=files.array(TABLE_SCORES), width=rows.shape[1])
