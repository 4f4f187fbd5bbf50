"""Files of named arrays: NumPy's `.npz`, safetensors and HDF5."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tonari._core.items import MAX_KEY_BYTES
from tonari_sources import npy
from tonari_sources.errors import SourceError, listed, quoted, require
from tonari_sources.key_files import as_keys
from tonari_sources.reader import KEY_NAMES, Chunks, Matrices, ReadJob, check_shape, spans
from tonari_sources.row_keys import with_keys
from tonari_sources.streams import refusing_damage, unpacked

# What ann-benchmarks and its kin call each of our metrics.
_METRICS = {
    **dict.fromkeys(("angular", "cosine", "normalized"), "cosine"),
    **dict.fromkeys(("dot", "dotproduct", "ip", "innerproduct", "mips"), "dot"),
    **dict.fromkeys(("euclidean", "l2", "sqeuclidean", "squaredeuclidean"), "euclidean"),
}


class NamedArray(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    kind: str
    """The kind of its values, as `numpy.dtype.kind` spells it."""
    first_rows: Callable[[int], Matrices]
    whole: Callable[[], NDArray[Any]]


Arrays: TypeAlias = Mapping[str, NamedArray]
Opener: TypeAlias = Callable[[Path], AbstractContextManager[Arrays]]


def read_bundle(opener: Opener, path: Path, reading: ReadJob) -> Chunks:
    with opener(path) as arrays:
        name = _matrix_name(arrays, reading.array, path.name)
        matrix, label = arrays[name], f"The array {quoted(name)} of {path.name}"
        check_shape(label, *matrix.shape)
        rows, hint = matrix.shape[0], ""
        beside = [it for it, array in arrays.items() if array.shape == (rows,)]
        if reading.gives_keys:
            pass
        elif (keys := _keys_name(arrays, beside, reading.key_column, path.name)) is not None:
            reading.note(f"Read the array {quoted(keys)} as the keys.")
            reading = replace(reading, keys=as_keys(arrays[keys].whole(), quoted(keys)))
        elif beside:
            hint = f" Or name their array with --key-column: {_listed(arrays, beside)}."
        matrices = matrix.first_rows(reading.rows_to_read(rows))
        yield from with_keys(matrices, replace(reading, name=label), rows, hint)


def _matrix_name(arrays: Arrays, wanted: str | None, source: str) -> str:
    usable = [name for name, it in arrays.items() if len(it.shape) == 2 and it.kind in "fiu"]
    chosen = [name for name in usable if wanted in (None, name, f"/{name}")]
    if len(chosen) == 1:
        return chosen[0]
    if not usable:
        raise SourceError(
            f"{source} has no 2-D array of numbers. It holds {_listed(arrays, list(arrays))}. "
            "Save a dense matrix, one vector a row."
        )
    problem = "several matrices" if wanted is None else f"no matrix {quoted(wanted)}"
    raise SourceError(
        f"{source} has {problem}. Name the vectors' with --array: {_listed(arrays, usable)}."
    )


def _keys_name(arrays: Arrays, beside: list[str], wanted: str | None, source: str) -> str | None:
    if wanted is not None:
        if wanted not in beside:
            raise SourceError(
                f"{source} has no array {quoted(wanted)} with a key for each row. Check "
                f"--key-column. It holds {_listed(arrays, list(arrays))}."
            )
        return wanted
    # Ints under another name may be classes or counts.
    usual = [it for it in beside if it.rpartition("/")[2].casefold().removesuffix("s") in KEY_NAMES]
    usual = [it for it in usual if not it.casefold().endswith(("label", "labels"))]
    found = usual or [it for it in beside if arrays[it].kind in "SUO"]
    return found[0] if len(found) == 1 else None


def _listed(arrays: Arrays, names: list[str]) -> str:
    return listed(names, lambda it: f"{quoted(it)} {quoted(arrays[it].shape)}", 8)


@contextmanager
def open_npz(path: Path) -> Iterator[Arrays]:
    def describe(member: zipfile.ZipInfo) -> NamedArray:
        name = f"{quoted(member.filename)} in {path.name}"

        def first_rows(rows: int) -> Matrices:
            with archive.open(member) as stream:
                npy.read_header(stream, name)
                npy.check_size(name, member.file_size, stream.tell() + header.bytes)
                yield from npy.stream_rows(stream, header, rows, name)

        def whole() -> NDArray[Any]:
            with archive.open(member) as stream:
                return npy.read_whole(stream, name)

        with archive.open(member) as stream:
            header = npy.read_header(stream, name)
        return NamedArray(header.shape, header.dtype.kind, first_rows, whole)

    # numpy.load would read each array whole.
    with refusing_damage(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        yield {it.filename.removesuffix(".npy"): describe(it) for it in archive.infolist()}


@contextmanager
def open_safetensors(path: Path) -> Iterator[Arrays]:
    # Importing it gives NumPy bfloat16.
    import ml_dtypes
    import safetensors

    def read(name: str, span: slice = slice(None)) -> NDArray[Any]:
        # Opened for each chunk, or the mapped file would pile up in the resident set.
        with safetensors.safe_open(plain, "numpy") as file:
            values: NDArray[Any] = file.get_slice(name)[span]
        return values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values

    def describe(name: str) -> NamedArray:
        shape, dtype = tuple((it := file.get_slice(name)).get_shape()), it.get_dtype()
        kind = "i" if dtype[0] in "IU" else "f" if dtype in ("BF16", "F16", "F32", "F64") else "V"
        return _sliced(shape, kind, partial(read, name))

    with refusing_damage(path, "safetensors", safetensors.SafetensorError), unpacked(path) as plain:
        with safetensors.safe_open(plain, "numpy") as file:
            arrays = {name: describe(name) for name in list(file.keys())}
        yield arrays


@contextmanager
def open_hdf5(path: Path) -> Iterator[Arrays]:
    h5py = require("h5py", "hdf5")
    arrays: dict[str, NamedArray] = {}

    def read(data: Any, span: slice = slice(None)) -> NDArray[Any]:
        # HDF5 makes up zeros for rows that were never written, however many it claims.
        if not span.start and not _is_written(data):
            raise SourceError(
                f"{path.name} does not hold all the rows that {quoted(data.name)} claims. "
                "Write it again."
            )
        if data.dtype.kind == "O" and _longest_text(data, plain) > MAX_KEY_BYTES:
            raise SourceError(
                f"{quoted(data.name)} of {path.name} has a key longer than the limit of "
                f"{MAX_KEY_BYTES:,} bytes, or is damaged. Check --key-column."
            )
        return np.asarray(data[span])

    def visit(name: str, it: Any) -> None:
        if isinstance(it, h5py.Dataset) and it.shape:
            arrays[str(name)] = _sliced(it.shape, it.dtype.kind, partial(read, it))

    with _hdf5_file(path) as (file, plain):
        file.visititems(visit)
        yield arrays


def hdf5_metric(path: Path) -> str | None:
    """The metric that the file's attribute `distance` names, if it has that attribute."""
    with _hdf5_file(path) as (file, _):
        if not (stated := np.ravel(file.attrs.get("distance", "")).astype(str).item()):
            return None
    if metric := _METRICS.get(re.sub(r"[\W_]", "", stated).lower()):
        return metric
    raise SourceError(
        f"{path.name} says that its distance is {quoted(stated)}, which Tonari lacks. To rank by "
        "another measure, and so find other neighbours, pass --metric cosine, dot or euclidean."
    )


@contextmanager
def _hdf5_file(path: Path) -> Iterator[tuple[Any, Path]]:
    """Yields the open file, and where it lies unpacked."""
    h5py = require("h5py", "hdf5")
    with (
        refusing_damage(path, "HDF5", KeyError, TypeError),
        unpacked(path) as plain,
        h5py.File(plain, "r") as file,
    ):
        yield file, plain


def _is_written(data: Any) -> bool:
    if not data.chunks:
        return bool(data.id.get_storage_size() >= data.size * data.id.get_type().get_size())
    needed = math.prod(-(-size // step) for size, step in zip(data.shape, data.chunks, strict=True))
    return bool(data.id.get_num_chunks() >= needed)


def _longest_text(data: Any, path: Path) -> int:
    """HDF5 allocates whatever length a string claims, which is the first word of its entry."""
    if (start := data.id.get_offset()) is None:
        return 0
    words = data.id.get_storage_size() // data.size // 4
    return int(np.memmap(path, "<u4", "r", start, (data.size, words))[:, 0].max())


def _sliced(shape: tuple[int, ...], kind: str, read: Callable[..., NDArray[Any]]) -> NamedArray:
    return NamedArray(shape, kind, lambda rows: (read(it) for it in spans(rows, shape[1])), read)
