"""Record batches from CSV and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tonari_sources.errors import Note, SourceError, quoted, silently
from tonari_sources.reader import CHUNK_VALUES, MAX_LINE, WHOLE_NUMBER, batched
from tonari_sources.streams import open_text, parse_json, read_head, read_lines
from tonari_sources.tables.columns import Batches, check_width, loose_name
from tonari_sources.tables.csv.files import Layout, data_rows

_BATCH_CHARACTERS = 4 * MAX_LINE
_NO_COLUMN = (pa.ArrowException, ValueError, OverflowError, RecursionError)
_LIST_OF_OBJECTS = re.compile(r"\ufeff?\s*\[\s*\{")


def csv_batches(layout: Layout, limit: int | None = None) -> Batches:
    """Every column is text, and an empty cell is null. A column with no name is `Unnamed: n`."""
    width, taken = len(layout.columns), set(layout.columns)
    check_width(width, layout.path.name)
    # As pandas names them, when it reads again what it has saved.
    spare = (f"Unnamed: {n}{'.0' * (f'Unnamed: {n}' in taken)}" for n in range(width))
    names = [name or other for name, other in zip(layout.columns, spare, strict=True)]
    with closing(data_rows(layout)) as all_rows:
        rows = (cells for _, cells in islice(all_rows, limit))
        # A short cell costs more as an object than in characters.
        extra = 8 * width + 64
        for batch in batched(rows, _BATCH_CHARACTERS, lambda it: sum(map(len, it)) + extra):
            cells = pa.array(list(chain.from_iterable(batch)), pa.string())
            cells = pc.if_else(pc.equal(cells, ""), None, cells)
            starts = pa.array(range(0, len(cells), width))
            columns = [cells.slice(n).take(starts) for n in range(width)]
            yield pa.RecordBatch.from_arrays(columns, names)


def jsonl_batches(
    path: Path,
    encoding: str | None,
    limit: int | None,
    note: Note = silently,
    keys: Collection[str] = (),
    as_written: Collection[str] = (),
) -> Batches:
    """Columns and their types are those of the rows in each batch, whose lines it names.

    The columns `as_written` are text. Nothing is noted of `keys`. Both are as `loose_name` gives
    them.
    """
    rows: dict[int, dict[str, Any]] = {}
    names: dict[str, None] = {}
    size, unit = 0, "item" if is_json_list(path, encoding) else "line"

    def batch() -> Any:
        columns = {}
        for name in names:
            values = [row.get(name) for row in rows.values()]
            if loose_name(name) in as_written:
                values = [it if it is None or type(it) is str else json.dumps(it) for it in values]
            own_note = silently if loose_name(name) in keys else note
            columns[name] = _json_column(values, list(rows), unit, name, path.name, own_note)
        place = f"{unit}s {min(rows)} to {max(rows)}"
        return pa.RecordBatch.from_pydict(columns, metadata={"place": place})

    with closing(json_rows(path, encoding)) as objects:
        for number, row, characters in islice(objects, limit):
            rows[number] = row
            names |= dict.fromkeys(row)
            check_width(len(names), path.name)
            size += characters
            if size >= _BATCH_CHARACTERS or len(rows) * max(len(names), 8) >= CHUNK_VALUES:
                yield batch()
                rows, size = {}, 0
    if rows:
        yield batch()


def is_json_list(path: Path, encoding: str | None) -> bool:
    return bool(_LIST_OF_OBJECTS.match(read_head(path).decode(encoding or "utf-8", "replace")))


def json_rows(
    path: Path, encoding: str | None
) -> Generator[tuple[int, dict[str, Any], int], None, None]:
    """Yields each object of JSON Lines or of a JSON list, between its number and rough size."""
    rows: Iterable[tuple[int, Any, int]]
    if is_json_list(path, encoding):
        with open_text(path, encoding) as file:
            text = file.read().removeprefix("\ufeff")
        items, unit, cure = parse_json(text, path.name, "Correct it."), "item", "Correct it."
        rows = ((number, row, len(text) // len(items)) for number, row in enumerate(items, 1))
    else:
        unit, cure = "line", "JSON Lines has one whole object on each line."
        rows = (
            (number, parse_json(line, f"{path.name}, line {number}", cure), len(line))
            for number, line in read_lines(path, encoding)
            if not line.isspace()
        )
    for number, row, size in rows:
        if not isinstance(row, dict):
            raise SourceError(f"{path.name}, {unit} {number}: not a JSON object. {cure}")
        yield number, row, size


def _json_column(
    values: list[Any], lines: list[int], unit: str, name: str, source: str, note: Note
) -> Any:
    def first(is_odd: Callable[[Any], object]) -> tuple[int, str] | None:
        odd = (pair for pair in zip(lines, values, strict=True) if is_odd(pair[1]))
        return next(((line, quoted(it)) for line, it in odd), None)

    kinds = Counter(type(it) for it in values if it is not None)
    # Ids are written now as numbers and now as strings, and may not fit 64 bits.
    if set(kinds) == {int, str} or (
        set(kinds) == {int} and first(lambda it: abs(it or 0) >= 2**63)
    ):
        if word := first(lambda it: type(it) is str and not WHOLE_NUMBER.fullmatch(it)):
            note(
                f"Read the column {quoted(name)} of {source} as text, because {unit} {word[0]} "
                f"holds {word[1]}. If that means no value, pass --types NAME=number."
            )
        values = [None if value is None else str(value) for value in values]
    try:
        name.encode()
        return pa.array(values)
    except _NO_COLUMN as error:
        usual = max(values, key=lambda it: kinds[type(it)])
        line, value = (
            first(lambda it: not _are_alike(it))
            or first(lambda it: not _are_alike(usual, it))
            or (lines[0], quoted(usual))
        )
        raise SourceError(
            f"{source}, {unit} {line}: {quoted(name)} holds {value}, so its values do not make one "
            f"column. Give them all one type, and write null for none."
        ) from error


def _are_alike(*values: Any) -> bool:
    try:
        pa.array(values)
    except _NO_COLUMN:
        return False
    return True
