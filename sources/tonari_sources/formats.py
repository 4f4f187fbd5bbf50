"""Choose the reader for a source, and refuse the options that do not apply to it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np

from tonari._core.values import MAX_ROWS
from tonari_index.format.directory import check_local
from tonari_index.search.metrics import METRICS
from tonari_index.storage.address import is_address
from tonari_sources.errors import SourceError, check_encoding, quoted
from tonari_sources.reader import ROW_NUMBERS, Chunks, Findings, Reader, ReadJob, ReadOptions
from tonari_sources.recognition import recognise
from tonari_sources.streams import names_in_zip, read_head
from tonari_sources.tables.columnar import is_frame, parquet_schema, separable_parts
from tonari_sources.tables.columns import METRIC_MARK, marked
from tonari_sources.tables.folders import folder_format, format_in_bucket, is_folder
from tonari_sources.tables.json_object import read_json_object
from tonari_sources.tables.reading import Table, open_table
from tonari_sources.tables.vector_tables import table_chunks
from tonari_sources.vectors import bundles
from tonari_sources.vectors.arrays import read_array, read_npy, read_vecs
from tonari_sources.vectors.fasttext import read_fasttext
from tonari_sources.vectors.gensim_models import (
    is_gensim_object,
    read_gensim_file,
    read_gensim_object,
)
from tonari_sources.vectors.implicit_models import is_implicit, read_implicit
from tonari_sources.vectors.vector_text import read_glove, read_word2vec_text
from tonari_sources.vectors.wikipedia2vec import read_wikipedia2vec
from tonari_sources.vectors.word2vec_binary import read_word2vec_binary


def _read_table(format: str, path: Path, reading: ReadJob) -> Chunks:
    return table_chunks(Table(path, path.name, format, reading.encoding), reading)


_KEYS = {"keys", "row_keys"}
_WORDS = {"encoding", "escape_bad_keys"}
_TABLE = {"key_column", "vector_columns", *_KEYS}
_BUNDLE = {"array", "key_column", *_KEYS}
# Each format's reader, and the options that it takes besides `_GENERAL_OPTIONS`.
_READERS: dict[str, tuple[Reader, set[str]]] = {
    "gensim": (read_gensim_file, {"doc2vec_words"}),
    "word2vec-binary": (read_word2vec_binary, _WORDS),
    "word2vec-text": (read_word2vec_text, _WORDS),
    "glove": (read_glove, _WORDS | _KEYS),
    "fasttext": (read_fasttext, _WORDS),
    "npy": (read_npy, _KEYS),
    "npz": (partial(bundles.read_bundle, bundles.open_npz), _BUNDLE),
    "safetensors": (partial(bundles.read_bundle, bundles.open_safetensors), _BUNDLE),
    "hdf5": (partial(bundles.read_bundle, bundles.open_hdf5), _BUNDLE),
    "fvecs": (partial(read_vecs, "<f4"), _KEYS),
    "bvecs": (partial(read_vecs, "u1"), _KEYS),
    "parquet": (partial(_read_table, "parquet"), _TABLE),
    "arrow": (partial(_read_table, "arrow"), _TABLE),
    "csv": (partial(_read_table, "csv"), {"encoding", *_TABLE}),
    "jsonl": (partial(_read_table, "jsonl"), {"encoding", *_TABLE}),
    "json": (read_json_object, {"encoding"}),
    "implicit": (read_implicit, _KEYS),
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
    """They are complete once `chunks` is exhausted."""


def open_source(source: object, options: ReadOptions) -> Source:
    """`source` is a path, a model of gensim or implicit, a table, or a 2-D array.

    One that is already open is given back.
    """
    if isinstance(source, Source):
        return source

    def opened(name: str, format: str, reader: Reader, given: object, in_messages: str) -> Source:
        reading = ReadJob(**vars(options), name=in_messages)
        return Source(name, format, reader(given, reading), reading.findings)

    check_values(options)
    name = f"{type(source).__name__} object"
    if isinstance(source, str | PathLike):
        format = _file_format(path := Path(source), options)
        reader, accepted = _READERS[format]
        _check_applicable(options, {"format", *accepted}, f"{path.name}, a {format} file")
        return opened(path.absolute().name, format, reader, path, path.name)
    if is_gensim_object(source):
        _check_applicable(options, {"doc2vec_words"}, f"a {name}")
        return opened(name, "gensim", read_gensim_object, source, f"this {name}")
    if is_frame(source) and not _is_matrix(source, options):
        _check_applicable(options, _TABLE, f"a {name}")
        return opened(name, "table", table_chunks, table := open_table(source), table.name)
    if is_implicit(source):
        _check_applicable(options, _KEYS, f"a {name}")
        return opened(name, "implicit", read_implicit, source, name)
    if hasattr(source, "__array__"):
        _check_applicable(options, _KEYS, "an array")
        return opened("array", "array", read_array, source, "The array")
    raise SourceError(
        f"Cannot read vectors from a {type(source).__name__}. "
        "Pass a path, a model of gensim or implicit, a DataFrame, or a 2-D NumPy array with keys."
    )


def parts_of(source: object, options: ReadOptions) -> Sequence[object]:
    """Sources that can be read apart, and whose rows in turn are this one's."""
    if not isinstance(source, str | PathLike) or not is_folder(path := Path(source)):
        return [source]
    if options.limit or options.gives_keys or _file_format(path, options) != "parquet":
        return [source]
    # A worker may start in another folder.
    path = path if is_address(path) else path.absolute()
    return separable_parts(path, options.key_column) or [source]


