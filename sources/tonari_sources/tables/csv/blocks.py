"""A few columns of a long CSV file, parsed by Arrow for as long as each line is one plain row."""

import io
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from tonari_sources.reader import MAX_LINE, batched
from tonari_sources.streams import open_text
from tonari_sources.tables.csv.files import COLONS, STAND_IN, Layout, data_rows

Block: TypeAlias = tuple[NDArray[np.int64], list[Any]]
"""The lines on which some rows start, and the text of each column that was asked for."""

BLOCK_CHARACTERS = 2**22
ROWS_PER_BLOCK = 65_536


def csv_blocks(layout: Layout, places: Sequence[int]) -> Iterator[Block]:
    """Yields what `data_rows` would at those places, but may keep empty rows, headers and spaces.

    From the first block with anything odd in it, that function reads on, and words any refusal.
    """
    if (line := (yield from _plain_blocks(layout, places))) is None:
        return
    rows = data_rows(replace(layout, first_line=line))
    for some in batched(((n, *(row[at] for at in places)) for n, row in rows), ROWS_PER_BLOCK):
        lines, *columns = zip(*some, strict=True)
        yield np.array(lines), [pa.array(it, pa.string()) for it in columns]


def _plain_blocks(layout: Layout, places: Sequence[int]) -> Generator[Block, None, int | None]:
    """Returns the line at which it stopped, unless that is the file's end."""
    line = layout.first_line
    if layout.even and layout.named_width < len(layout.columns):
        return line
    with open_text(layout.path, layout.encoding, newline="") as file:
        for _ in range(line - 1):
            file.readline(MAX_LINE)
        while text := file.read(BLOCK_CHARACTERS):
            rest = file.readline(MAX_LINE)
            columns = _parsed(text + rest, layout, places) if len(rest) < MAX_LINE else None
            if columns is None:
                return line
            yield np.arange(line, line := line + len(columns[0])), columns
    return None


def _parsed(text: str, layout: Layout, places: Sequence[int]) -> list[Any] | None:
    if layout.padded and '"' in text:
        return None
    # Files that were joined end to end each bring their byte-order mark.
    text = text.replace("\ufeff", "")
    text = text.replace(COLONS, STAND_IN) if layout.delimiter == COLONS else text
    # A quote that is left open swallows the empty line that is added here, and so is noticed.
    data = (text.removesuffix("\n").removesuffix("\r") + "\n\n").encode(errors="surrogatepass")
    wanted = list(map(str, places))
    try:
        table = csv.read_csv(
            io.BytesIO(data),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(len(layout.columns)))),
            ),
            csv.ParseOptions(
                delimiter=layout.delimiter.replace(COLONS, STAND_IN), ignore_empty_lines=False
            ),
            csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != data.count(b"\n"):
        return None
    return [it.combine_chunks()[:-1] for it in table.columns]
