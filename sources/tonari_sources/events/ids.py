"""The users or the keys of a long table, as numbers that stand for their distinct names."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari._core.items import MAX_KEY_BYTES
from tonari_sources.errors import Note, SourceError, quoted
from tonari_sources.events.table import EventTable

NAMES_AT_ONCE = 2**21


class Numbering:
    """Numbers the names of a column as they come, and keeps the text of each only once."""

    def __init__(self) -> None:
        self._known = pa.array([], pa.large_string())
        self._waiting: list[Any] = []
        self._numbers: list[NDArray[np.int32]] = []
        self.count = self._numbered = 0

    def add(self, names: Any) -> None:
        self._waiting.append(names.cast(pa.large_string()))
        self.count += len(names)
        # Each step hashes the known names again, so it waits for at least as many others.
        if self.count - self._numbered >= max(NAMES_AT_ONCE, len(self._known)):
            self._number()

    def _number(self) -> None:
        names = pa.chunked_array([self._known, *self._waiting]).dictionary_encode()
        numbers = np.concatenate([it.indices for it in names.chunks])
        self._numbers.append(numbers[len(self._known) :].copy())
        self._known, self._waiting, self._numbered = names.chunks[-1].dictionary, [], self.count

    def finish(self, table: EventTable, column: str) -> tuple[list[str], NDArray[np.int32]]:
        self._number()
        place = f"{table.file.name}, column {quoted(column)}"
        for name in self._known.filter(pc.greater(pc.binary_length(self._known), MAX_KEY_BYTES)):
            raise SourceError(
                f"{place}: {quoted(name.as_py())} is longer than the limit of {MAX_KEY_BYTES:,} "
                f"bytes. Check that the column holds one id in each row."
            )
        is_user = column == table.columns.user
        names = whole_ids(self._known, place, table.note, is_user).dictionary_encode()
        numbers = names.indices.to_numpy()[np.concatenate(self._numbers)]
        self._numbers.clear()
        return names.dictionary.to_pylist(), numbers


def whole_ids(ids: Any, place: str, note: Note, always: bool = False) -> Any:
    """Reads `2.0` in Arrow text as `2`, unless an id such as `2.5` shows that it is meant so.

    Users are `always` read so, as a trained index reads them in every call.
    """

    def like(pattern: str) -> Any:
        return ids.filter(pc.match_substring_regex(ids, f"^-?{pattern}$"))

    for rounded in like(r"\d([.,]\d+[eE]|E)\+\d\d"):
        raise SourceError(
            f"{place}: {quoted(rounded.as_py())} is an id that was rounded, as a spreadsheet does "
            f"to a long number, so it may stand for several. Export the ids again, as text."
        )
    if not len(like(r"\d+\.0+")) or (len(like(r"\d+\.\d*[1-9]\d*")) and not always):
        return ids
    note(f"{place}: ids that end in .0 were read as whole numbers.")
    return pc.replace_substring_regex(ids, r"^(-?\d+)\.0+$", r"\1")
