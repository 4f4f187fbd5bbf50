"""Which files of a folder are its table: of Spark or Dask, Delta Lake, or Hugging Face."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from tonari_index.format.directory import check_local
from tonari_sources.errors import SourceError, listed, quoted, require, silently
from tonari_sources.streams import open_text
from tonari_sources.tables.csv_values import convert, settle_kinds

_SUFFIXES = {"parquet": (".parquet", ".parq", ".pq"), "arrow": (".arrow", ".feather", ".ipc")}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DELTA = "Delta Lake"
# Tables that keep their replaced files, and what in a folder shows that it is of one.
_VERSIONED = {
    _DELTA: "_delta_log",
    "Iceberg": "metadata/*.metadata.json*",
    "Hudi": ".hoodie*",
    "Paimon": "snapshot/snapshot-[0-9]*",
    "DuckLake": "ducklake-*.parquet",
}
# Delta Lake's reader features under which a file may still hold just its rows, as they are named.
_PLAIN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_EXPORT = "Export its current rows as Parquet."


class TablePart(NamedTuple):
    """One file of a table."""

    path: Path
    values: Mapping[str, Any]
    """The values that its rows share, and so leave out, as Arrow scalars."""


def folder_format(path: Path) -> str:
    is_arrow = not _files(path, "parquet") and _files(path, "arrow")
    return "arrow" if is_arrow else "parquet"


def parts_in(path: Path, format: str, texts: Sequence[str] = ()) -> list[TablePart]:
    """Partitions that `texts` name stay text."""
    check_local(path, SourceError)
    if not path.is_dir():
        return [TablePart(path, {})]
    if (path / "_delta_log").is_dir():
        return _delta_parts(path)
    if (path / "dataset_dict.json").is_file():
        return parts_in(path / _only_split(path), format)
    is_dataset = (path / "dataset_info.json").is_file() and (path / "state.json").exists()
    if format == "arrow" and is_dataset:
        return _dataset_parts(path)
    if not (files := _files(path, format)):
        raise SourceError(
            f"{path} is a folder with no .parquet files, nor .arrow ones. Pass the file to read."
        )
    _refuse_versioned(path, files)
    return _partitioned(path, files, texts)


def _refuse_versioned(path: Path, files: list[Path]) -> None:
    """Only such a table's log says which of its files are current."""
    for folder in _folders_around(path.resolve(), [it.relative_to(path) for it in files]):
        for kind, sign in _VERSIONED.items():
            if any(folder.glob(sign)):
                raise SourceError(
                    f"{path} has files of the {kind} table {folder}, and they may hold rows that "
                    f"were replaced or deleted. "
                    + ("Pass that table's own folder." if kind == _DELTA else _EXPORT)
                )


def _folders_around(top: Path, files: list[Path]) -> Iterator[Path]:
    """Yields the files' folders, and those above of which `top` may be a partition or the data."""
    yield from (top / it for it in sorted({folder for file in files for folder in file.parents}))
    while "=" in top.name or top.name == "data":
        yield (top := top.parent)


def _files(path: Path, format: str) -> list[Path]:
    # Spark and Dask leave markers and checksums beside the parts, under names like _SUCCESS.
    files = (
        part
        for part in path.rglob("*")
        if part.suffix.lower() in _SUFFIXES[format]
        and part.is_file()
        and not any(name.startswith(("_", ".")) for name in part.relative_to(path).parts)
    )
    return sorted(files, key=_natural)


def _natural(path: Path) -> str:
    """Part 2 comes before part 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _partitioned(path: Path, files: list[Path], texts: Sequence[str]) -> list[TablePart]:
    """Hive's `name=value` folders, typed as a CSV file's cells are. Arrow would make 7 of 007."""
    pairs = ([it.partition("=") for it in file.parent.relative_to(path).parts] for file in files)
    rows = [{unquote(name): unquote(it) for name, sign, it in row if sign} for row in pairs]
    cells = {
        name: pa.array(
            [None if (it := row.get(name)) == _NO_VALUE else it for row in rows], "string"
        )
        for name in dict.fromkeys(name for row in rows for name in row)
    }
    kinds = settle_kinds([pa.record_batch(cells)], texts, ",", path.name, silently)
    cells |= {name: convert(cells[name], kind, path.name) for name, kind in kinds.items()}
    return [
        TablePart(file, {name: values[at] for name, values in cells.items()})
        for at, file in enumerate(files)
    ]


def _delta_parts(path: Path) -> list[TablePart]:
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(path.absolute())
        added = pa.table(table.get_add_actions(flatten=True))
        files = list(map(unquote, added["path"].to_pylist()))
        names, obstacle = table.metadata().partition_columns, _delta_obstacle(table, files)
    except Exception as error:  # Its errors have no common base.
        obstacle = quoted(str(error))
    if obstacle:
        raise SourceError(f"Cannot read the Delta Lake table {path.name}: {obstacle}. {_EXPORT}")
    parts = (
        TablePart(path / file, {name: added[f"partition.{name}"][at] for name in names})
        for at, file in enumerate(files)
    )
    return sorted(parts, key=lambda part: _natural(part.path))


def _delta_obstacle(table: Any, files: list[str]) -> str | None:
    """Why the table's current files, read as they are, would not be its rows."""
    features = set(table.protocol().reader_features or ())
    if unknown := features - _PLAIN_FEATURES:
        return f"it needs the reader features {listed(sorted(unknown))}"
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        return "it has column mapping, so its files have other columns than it has"
    if any(":/" in file for file in files):
        return "it names its files by URLs, as a shallow clone does"
    if "deletionVectors" in features and any(it.num_rows for it in table.deletion_vectors()):
        return "it has deletion vectors, so its files hold rows that were deleted"
    return None


def _only_split(path: Path) -> str:
    splits = sorted(it.parent.name for it in path.glob("*/state.json"))
    if len(splits) != 1:
        raise SourceError(f"{path.name} has the splits {listed(splits)}. Pass the folder of one.")
    return splits[0]


def _dataset_parts(path: Path) -> list[TablePart]:
    """A dataset's state lists its parts, since `map` leaves other Arrow files beside them."""
    with open_text(path / "state.json", None) as text:
        try:
            return [TablePart(path / it["filename"], {}) for it in json.load(text)["_data_files"]]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise SourceError(
                f"The state.json of {path.name} is damaged. Save it again with save_to_disk."
            ) from error
