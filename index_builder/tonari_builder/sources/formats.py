"""Choose the reader for a source, and refuse the options that do not apply to it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np

from tonari_builder.errors import SourceError
from tonari_builder.sources.reader import (
    MAX_ROWS,
    ROW_NUMBERS,
    Chunks,
    Findings,
    Reader,
    ReadOptions,
    quoted,
    require,
)
from tonari_builder.sources.recognition import recognise
from tonari_builder.sources.streams import check_encoding, read_head
from tonari_builder.sources.tables.reading import read_vector_table
from tonari_builder.sources.vectors.arrays import read_array, read_npy
from tonari_builder.sources.vectors.fasttext import read_fasttext
from tonari_builder.sources.vectors.gensim_models import (
    is_gensim_object,
    read_gensim_file,
    read_gensim_object,
)
from tonari_builder.sources.vectors.implicit_models import is_implicit, read_implicit
from tonari_builder.sources.vectors.vector_text import read_glove, read_word2vec_text
from tonari_builder.sources.vectors.wikipedia2vec import read_wikipedia2vec
from tonari_builder.sources.vectors.word2vec_binary import read_word2vec_binary

_COLUMN_OPTIONS = {"key_column", "vector_columns"}
# Each format's reader, and the options that it takes besides `_GENERAL_OPTIONS`.
_READERS: dict[str, tuple[Reader, set[str]]] = {
    "gensim": (read_gensim_file, {"doc2vec_words"}),
    "word2vec-binary": (read_word2vec_binary, {"encoding", "escape_bad_keys"}),
    "word2vec-text": (read_word2vec_text, {"encoding", "escape_bad_keys"}),
    "glove": (read_glove, {"encoding", "escape_bad_keys"}),
    "fasttext": (read_fasttext, {"encoding", "escape_bad_keys"}),
    "npy": (read_npy, {"keys", "encoding"}),
    "parquet": (partial(read_vector_table, "parquet"), _COLUMN_OPTIONS),
    "csv": (partial(read_vector_table, "csv"), {"encoding", *_COLUMN_OPTIONS}),
    "jsonl": (partial(read_vector_table, "jsonl"), {"encoding", *_COLUMN_OPTIONS}),
    "implicit": (read_implicit, {"keys", "encoding"}),
    "wikipedia2vec": (read_wikipedia2vec, set()),
}
_GENERAL_OPTIONS = {"limit", "drop_invalid"}
FORMATS: tuple[str, ...] = tuple(_READERS)


@dataclass(frozen=True)
class Source:
    """A source whose format is known, ready to be read in chunks."""

    name: str
    format: str
    chunks: Chunks
    findings: Findings
    """Complete once `chunks` is exhausted."""


def open_source(source: object, options: ReadOptions) -> Source:
    """`source` is a path, a model of gensim or implicit, or a 2-D array."""
    _check_values(options)
    findings = Findings()
    if isinstance(source, str | PathLike):
        path = Path(source)
        format = _file_format(path, options)
        reader, accepted = _READERS[format]
        _check_applicable(options, {"format", *accepted}, f"{path.name}, a {format} file")
        return Source(path.absolute().name, format, reader(path, options, findings), findings)
    if is_gensim_object(source):
        name = f"{type(source).__name__} object"
        _check_applicable(options, {"doc2vec_words"}, f"a {name}")
        chunks = read_gensim_object(source, f"this {name}", options, findings)
        return Source(name, "gensim", chunks, findings)
    if is_implicit(source):
        name = f"{type(source).__name__} object"
        _check_applicable(options, {"keys", "encoding"}, f"a {name}")
        return Source(name, "implicit", read_implicit(source, options, findings), findings)
    if hasattr(source, "__array__"):
        _check_applicable(options, {"keys", "encoding"}, "an array")
        return Source("array", "array", read_array(np.asanyarray(source), options), findings)
    raise SourceError(
        f"Cannot read vectors from a {type(source).__name__}. "
        "Pass a path, a model of gensim or implicit, or a 2-D NumPy array with keys."
    )


def parts_of(source: object, options: ReadOptions) -> Sequence[object]:
    """Sources that can be read apart, and whose rows in turn are this one's."""
    if not isinstance(source, str | PathLike) or not Path(source).is_dir() or options.limit:
        return [source]
    _file_format(Path(source), options)
    require("pyarrow", "tables")
    from tonari_builder.sources.tables.batches import have_same_columns, parquet_parts

    parts = parquet_parts(Path(source).absolute())
    # Otherwise each part would choose its own columns, or order its dimensions differently.
    return parts if have_same_columns(parts) else [source]


def takes_encoding(source: object, options: ReadOptions) -> bool:
    """Whether the source, or its file of keys, holds text to decode."""
    if isinstance(options.keys, str | PathLike):
        return True
    if not isinstance(source, str | PathLike):
        return False
    _check_values(options)
    accepted = _READERS[_file_format(Path(source), options)][1]
    return "encoding" in accepted and "keys" not in accepted


def _file_format(path: Path, options: ReadOptions) -> str:
    if path.is_dir():
        if options.format in (None, "parquet"):
            return "parquet"
        raise SourceError(f"{path} is a folder. Only Parquet comes in parts: pass one file.")
    if options.format in (None, "implicit") and is_implicit(path):
        return "implicit"
    head = read_head(path)
    if not head:
        raise SourceError(f"{path.name} is empty. Copy or export it again.")
    return options.format or recognise(path, head, options.encoding)


def _check_values(options: ReadOptions) -> None:
    if options.format is not None and options.format not in FORMATS:
        raise SourceError(f"--format {quoted(options.format)} is none of {', '.join(FORMATS)}.")
    limit: object = options.limit
    if limit is not None and not (isinstance(limit, Integral) and 1 <= int(limit) <= MAX_ROWS):
        raise SourceError(f"--limit must be a whole number from 1 to {MAX_ROWS:,}, not {limit!r}.")
    check_encoding(options.encoding)


def _check_applicable(options: ReadOptions, accepted: set[str], description: str) -> None:
    for option in fields(options):
        value = getattr(options, option.name)
        given = value is not option.default and value is not ROW_NUMBERS
        if given and option.name not in accepted | _GENERAL_OPTIONS:
            flag = "--" + option.name.replace("_", "-")
            raise SourceError(f"{flag} does not apply to {description}. Leave it out.")
