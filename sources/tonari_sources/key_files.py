"""Lists of keys, from a file or from Python objects."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from tonari._core.items import MAX_KEY_BYTES
from tonari._core.row_order import are_rows
from tonari_sources.errors import Note, SourceError, quoted, silently
from tonari_sources.npy import read_whole
from tonari_sources.reader import KEY_NAMES, NUMBER, note_float_ids
from tonari_sources.streams import content_suffix, open_bytes, open_text, parse_json, wrong_encoding

# A bracket alone does not make JSON: many vocabularies start with [PAD].
_JSON_START = re.compile(r'\s*(\[\s*("|-?\d+\s*,|-?\d+\s*\]\s*$|\]\s*$|$)|\{\s*"[^"]*"\s*:)')
# Characters read at once. json needs the whole list in memory, so that has a limit of its own.
_BLOCK = 2**20
MAX_JSON_LIST = 256 * _BLOCK
_QUOTED = re.compile(r"""  "((?:[^"]|"")+)" | '(.+)'  """, re.VERBOSE)
_SAMPLE_LINES = 1_000
_IF_WHOLE_LINES = "If each whole line is a key, put it in double quotes, or write a JSON list."


def read_keys(
    path: str | PathLike[str],
    encoding: str | None = None,
    note: Note = silently,
    of_rows: bool = False,
) -> list[str]:
    """The keys of a file that holds one key a line, a JSON list, or a `.npy` array.

    Blank lines, and the spaces and tabs around a line, are not part of any key. A JSON list
    keeps its keys exactly. Keys `of_rows` come in row order, and may be in a JSON object too.
    """
    path = Path(path)
    if content_suffix(path) == ".npy":
        with open_bytes(path) as stream:
            keys = as_keys(read_whole(stream, path.name), path.name)
    else:
        keys = _text_keys(path, encoding, note, of_rows)
    note_float_ids(keys, path.name, note)
    return keys


def _text_keys(path: Path, encoding: str | None, note: Note, of_rows: bool) -> list[str]:
    with open_text(path, encoding) as text:
        head = text.read(_BLOCK).removeprefix("\ufeff")
        # UTF-16 without a byte-order mark can be valid UTF-8.
        if "\0" in head[:2]:
            raise wrong_encoding(path, encoding)
        blocks = chain([head], iter(lambda: text.read(_BLOCK), ""))
        if _JSON_START.match(head) or path.suffix.lower() == ".json":
            return _json_keys(blocks, path.name, of_rows)
        lines = _lines(blocks, path.name)
    if (columns := _columns(lines)) is not None:
        return _key_column(columns, path.name, note, of_rows)
    if line := _counted_line(lines):
        raise SourceError(
            f"{place_of(path, encoding, line)}: {quoted(line)} and the lines after it look like "
            f"keys with their counts. Keep only the keys, or put a tab before each number. "
            f"{_IF_WHOLE_LINES}"
        )
    if _start_with_rows(lines):
        raise SourceError(
            f"The lines of {path.name}, such as {quoted(lines[0])}, start with their numbers. Keep "
            f"only the keys, or put a tab after each number. {_IF_WHOLE_LINES}"
        )
    return _unquoted(lines)


def place_of(path: Path, encoding: str | None, key: str) -> str:
    """The file's name, and the first line that holds the key, for a message."""
    if content_suffix(path) == ".npy":
        return path.name
    whole = re.compile(rf"(?<![\w.]){re.escape(key)}(?![\w.])")
    with open_text(path, encoding) as text:
        places = (f"{path.name}, line {n}" for n, line in enumerate(text, 1) if whole.search(line))
        return next(places, path.name)


