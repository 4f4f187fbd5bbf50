"""Calibrating on rows that do not fit in memory.

Searches read the rows from disk, as a server would. The true pages come from passes over a mapping
of them, which is let go of as it is read. The lists and those passes' products take turns in
memory, and the workloads' long exclusions wait in a file.
"""

import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, cast

import numpy as np

from tonari_index.format.files import Files
from tonari_index.format.units import POINTS, VECTORS
from tonari_index.native.kernel import Rows
from tonari_index.search.planner import TABLE_ROWS, TABLE_SCORES
from tonari_index.search.vectors import BYTES

ROW_FILES = frozenset((VECTORS, POINTS, BYTES, TABLE_ROWS, TABLE_SCORES))
"""These grow with the rows, and a build can do without mapping them."""


class Paging:
    """Serves one oracle, which may keep the `products` of so many queries at a time."""

    def __init__(self, folder: Path, searched: Files, products: int) -> None:
        self.mapped, self.searched, self.products = Files(folder), searched, products
        # The file has no name, so it is never published, and a killed build leaves none behind.
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._spool.close)

    def spooled(self, rows: Rows) -> Rows:
        with self._lock:
            offset = self._spool.tell()
            self._spool.write(rows.data)
            self._spool.flush()
        return cast(Rows, SpooledRows(self, offset, len(rows)))

    def read(self, offset: int, count: int) -> Rows:
        return np.frombuffer(os.pread(self._spool.fileno(), 4 * count, offset), np.int32)


class SpooledRows:
    """Stands for some rows' numbers, and reads them whenever NumPy asks."""

    def __init__(self, paging: Paging, offset: int, count: int) -> None:
        self._paging, self._offset, self._count = paging, offset, count

    def __len__(self) -> int:
        return self._count

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Rows:
        return self._paging.read(self._offset, self._count)
