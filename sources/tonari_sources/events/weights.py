"""How much each event counts, from a column of weights and one of quantities."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_sources.errors import SourceError, quoted
from tonari_sources.events.cells import Cells, csv_layout, marks, read_cells
from tonari_sources.events.table import EventTable
from tonari_sources.tables.columns import is_numeric, is_text
from tonari_sources.tables.csv.values import convert, settle_kinds

# Spreadsheets may write minus two as (2), and SAP writes 2-.
_NOT_POSITIVE = r"^\s*([-−–]\s*[\d.,].*|\([\d.,]+\)|[\d.,]+-|0[0.,]*)\s*$"
_MAY_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def is_return(quantities: Any) -> NDArray[np.bool_]:
    """Marks the quantities of 0 or less. That needs no decimal mark, so nothing is refused."""
    if is_numeric(quantities.type):
        return np.asarray(quantities.cast(pa.float64(), safe=False)) <= 0
    if not is_text(quantities.type):
        return np.zeros(len(quantities), np.bool_)
    encoded = quantities.dictionary_encode()
    return marks(pc.match_substring_regex(encoded.dictionary, _NOT_POSITIVE).take(encoded.indices))


class WeightReader:
    """Reads a table's weights a batch at a time, and refuses any that is no finite number."""

    def __init__(self, table: EventTable) -> None:
        self._table, self._column = table, str(table.columns.weight)

    def read(self, cells: Cells, needed: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Only the entries that are `needed` must have one."""
        values = cells.columns["weight"]
        if is_text(values.type):
            encoded = values.cast(pa.string()).dictionary_encode()
            numbers = self._numbers(encoded.dictionary).take(encoded.indices)
        else:
            is_plain = is_numeric(values.type) or pa.types.is_boolean(values.type)
            numbers = values if is_plain else pa.nulls(len(values))
        weights = np.asarray(numbers.cast(pa.float64(), safe=False))
        for at in np.flatnonzero(needed & ~(np.abs(weights) < 1e300))[:1]:
            held = values[at].as_py()
            raise SourceError(
                f"{self._table.place(cells.rows[at])}: {quoted(self._column)} "
                f"{'has no number' if held is None else f'holds {quoted(held)}'}. A weight is a "
                f"finite number above 0, or 0 for a row that is not to count."
            )
        return weights

    def _numbers(self, labels: Any) -> Any:
        if not pc.any(pc.match_substring_regex(labels, _MAY_BE_THOUSANDS)).as_py():
            with suppress(pa.ArrowInvalid):
                return labels.cast(pa.float64())
        return convert(labels, self._kind, self._table.file.name)

    @cached_property
    def _kind(self) -> str:
        """Only the whole column shows what 1,250 means, so this reads it once more."""
        table, column, notes = self._table, self._column, list[str]()
        labels = (it.columns["weight"].cast(pa.string()).unique() for it in read_cells(table))
        delimiter = csv_layout(table).delimiter if table.file.format == "csv" else ","
        batches = (pa.record_batch({column: it}) for it in labels)
        kinds = settle_kinds(batches, (), delimiter, table.file.name, notes.append)
        if kinds.get(column, "tags") == "tags":
            fault = f"{table.file.name}: {quoted(column)} is not all numbers."
            raise SourceError(" ".join([fault, *notes]))
        return kinds[column]