def as_keys(values: Any, name: str) -> list[str]:
    """Keeps strings as they are, and writes each int or UUID as text."""
    if isinstance(values, bytes | bytearray):
        raise SourceError(
            f"{name} is one string of bytes, not a list of keys. Pass a list, or a file's path "
            f"as text."
        )
    if hasattr(values, "columns") or getattr(values, "ndim", 1) != 1:
        raise SourceError(f"{name} is a table, not a list of keys. Pass one column of it.")
    values = values.to_pylist() if hasattr(values, "to_pylist") else values
    keys: list[str] = []
    from_ints: set[str] = set()
    from_strings: list[str] = []
    for value in values:
        if isinstance(value, bytes | np.bytes_):
            value = _decoded(value, name)
        if isinstance(value, str | UUID):
            keys.append(str(value))
            from_strings.append(keys[-1])
        elif isinstance(value, Integral) and not isinstance(value, bool):
            keys.append(str(int(value)))
            from_ints.add(keys[-1])
        else:
            raise SourceError(
                f"Key {len(keys) + 1:,} of {name} is {quoted(value)}, of type "
                f"{type(value).__name__}. Keys must be strings or ints: convert them first."
            )
    if clashes := from_ints.intersection(from_strings):
        key = min(clashes)
        raise SourceError(
            f"The keys {key} (an int) and {key!r} (a string) clash in {name}, because an int "
            "stands for its decimal string. Rename one of them."
        )
    return keys


def mapped_keys(mapping: Mapping[Any, Any], name: str, is_json: bool = False) -> list[str]:
    """The keys in row order, from a mapping of key to row or of row to key."""
    names, values = list(mapping), list(mapping.values())
    is_listed = all(isinstance(it, str | bytes | Integral | UUID) for it in values)
    sides = [it for it in ((names, values), (values, names)) if is_listed and are_rows(it[0])]
    if not is_json:
        # Ints beside text are the rows. JSON has only text on the left, so it shows nothing.
        sides = [it for it in sides if all(isinstance(row, Integral) for row in it[0])] or sides
    if not sides:
        raise SourceError(
            f"{name} is a mapping, but neither its keys nor its values are the rows 0 to "
            f"{len(names) - 1:,}, each once. Map each key to its own row, counting from 0, or "
            f"pass a list of the keys in row order."
        )
    keys, *other = (
        [key for _, key in sorted(zip(map(int, rows), as_keys(own, name), strict=True))]
        for rows, own in sides
    )
    if other and other[0] != keys:
        raise SourceError(
            f"{name} has row numbers on both sides, so it could map key to row or row to key. "
            f"Pass a list of the keys in row order: for key to row, sorted(keys, key=keys.get)."
        )
    if len(set(keys)) < len(keys):
        raise SourceError(
            f"{name} gives the key {quoted(Counter(keys).most_common(1)[0][0])} to several rows. "
            f"Give each row a key of its own."
        )
    return keys


def _decoded(key: bytes, name: str) -> str:
    try:
        return key.decode()
    except UnicodeError:
        raise SourceError(f"The key {quoted(key)} of {name} is not UTF-8. Decode it.") from None


def _lines(blocks: Iterable[str], name: str) -> list[str]:
    filled: list[str] = []
    unfinished = ""
    for block in chain(blocks, ["\n"]):
        *lines, unfinished = (unfinished + block).split("\n")
        if max(map(len, [*lines, unfinished])) > MAX_KEY_BYTES:
            raise SourceError(
                f"{name} has a line longer than a key's limit of {MAX_KEY_BYTES:,} bytes. "
                "It should hold one key a line, or a JSON list."
            )
        filled += filter(None, (line.strip(" \t") for line in lines))
    return filled


def _columns(lines: list[str]) -> list[list[str]] | None:
    """The cells of each line, if the lines are a table."""
    sample = lines[:_SAMPLE_LINES]
    if 2 * sum("\t" in line for line in sample) > len(sample):
        return [line.split("\t") for line in lines]
    for mark in ",;" * (len(lines) > 1):
        # A mark before a space is punctuation, as in "Paris, Texas".
        if all(re.search(f"{mark}[^ ]", line) for line in sample):
            rows = [next(csv.reader([line], delimiter=mark)) for line in lines]
            if all(len(row) > 1 for row in rows):
                return rows
    return None


