"""The rows of a CSV file as people and spreadsheets save it: find the separator and the header."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tonari_sources.errors import SourceError, quoted
from tonari_sources.reader import KEY_NAMES, MAX_LINE, NUMBER, batched
from tonari_sources.streams import read_lines, wrong_encoding
from tonari_sources.tables.vector_cells import cell_kind

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""

# On a tie the earlier wins: commas also occur inside numbers and text.
_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 100
# MovieLens parts its cells with two colons, and the csv module takes only one character.
COLONS, STAND_IN = "::", "\x1f"


@dataclass(frozen=True)
class Layout:
    """How one CSV file is written: its separator, its header and where its data starts."""

    path: Path
    encoding: str | None
    delimiter: str
    columns: list[str]
    """A column with no name is listed as empty text."""
    first_line: int
    """The number of the line on which the data starts."""
    titles: list[str]
    """The first cell of each row above the header."""
    padded: bool
    """Whether spaces around the cells are there for the eye, not part of the values."""
    even: bool = False
    """Whether to refuse rows that differ in how many cells they have after the named ones."""
    min_cells: int = 0
    """A row with fewer cells is refused. Any other short row is filled up."""

    @property
    def named_width(self) -> int:
        """How many columns there are up to the last that has a name."""
        return max((n for n, column in enumerate(self.columns, 1) if column), default=0)


def find_layout(
    path: Path, encoding: str | None, required: Sequence[str], header_optional: bool
) -> Layout:
    """The header is the first row that names the `required` columns, or else the first full one."""
    lines = _sample(path, encoding)
    wanted = {name.casefold() for name in required}
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    if declared and declared[1] in _DELIMITERS:
        delimiter, lines[0] = declared[1], "\n"
    else:
        delimiter = max(_DELIMITERS, key=lambda mark: _fit(_sample_rows(lines, mark), wanted))
    rows = _sample_rows(lines, delimiter)
    if not rows:
        raise SourceError(f"{path.name} holds no rows.")
    named = _naming_row(rows, wanted)
    top = _first_full_row(rows) if named is None else named
    line, cells = rows[top]
    names = [cell.strip() for cell in cells]
    padded = sum(name != cell for name, cell in zip(names, cells, strict=True)) >= len(names) / 2
    if named is None and header_optional and wanted:
        if sum(map(bool, names)) == len(required):
            fresh = iter(required)
            names, line = [next(fresh) if name else "" for name in names], line - 1
    elif not wanted and header_optional and _is_data(names, rows[top + 1 :], path.name):
        # A short row of numbers is a mistake to report, not a title to skip.
        top = next((n for n in range(top) if any(map(_is_number, rows[n][1][1:]))), top)
        filled = {n for _, row in rows[top:] for n, cell in enumerate(row, 1) if cell.strip()}
        names = [f"column {n}" if n in filled or n == 1 else "" for n in range(1, len(names) + 1)]
        line = rows[top][0] - 1
    titles = [next(filter(str.strip, row)) for _, row in rows[:top]]
    return Layout(path, encoding, delimiter, names, line + 1, titles, padded)


def named_layout(path: Path, encoding: str | None, names: Sequence[str]) -> Layout:
    """Finds the layout of a file with no header. Columns after the named ones are passed over."""
    lines = _sample(path, encoding)
    widths = {
        mark: Counter(len(cells) for _, cells in _sample_rows(lines, mark)).most_common(1)
        for mark in (*_DELIMITERS, COLONS, " ")
    }
    fits = {mark: it[0] for mark, it in widths.items() if it and it[0][0] >= len(names)}
    if not fits:
        raise SourceError(
            f"{path.name} does not have the {len(names)} columns that are named for it. "
            "Check the names, and that it is not empty."
        )

    def merit(mark: str) -> tuple[int, ...]:
        width, rows = fits[mark]
        # The other marks also occur inside text.
        return mark != " ", rows, mark in ("\t", COLONS), width == len(names)

    mark = max(fits, key=merit)
    columns = [*names, *[""] * (fits[mark][0] - len(names))]
    return Layout(path, encoding, mark, columns, first_line=1, titles=[], padded=False)


def data_rows(layout: Layout) -> Generator[Row, None, None]:
    """Yields each row that is not empty, with one cell for each column."""
    name, width, min_cells = layout.path.name, len(layout.columns), layout.min_cells
    with closing(read_lines(layout.path, layout.encoding, newline="")) as numbered:
        lines = (line for _, line in numbered)
        # Strict, so that a stray quote cannot swallow the rows after it.
        rows = _rows(lines, layout.delimiter, name, strict=True, skipinitialspace=layout.padded)
        for line, cells in _evenly(rows, layout, name) if layout.even else rows:
            # Files that were joined end to end repeat their header.
            if line < layout.first_line or cells == layout.columns:
                continue
            # `_evenly` has the better message for such a row.
            if not layout.even and any(map(str.strip, cells[width:])):
                raise SourceError(
                    f"{name}, line {line}: {len(cells)} cells, where the table has {width} "
                    f"columns. Put double quotes around a value that holds {layout.delimiter!r}."
                )
            if len(cells) < min_cells:
                raise SourceError(
                    f"{name}, line {line}: {quoted(cells)} ends before the column "
                    f"{quoted(layout.columns[min_cells - 1])}. Put {layout.delimiter!r} between "
                    f"its cells, even empty ones, or remove the line."
                )
            cells = cells[:width] + [""] * (width - len(cells))
            yield line, [cell.strip(" \t") for cell in cells] if layout.padded else cells


def _evenly(rows: Iterable[Row], layout: Layout, name: str) -> Iterator[Row]:
    """Rows of unequal length are lists, as in `user item item...`, and would be cut short."""
    named, first = layout.named_width, None
    for line, cells in rows:
        # A spreadsheet fills short rows with empty cells.
        length = len(cells)
        while not cells[length - 1].strip():
            length -= 1
        first = first or (line, length)
        if max(length, named) != max(first[1], named):
            raise SourceError(
                f"{name} has rows of unequal length: {first[1]} cells on line {first[0]}, and "
                f"{length} on line {line}. Only the first {named} would be read. If a row lists "
                f"several keys, write one row for each; otherwise name all the columns."
            )
        yield line, cells


def _rows(lines: Iterable[str], delimiter: str, name: str, **dialect: Any) -> Iterator[Row]:
    size = 0

    def bounded() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > MAX_LINE:
                raise csv.Error(f"the row is longer than the limit of {MAX_LINE:,} characters")
            yield line.replace(COLONS, STAND_IN) if delimiter == COLONS else line

    # The limit is global to the process, and its default is too low for a vector in one cell.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(bounded(), delimiter=delimiter.replace(COLONS, STAND_IN), **dialect)
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        cause = str(error).replace("\t", "\\t")
        raise SourceError(
            f"{name}, line {start}: not valid CSV ({cause}). Check for a double quote that is "
            "not closed; inside quotes, write one as two."
        ) from error


def _sample(path: Path, encoding: str | None) -> list[str]:
    with closing(read_lines(path, encoding, newline="")) as lines:
        sample = next(batched((line for _, line in lines), MAX_LINE, len, _SAMPLE_LINES), [])
    # UTF-16 without a byte-order mark can be valid UTF-8.
    if sample and "\0" in sample[0][:2]:
        raise wrong_encoding(path, encoding)
    return sample


def _sample_rows(lines: list[str], delimiter: str) -> list[Row]:
    """It is lenient, because the delimiter may be wrong and the sample may end inside a row."""
    rows: list[Row] = []
    with suppress(SourceError):
        rows.extend(_rows(lines, delimiter, ""))
    return rows


def _naming_row(rows: list[Row], wanted: set[str]) -> int | None:
    found = (n for n, (_, row) in enumerate(rows) if wanted <= {c.strip().casefold() for c in row})
    return next(found, None) if wanted else None


def _fit(rows: list[Row], wanted: set[str]) -> tuple[bool, int, int]:
    """How well a delimiter works: it reveals the header, and splits many rows alike."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return _naming_row(rows, wanted) is not None, max(widths.values(), default=0), widths.total()


