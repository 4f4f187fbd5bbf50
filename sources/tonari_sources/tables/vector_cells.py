"""A whole vector in one cell: as text, as base64, or as Spark's struct."""

import binascii
import re
from base64 import b64decode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tonari_sources.errors import SourceError
from tonari_sources.reader import NUMBER, check_shape

_LIST = re.compile(r"[\[({]\s*[-+.\d]|[-+.\d][-+.\deE]*+(\s++|,\s*+)[-+.\d][-+.,\deE\s]*+$")
# How NumPy, PyTorch and R print a vector, and how NumPy prints each number of a list.
_WRAPPERS = r"(np\.(float|u?int)\d+|array|tensor|\bc)\(|\)|,\s*dtype=[\w.]+"
_WRAPPED = re.compile(r"\[?(np\.(float|u?int)\d+|array|tensor|c)\(\[?\s*[-+.\d]")
_JOINED = re.compile(r"(?=.*\.)[-+.\deE]++([|;][-+.\deE]++)++$")
_BASE64 = re.compile(r"(?=.*[A-Za-z])[A-Za-z0-9+/]{11,}={0,2}")
# Other bytes, read as float32, are seldom all of a size that a model would give.
_USUAL_SIZES = 1e-12, 1e4


def cell_kind(cell: str) -> str:
    """Returns "number", "list", "text", or "packed" for a vector that could also be text."""
    if NUMBER.fullmatch(cell.replace(",", ".").replace("\u2212", "-")):
        return "number"
    if _LIST.match(cell):
        return "list"
    if _WRAPPED.match(cell) or _JOINED.match(cell):
        return "packed"
    sizes = np.abs(_decoded(cell))
    is_usual = (sizes == 0) | ((sizes > _USUAL_SIZES[0]) & (sizes < _USUAL_SIZES[1]))
    return "packed" if is_usual.all() and sizes.any() else "text"


def from_text(cells: Any) -> Any:
    """Turns each cell into a list of numbers, or of the text of each number."""
    first = next(iter(cells.drop_null()), None)
    if first is not None and len(_decoded(first.as_py().strip())):
        vectors = [it and _decoded(it.strip()) for it in cells.to_pylist()]
        return pa.array(
            [None if it is None or not len(it) else it for it in vectors], pa.list_(pa.float32())
        )
    if pc.any(pc.match_substring(cells, "(")).as_py():
        cells = pc.replace_substring_regex(cells, _WRAPPERS, "")
    bare = pc.utf8_trim(cells, "[](){} \t\r\n")
    bare = pc.if_else(pc.equal(bare, ""), None, bare)
    # Never on two at once: decimal commas between spaces would double the dimensions.
    for mark in "|;,":
        if pc.any(pc.match_substring(bare, mark)).as_py():
            return pc.split_pattern(bare, mark)
    return pc.ascii_split_whitespace(bare)


def is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and {"type", "values"} <= {field.name for field in kind}


def from_spark(structs: Any, source: str) -> Any:
    """A vector of type 1 has all its `values`, and one of type 0 has them at its `indices`."""
    fields = dict(zip((it.name for it in structs.type), structs.flatten(), strict=True))
    if 0 not in fields["type"].to_pylist():
        return fields["values"]
    return pa.array(
        [it and _dense(it, source) for it in structs.to_pylist()], pa.list_(pa.float64())
    )


def _dense(vector: dict[str, Any], source: str) -> Any:
    try:
        values = np.array(vector["values"], np.float64)
        if vector["type"] != 0:
            return values.reshape(len(values))
        check_shape(source, 0, size := int(vector["size"]))
        dense = np.zeros(size)
        dense[np.array(vector["indices"], np.int64).astype(np.uint32)] = values
    except SourceError:
        raise
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise SourceError(
            f"{source} has a sparse vector whose indices, values and size disagree. Write it again."
        ) from error
    return dense


def _decoded(cell: str) -> Any:
    """Decodes base64 of little-endian float32 values. Any other cell gives an empty array."""
    try:
        is_base64 = _BASE64.fullmatch(cell) and not NUMBER.fullmatch(cell)
        return np.frombuffer(b64decode(cell) if is_base64 else b"", "<f4")
    except (binascii.Error, ValueError):
        return np.empty(0, np.float32)
