"""Which files of a folder are its table: of Spark or Dask, Delta Lake, or Hugging Face."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from tonari_index.format.directory import check_local
from tonari_index.storage.address import is_address, shown
from tonari_index.storage.bucket import Bucket, for_each_file
from tonari_index.storage.faults import BucketAwayError, BucketError
from tonari_sources.errors import SourceError, listed, quoted, require, silently
from tonari_sources.streams import open_text
from tonari_sources.tables.csv.values import convert, settle_kinds

_SUFFIXES = {"parquet": (".parquet", ".parq", ".pq"), "arrow": (".arrow", ".feather", ".ipc")}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DELTA, _DELTA_LOG = "Delta Lake", "_delta_log"
# Tables that keep their replaced files, and what in a folder shows that it is of one.
_VERSIONED = {
    _DELTA: _DELTA_LOG,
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
_ONLY_PARQUET = "Only Parquet is read from a bucket: copy anything else to a local disk."


class TablePart(NamedTuple):
    """One file of a table."""

    path: Path
    values: Mapping[str, Any]
    """The values that its rows share, and so leave out, as Arrow scalars."""


def folder_format(path: Path) -> str:
    is_arrow = not _files(path, "parquet") and _files(path, "arrow")
    return "arrow" if is_arrow else "parquet"


def format_in_bucket(address: Path, given: str | None = None) -> str:
    """That is Parquet, as any other format is refused. A folder is checked when it is listed."""
    bucket = Bucket(address)
    if given not in (None, "parquet") or (
        bucket.is_object() and bucket.read_range("", 0, 4) != b"PAR1"
    ):
        raise SourceError(f"{bucket.address} is {given or 'not Parquet'}. {_ONLY_PARQUET}")
    return "parquet"


def is_folder(path: Path) -> bool:
    return not Bucket(path).is_object() if is_address(path) else path.is_dir()


def parts_in(path: Path, format: str, texts: Sequence[str] = ()) -> list[TablePart]:
    """Partitions that `texts` name stay text."""
    if is_address(path):
        return _parts_in_bucket(path, texts)
    check_local(path, SourceError)
    if not path.is_dir():
        return [TablePart(path, {})]
    if (path / _DELTA_LOG).is_dir():
        return _delta_parts(path, path)
    if (path / "dataset_dict.json").is_file():
        return parts_in(path / _only_split(path), format)
    is_dataset = (path / "dataset_info.json").is_file() and (path / "state.json").exists()
    if format == "arrow" and is_dataset:
        return _dataset_parts(path)
    if not (files := _files(path, format)):
        raise SourceError(
            f"{path} is a folder with no .parquet files, nor .arrow ones. Pass the file to read."
        )
    _refuse_versioned(path, files, lambda folder, sign: any(folder.glob(sign)))
    return _partitioned(path, files, texts)


def _parts_in_bucket(path: Path, texts: Sequence[str]) -> list[TablePart]:
    if (bucket := Bucket(path)).is_object():
        return [TablePart(path, {})]
    if not (sizes := {it.name: it.size for it in bucket.listing() if it.name}):
        cure = "Name the folder, with no pattern" if "*" in bucket.address else "Check the address"
        raise SourceError(f"There is no file or folder {bucket.address}. {cure}.")
    if log := {a: size for a, size in sizes.items() if size and a.startswith(f"{_DELTA_LOG}/")}:
        # Given a copy of the log, deltalake needs no way of its own into the bucket.
        with tempfile.TemporaryDirectory(prefix="tonari-") as copy:
            for folder in {Path(copy, it).parent for it in log}:
                folder.mkdir(parents=True, exist_ok=True)
            for_each_file(lambda it: bucket.download(it, Path(copy, it)), log)
            return _delta_parts(path, Path(copy))
    # Some tools mark a folder by an empty object of its name.
    folders = {folder for it in sizes for folder in (path / it).parents}
    objects = {path / it for it in sizes} - folders
    if not (files := _of_table(path, objects, "parquet")):
        raise SourceError(f"{bucket.address} is a folder with no .parquet files. {_ONLY_PARQUET}")
    signs = set[tuple[Path, str]]()
    for sign in _VERSIONED.values():
        signs |= {(it.parents[sign.count("/")], sign) for it in objects | folders if it.match(sign)}

    def has(folder: Path, sign: str) -> bool:
        is_above = len(folder.parts) < len(path.parts)
        return (folder, sign) in signs or (is_above and _has_in_bucket(folder, sign))

    _refuse_versioned(path, files, has)
    return _partitioned(path, files, texts)


def _has_in_bucket(folder: Path, sign: str) -> bool:
    """Lists only the subfolder that the sign names, as the folder may be the whole bucket."""
    top, _, rest = sign.rstrip("*").partition("/")
    if len(folder.parts) < 2 or "*" in top:
        return False
    try:
        return any(not rest or Path(it.name).match(sign) for it in Bucket(folder).listing(top))
    except BucketAwayError:
        raise
    except BucketError:
        # The credentials may reach no further than the source.
        return False


def _refuse_versioned(path: Path, files: list[Path], has: Callable[[Path, str], bool]) -> None:
    """Only such a table's log says which of its files are current."""
    top = path if is_address(path) else path.resolve()
    for folder in _folders_around(top, [it.relative_to(path) for it in files]):
        for kind, sign in _VERSIONED.items():
            if has(folder, sign):
                raise SourceError(
                    f"{shown(path)} has files of the {kind} table {shown(folder)}, and they may "
                    f"hold rows that were replaced or deleted. "
                    + ("Pass that table's own folder." if kind == _DELTA else _EXPORT)
                )


def _folders_around(top: Path, files: list[Path]) -> Iterator[Path]:
    """Yields the files' folders, and those above of which `top` may be a partition or the data."""
    yield from (top / it for it in sorted({folder for file in files for folder in file.parents}))
    while "=" in top.name or top.name == "data":
        yield (top := top.parent)


def _files(path: Path, format: str) -> list[Path]:
    return [it for it in _of_table(path, path.rglob("*"), format) if it.is_file()]


def _of_table(path: Path, found: Iterable[Path], format: str) -> list[Path]:
    # Spark and Dask leave markers and checksums beside the parts, under names like _SUCCESS.
    files = (
        part
        for part in found
        if part.suffix.lower() in _SUFFIXES[format]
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


def _delta_parts(path: Path, with_log: Path) -> list[TablePart]:
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(with_log.absolute())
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