def _first_full_row(rows: list[Row]) -> int:
    # pandas leaves the first name of a header empty.
    filled = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in rows]
    votes = Counter(filled)
    usual = max(votes, key=lambda count: (count > 1, votes[count], count))
    # No title has three cells, whereas a header may be one short of its rows.
    return next(n for n, count in enumerate(filled) if count >= min(usual, 3))


def _is_number(cell: str) -> bool:
    """Whether the cell is a number, or starts a list of them."""
    start = re.split(r"[\s,\])}]", cell.lstrip("[({ \t"))[0]
    return NUMBER.fullmatch(start) is not None or cell_kind(cell.strip()) == "packed"


def _is_data(cells: list[str], below: list[Row], name: str) -> bool:
    """Whether the top row of a table of vectors is a vector. pandas names its columns 0, 1, 2."""
    numbers = [cell for cell in cells[1:] if _is_number(cell)]
    first = int(numbers[:1] == ["1"])
    if not numbers or numbers != [str(n) for n in range(first, first + len(numbers))]:
        return bool(numbers) or _is_number(cells[0])
    fractions = any(re.search(r"\d[.,]\d", cell) for _, row in below for cell in row[1:])
    named = any(cell.casefold() in KEY_NAMES for cell in cells) or not cells[0]
    if named or (fractions and (len(numbers) >= 4 or (cells[0], first) == ("0", 1))):
        return False
    raise SourceError(
        f"The top row of {name}, {quoted(cells)}, could be a header or a vector. If it is a "
        "header, name its key column with --key-column; if not, add a header above it. If the "
        "table has no keys, give it a header of words, and pass --keys or --row-keys."
    )