def _counted_line(lines: list[str]) -> str | None:
    """The first of lines such as `ant 57`. In `item 1`, `item 2`, the number makes the key."""
    sample = [line.rpartition(" ") for line in lines[:_SAMPLE_LINES]]
    numbered = [it for it in sample if it[0] and NUMBER.fullmatch(it[2])]
    has_header = bool(sample) and sample[0][0].casefold() in KEY_NAMES and sample[0] not in numbered
    # A real vocabulary may have a few odd or repeated words.
    words = len({start for start, _, _ in numbered})
    return "".join(numbered[0]) if words > max(0.9 * (len(sample) - has_header), 1) else None


def _start_with_rows(lines: list[str]) -> bool:
    """Whether the lines are such as `0 ant`, `1 bee`."""
    sample = [line.partition(" ") for line in lines[:_SAMPLE_LINES]]
    are_pairs = len(sample) > 1 and all(space for _, space, _ in sample)
    return are_pairs and are_rows((start for start, _, _ in sample), (0, 1))


def _key_column(rows: list[list[str]], name: str, note: Note, of_rows: bool) -> list[str]:
    """Reads the column that a header names, or else the only one that is not numbers."""
    sample = [_unquoted([cell.strip() for cell in row], True) for row in rows[:_SAMPLE_LINES]]
    header = [cell.casefold() for cell in sample[0]]
    named = [at for at, cell in enumerate(header) if cell == "key"] or [
        at for at, cell in enumerate(header) if cell in KEY_NAMES
    ]
    texts = {at for row in sample for at, it in enumerate(row) if it and not NUMBER.fullmatch(it)}
    # "name<TAB>57" is a row of a vocabulary.
    has_header = bool(named) and not any(map(NUMBER.fullmatch, header))
    at, *others = (named if has_header else sorted(texts)) or [0, 1]
    if others or any(len(row) <= at for row in rows):
        raise SourceError(
            f"{name} has several columns ({quoted(rows[0])}), and which holds the keys is not "
            f"plain. Put a header above them that calls it key, or keep only that column. If each "
            f"whole line is a key, write them as a JSON list."
        )
    if of_rows:
        # pandas gives its index no name, and that index does not follow a sort.
        beside = [n for n, cell in enumerate(header) if n != at and (cell or not has_header)]
        _check_line_order(rows[has_header:], beside, name)
    keys = _unquoted([row[at].strip(" ") for row in rows[has_header:]])
    note(f"Read column {at + 1} of {name} as the keys, such as {quoted(next(iter(keys), ''))}.")
    return keys


def _check_line_order(rows: list[list[str]], columns: list[int], name: str) -> None:
    """A column of row numbers may be a saved mapping, or only the order before a sort."""
    for at in columns:
        cells = [row[at].strip(" \"'") for row in rows if at < len(row)]
        is_row = len(cells) == len(rows) and are_rows(cells, (0, 1))
        if is_row and cells != sorted(cells, key=int):
            raise SourceError(
                f"Column {at + 1} of {name} numbers the rows in another order than its lines do. "
                f"If it gives each key's row, sort the lines by it; if not, remove it."
            )


def _unquoted(cells: list[str], always: bool = False) -> list[str]:
    """A vocabulary may hold a word in quotes. A CSV writer quotes all, or those that need it."""
    found = [it for cell in cells if cell[:1] in "\"'" and (it := _QUOTED.fullmatch(cell))]
    if len(found) < len(cells) and not always:
        found = [it for it in found if it[1]]
        found = found if all(re.search('[,;"]', it[1]) for it in found) else []
    inside = {it[0]: it[2] or it[1].replace('""', '"') for it in found}
    return [inside.get(cell, cell) for cell in cells] if inside else cells


def _json_keys(blocks: Iterator[str], name: str, of_rows: bool) -> list[str]:
    document = list(islice(blocks, MAX_JSON_LIST // _BLOCK))
    if next(blocks, ""):
        raise SourceError(
            f"{name} is longer than a JSON list's limit of {MAX_JSON_LIST:,} characters. "
            "Write one key a line."
        )
    values = parse_json("".join(document), name, "Correct it, or write one key a line.")
    if of_rows and isinstance(values, dict):
        return mapped_keys(values, name, is_json=True)
    if not isinstance(values, list):
        raise SourceError(
            f"{name} holds JSON that is not a list. Write the keys as a list, in row order."
        )
    return as_keys(values, name)