def without_unused_encoding(source: object, options: ReadOptions) -> ReadOptions:
    """Drops an encoding that is meant for another file, since this source has no text to decode."""
    if not options.encoding or isinstance(options.keys, str | PathLike):
        return options
    format = _file_format(Path(source), options) if isinstance(source, str | PathLike) else None
    has_text = format and "encoding" in _READERS[format][1]
    return options if has_text else replace(options, encoding=None)


def stated_metric(source: object, options: ReadOptions) -> str | None:
    """The metric that a file says its vectors are for. One that Tonari lacks is refused."""
    if not isinstance(source, str | PathLike):
        return None
    if (format := _file_format(path := Path(source), options)) == "parquet":
        stated = marked(parquet_schema(path), METRIC_MARK).values()
        return next((it for it in stated if it in METRICS), None)
    return bundles.hdf5_metric(path) if format == "hdf5" else None


def _is_matrix(frame: object, options: ReadOptions) -> bool:
    """With `keys`, a table of nothing but numbers is an array, whatever its columns' names."""
    if options.keys is None or options.key_column or options.vector_columns:
        return False
    return hasattr(frame, "__array__") and np.asarray(frame[:1]).dtype.kind in "fiu"  # type: ignore[index]


def _file_format(path: Path, options: ReadOptions) -> str:
    check_values(options)
    if is_address(path):
        return format_in_bucket(path, options.format)
    check_local(path, SourceError)
    if path.is_dir():
        if options.format in (None, "parquet", "arrow"):
            return options.format or folder_format(path)
        raise SourceError(
            f"{path} is a folder. Only Parquet and Arrow come in parts: pass one file."
        )
    if options.format in (None, "implicit") and options.array is None and is_implicit(path):
        return "implicit"
    members = names_in_zip(path) if options.format is None else []
    if options.format == "npz" or (members and all(it.endswith(".npy") for it in members)):
        return "npz"
    head = read_head(path)
    if not head:
        raise SourceError(f"{path.name} is empty. Copy or export it again.")
    return options.format or recognise(path, head, options.encoding)


def check_values(options: ReadOptions) -> None:
    if options.format is not None and options.format not in FORMATS:
        raise SourceError(f"--format {quoted(options.format)} is none of {', '.join(FORMATS)}.")
    limit: object = options.limit
    if limit is not None and not (isinstance(limit, Integral) and 1 <= int(limit) <= MAX_ROWS):
        raise SourceError(f"--limit must be a whole number from 1 to {MAX_ROWS:,}, not {limit!r}.")
    if options.row_keys and options.keys is not None and options.keys is not ROW_NUMBERS:
        raise SourceError("--keys and --row-keys each give the keys. Pass one of them.")
    if options.gives_keys and options.key_column is not None:
        flag = "--row-keys" if options.row_keys else "--keys"
        raise SourceError(f"{flag} and --key-column each give the keys. Pass one of them.")
    check_encoding(options.encoding)


def _check_applicable(options: ReadOptions, accepted: set[str], description: str) -> None:
    if isinstance(options.keys, str | PathLike):
        accepted = {"encoding", *accepted}
    for option in fields(options):
        value = getattr(options, option.name)
        given = value is not option.default and value is not ROW_NUMBERS
        if given and option.name not in accepted | _GENERAL_OPTIONS:
            flag = "--" + option.name.replace("_", "-")
            raise SourceError(f"{flag} does not apply to {description}. Leave it out.")
