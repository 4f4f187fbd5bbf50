"""Vectors as text, one key and its numbers a line: word2vec text, fastText `.vec` and GloVe."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tonari_index.format.entities import is_entity, stored_spellings
from tonari_sources.errors import SourceError, Tally, counted, quoted, wrong_row_count
from tonari_sources.reader import (
    NUMBER,
    WHOLE_NUMBER,
    Chunk,
    Chunks,
    Matrices,
    ReadJob,
    batched,
    check_shape,
)
from tonari_sources.row_keys import with_keys
from tonari_sources.streams import read_lines
from tonari_sources.vectors.wikipedia2vec import kinds_of
from tonari_sources.vectors.word2vec_binary import ESCAPED_NOTE

Line = tuple[int, str]

HEADER = re.compile(r"[ \t]*([0-9]{1,30})[ \t]+([0-9]{1,30})[ \t]*")
_FIELD = re.compile(r"[^ \t]+")
# Rows that vote on the dimension, so that one key such as `route 66` cannot set it.
_SAMPLE_ROWS = 15
_CHUNK_CHARACTERS = 2**20


def read_word2vec_text(path: Path, reading: ReadJob) -> Chunks:
    with closing(_filled_lines(path, reading)) as lines:
        header = HEADER.fullmatch(next(lines, (0, ""))[1])
        if not header:
            raise SourceError(
                f"{path.name} does not start with a `count dim` line. "
                "For text with no header, pass --format glove."
            )
        claimed, dimensions = map(int, header.groups())
        check_shape(path.name, claimed, dimensions)
        wanted = islice(lines, reading.rows_to_read(claimed))
        sample = list(islice(wanted, _SAMPLE_ROWS))
        _check_header_dimension(sample, dimensions, path.name)
        found = 0
        for chunk in _chunks(chain(sample, wanted), dimensions, reading):
            found += len(chunk.keys)
            yield chunk
        if found == reading.limit and found < claimed:
            return
        found += sum(1 for _ in lines)
        if found != claimed:
            raise wrong_row_count(path.name, claimed, found)


def read_glove(path: Path, reading: ReadJob) -> Chunks:
    with closing(_filled_lines(path, reading)) as lines:
        sample = list(islice(lines, _SAMPLE_ROWS))
        if not sample:
            return
        if _is_numbers_alone(sample, reading):
            matrices = _matrices(chain(sample, lines), reading)
            hint = " If its first column is the keys, pass --format glove."
            yield from with_keys(matrices, reading, hint=hint)
            return
        votes = Counter(len(_trailing_numbers(line)) for _, line in sample)
        # On a tie the longer rows win: a refusal is better than numbers taken for part of a key.
        dimensions = max(votes, key=lambda count: (count > 0, votes[count], count)) or 1
        check_shape(path.name, 0, dimensions)
        wanted = islice(chain(sample, lines), reading.limit)
        yield from _chunks(wanted, dimensions, reading)


def _is_numbers_alone(sample: list[Line], reading: ReadJob) -> bool:
    """Whether the rows are as `numpy.savetxt` writes them. Whole numbers may well be keys."""
    rows = [_FIELD.findall(line) for _, line in sample if not line.startswith("#")]
    name, firsts = reading.name, [row[0] for row in rows]
    are_numbers = bool(rows) and all(map(NUMBER.fullmatch, firsts))
    if reading.gives_keys:
        if not are_numbers:
            raise SourceError(
                f"{name} has keys of its own, so --keys and --row-keys do not apply. "
                "Leave them out."
            )
        return True
    counts = ([str(n + start) for n in range(len(rows))] for start in (0, 1))
    are_words_next = all(it[1:] and not NUMBER.fullmatch(it[1]) for it in rows)
    if len(rows) > 1 and firsts in counts and are_words_next and not reading.format:
        raise SourceError(
            f"{name} has row numbers before its keys, as in {quoted(' '.join(rows[0][:2]))}. Save "
            f"it without them, or read it as a table with --format csv. If they are part of the "
            f"keys, pass --format glove."
        )
    fractions = [it for it in firsts if not (WHOLE_NUMBER.fullmatch(it) or it.isalpha())]
    if are_numbers and fractions and reading.format:
        reading.note(
            f"Read numbers such as {quoted(fractions[0])} as the keys. If they are a dimension, "
            f"pass --keys or --row-keys."
        )
    return are_numbers and bool(fractions) and not reading.format


def _matrices(lines: Iterator[Line], reading: ReadJob) -> Matrices:
    rows = (line for line in lines if not line[1].startswith("#"))
    top = list(islice(rows, 2))
    dimensions = len(names := _FIELD.findall(top[0][1]))
    check_shape(reading.name, 0, dimensions)
    if names == list(map(str, range(dimensions))) and "." in top[-1][1]:
        reading.note(f"Read line {top.pop(0)[0]} as a header, which numbers the columns.")
    for batch in _batches(islice(chain(top, rows), reading.limit)):
        numbers = [" ".join(text.split()) for _, text in batch]
        if (vectors := _parse(numbers, dimensions)) is None:
            number, text = batch[[_parse([it], dimensions) is None for it in numbers].index(True)]
            raise SourceError(
                f"{reading.name}, line {number}: {quoted(text)} is not "
                f"{counted(dimensions, 'number')}, as the first row is. Correct or remove the line."
            )
        yield vectors


def _filled_lines(path: Path, reading: ReadJob) -> Generator[Line, None, None]:
    errors = "backslashreplace" if reading.escape_bad_keys else "strict"
    for number, line in read_lines(path, reading.encoding, errors=errors):
        if text := line.rstrip(" \t\n"):
            yield number, text


def _trailing_numbers(line: str) -> list[str]:
    """The fields that could be the vector, last first."""
    # Where one tab precedes spaced numbers, it ends the key.
    key, _, rest = line.partition("\t")
    tabbed = key and " " in rest and "\t" not in rest
    fields = _FIELD.findall(rest) if tabbed else _FIELD.findall(line)[1:]
    return list(takewhile(NUMBER.fullmatch, reversed(fields)))


def _check_header_dimension(sample: list[Line], dimensions: int, name: str) -> None:
    """A header that is too low would otherwise turn the first numbers into parts of keys."""
    rows = [_trailing_numbers(line) for _, line in sample]
    surplus = [row[dimensions:] for row in rows]
    if rows and all(surplus) and any("." in extra[0] for extra in surplus):
        raise SourceError(
            f"The header of {name} says {counted(dimensions, 'dimension')}, but line "
            f"{sample[0][0]} has {len(rows[0])} numbers. Correct the header."
        )
    if dimensions > 1 and {len(row) for row in rows} == {1}:
        raise SourceError(
            f"The header of {name} says {dimensions} dimensions, but line {sample[0][0]} has 1 "
            "number. If the first line is a row and not a header, pass --format glove."
        )


def _chunks(lines: Iterator[Line], dimensions: int, reading: ReadJob) -> Chunks:
    spaced, escaped = Tally(), Tally()
    for batch in _batches(lines):
        keys, numbers = zip(*(_split(line, dimensions) for _, line in batch), strict=True)
        vectors = _parse(numbers, dimensions)
        if vectors is None:
            # The slow way finds the line at fault, or spacing that misled the quick split.
            rows = (_split_checked(line, dimensions, reading.name) for line in batch)
            keys, numbers = zip(*rows, strict=True)
            vectors = np.array([text.split() for text in numbers], np.float64)
        _check_keys(batch, keys, numbers, reading.name)
        canonical = stored_spellings(keys)
        # Text with an entity in it is an export of Wikipedia2Vec.
        if any(map(is_entity, keys)):
            reading.findings.key_attributes = kinds_of
        spaced.add([key for key in canonical if " " in key or "\t" in key])
        if reading.escape_bad_keys:
            escaped.add([key for key in canonical if "\\x" in key])
        yield Chunk(canonical, vectors)
    reading.note(*spaced.notes("Read a key with a space in it on {}"))
    reading.note(*escaped.notes(ESCAPED_NOTE))


def _check_keys(batch: list[Line], keys: Sequence[str], numbers: Sequence[str], name: str) -> None:
    """A number too many would end up in the key. One that is unlike the others belongs there."""
    has_fractions = any("." in text for text in numbers)
    for (number, line), key in zip(batch, keys, strict=True):
        if " " not in key and "\t" not in key:
            continue
        is_ended = "\t" not in key and line.lstrip(" \t")[len(key) :].startswith("\t")
        surplus = [] if is_ended else [it for it in _trailing_numbers(key) if not it.isalpha()]
        if surplus and ("\t" in key or not has_fractions or not all(map(str.isdigit, surplus))):
            raise SourceError(
                f"{name}, line {number}: the row has more numbers than the vectors have "
                f"dimensions. Correct or remove the line. If its key is {quoted(key)}, put a tab "
                f"after the key, and none inside it."
            )


def _batches(lines: Iterator[Line]) -> Iterator[list[Line]]:
    # A short line costs more in objects than in characters.
    return batched(lines, _CHUNK_CHARACTERS, lambda line: len(line[1]) + 64)


def _split(line: str, dimensions: int) -> tuple[str, str]:
    """The key, and the text of the last `dimensions` fields. `_parse` checks the result."""
    spaced = line.replace("\t", " ")
    if spaced.count(" ") == dimensions and spaced[0] != " ":
        key, _, numbers = spaced.partition(" ")
        return key, numbers
    if "  " not in spaced:
        end = len(spaced.rsplit(" ", dimensions)[0])
        return line[:end].lstrip(" \t"), spaced[end + 1 :]
    found, fields = _split_fields(line, dimensions)
    return ("", "") if found is None else (found, " ".join(fields))


def _split_fields(line: str, dimensions: int) -> tuple[str | None, list[str]]:
    """The key, or None if the line has too few fields for one, and the last fields."""
    fields = list(filter(None, line.replace("\t", " ").split(" ")))
    if len(fields) > dimensions:
        words = list(islice(_FIELD.finditer(line), len(fields) - dimensions))
        return line[words[0].start() : words[-1].end()], fields[-dimensions:]
    # gensim writes the keys "" and " " as they are, before the separator.
    indent = len(line) - len(line.lstrip(" \t"))
    return line[: indent - 1] if indent and len(fields) == dimensions else None, fields


def _parse(numbers: Sequence[str], dimensions: int) -> NDArray[np.float64] | None:
    # loadtxt skips empty lines, and takes Unicode spaces for padding.
    if not all(text and text.isascii() for text in numbers):
        return None
    try:
        vectors = np.loadtxt(numbers, delimiter=" ", comments=None, ndmin=2)
    except ValueError:
        return None
    return vectors if vectors.shape == (len(numbers), dimensions) else None


def _split_checked(line: Line, dimensions: int, name: str) -> tuple[str, str]:
    number, text = line
    key, fields = _split_fields(text, dimensions)
    if key is None:
        raise SourceError(
            f"{name}, line {number}: expected a key and {counted(dimensions, 'number')}, but "
            f"found {counted(len(fields), 'field')} in {quoted(text)}. Correct or remove the line."
        )
    for field in fields:
        if not NUMBER.fullmatch(field):
            cure = "Correct or remove the line"
            if NUMBER.fullmatch(field.replace(",", ".")):
                cure = "Write a decimal point, not a comma"
            raise SourceError(f"{name}, line {number}: {quoted(field)} is not a number. {cure}.")
    return key, " ".join(fields)
