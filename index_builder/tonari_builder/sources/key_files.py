"""Lists of keys, from a file or from Python objects."""

import json
import re
from collections.abc import Iterable
from itertools import chain
from numbers import Integral
from os import PathLike
from pathlib import Path

from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import MAX_KEY_BYTES, quoted
from tonari_builder.sources.streams import open_text, wrong_encoding

# A bracket alone does not make JSON: many vocabularies start with [PAD].
_JSON_START = re.compile(r'\s*(\[\s*("|-?\d+\s*,|-?\d+\s*\]\s*$|\]\s*$|$)|\{\s*"[^"]*"\s*:)')
# Characters read at once. json needs the whole list in memory, so that has a limit of its own.
_BLOCK = 2**20
MAX_JSON_LIST = 256 * _BLOCK


def read_keys(path: str | PathLike[str], encoding: str | None = None) -> list[str]:
    """The keys of a file that holds one key a line, or a JSON list.

    Blank lines, and the spaces and tabs around a line, are not part of any key. A JSON list
    keeps its keys exactly.
    """
    path = Path(path)
    with open_text(path, encoding) as text:
        head = text.read(_BLOCK).removeprefix("\ufeff")
        # UTF-16 without a byte-order mark can be valid UTF-8.
        if "\0" in head[:2]:
            raise wrong_encoding(path, encoding)
        blocks = chain([head], iter(lambda: text.read(_BLOCK), ""))
        if _JSON_START.match(head) or path.suffix.lower() == ".json":
            return _json_keys(blocks, path.name)
        return _line_keys(blocks, path.name)


def as_keys(values: Iterable[object], name: str) -> list[str]:
    """Strings as they are, and each int as its decimal string."""
    keys: list[str] = []
    from_ints: set[str] = set()
    from_strings: list[str] = []
    for value in values:
        if isinstance(value, str):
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


def _line_keys(blocks: Iterable[str], name: str) -> list[str]:
    keys: list[str] = []
    unfinished = ""
    for block in chain(blocks, ["\n"]):
        *lines, unfinished = (unfinished + block).split("\n")
        if max(map(len, [*lines, unfinished])) > MAX_KEY_BYTES:
            raise SourceError(
                f"{name} has a line longer than a key's limit of {MAX_KEY_BYTES:,} bytes. "
                "It should hold one key a line, or a JSON list."
            )
        keys += filter(None, (line.strip(" \t") for line in lines))
    return keys


def _json_keys(blocks: Iterable[str], name: str) -> list[str]:
    document: list[str] = []
    for block in blocks:
        document.append(block)
        if len(document) * _BLOCK > MAX_JSON_LIST:
            raise SourceError(
                f"{name} is longer than a JSON list's limit of {MAX_JSON_LIST:,} characters. "
                "Write one key a line."
            )
    try:
        values = json.loads("".join(document))
    except (ValueError, RecursionError) as error:
        raise SourceError(
            f"{name} is not valid JSON ({error}). Correct it, or write one key a line."
        ) from error
    if not isinstance(values, list):
        raise SourceError(
            f"{name} holds JSON that is not a list. Write the keys as a list, in row order."
        )
    return as_keys(values, name)
