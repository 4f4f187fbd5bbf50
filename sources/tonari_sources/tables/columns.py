"""Find a table's columns by name, and bring Arrow's many types down to a few."""

import re
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tonari_sources.errors import NoColumnError, SourceError, listed, quoted
from tonari_sources.reader import MAX_DIMENSIONS

Batches = Generator[Any, None, None]

# A column for each dimension, with room for keys and notes beside them.
MAX_COLUMNS = MAX_DIMENSIONS + 1_024
UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__|__null_dask_index__")
"""pandas' index, and the empty columns that a spreadsheet saves beside a table."""
# The metadata of a column that a file does not itself hold.
FROM_INDEX, FROM_FOLDER = {b"from": b"index"}, {b"from": b"folder"}
# The metadata by which an export says what a column is: "key" or "vector", the vectors' metric,
# the type of numbers that are written as text, and the type that a live index had declared.
ROLE_MARK, METRIC_MARK = b"tonari.role", b"tonari.metric"
TYPE_MARK, DECLARED_MARK = b"tonari.type", b"tonari.declared"
# An ObjectId has 12.
_MIN_ID_BYTES = 8


def find_column(names: Sequence[str], wanted: str, source: str) -> str:
    """The column of that name or, failing that, of that name in other capitals."""
    for same in (str, str.casefold):
        for name in names:
            if same(name) == same(wanted):
                return name
    raise NoColumnError(
        f"{source} has no column {quoted(wanted)}. Its columns are {listed(names)}. "
        "Check the name, and that the table has a header."
    )


def marked(schema: Any, mark: bytes) -> dict[str, str]:
    """Gives what that mark says of each column that has it."""
    found = ((it.name, (it.metadata or {}).get(mark)) for it in schema)
    return {name: text.decode(errors="replace") for name, text in found if text}


def with_role(schema: Any, role: str) -> str | None:
    return next((name for name, it in marked(schema, ROLE_MARK).items() if it == role), None)


def loose_name(name: str) -> str:
    """What stays of a name when someone types it again: `Date Added` is `date_added`."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def check_distinct(names: Sequence[str], source: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise SourceError(f"{source} has {count} columns named {quoted(name)}. Rename them.")


def check_width(columns: int, name: str) -> None:
    if columns > MAX_COLUMNS:
        raise SourceError(
            f"{name} has more than the limit of {MAX_COLUMNS:,} columns. "
            "Check that it holds one item in each row."
        )


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: Any) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string()) or is_binary(kind)


def is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def is_numeric(kind: Any) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def with_plain_types(batch: Any) -> Any:
    for at, values in enumerate(batch.columns):
        if (plain := _plain(values)) is not values:
            batch = batch.set_column(at, batch.field(at).name, plain)
    return batch


def _plain(values: Any) -> Any:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return _spelt(values.storage)
        return values.storage if kind.extension_name == "arrow.fixed_shape_tensor" else values
    if kind in (pa.string_view(), pa.binary_view()):
        return values.cast(pa.large_string() if kind == pa.string_view() else pa.large_binary())
    if pa.types.is_dictionary(kind):
        labels = _plain(values.dictionary)
        return values if labels.type == kind.value_type else labels.take(values.indices)
    is_view = isinstance(kind, pa.ListViewType | pa.LargeListViewType)
    if is_view or (is_list(kind) and not is_numeric(kind.value_type)):
        ends = pc.list_value_length(values).fill_null(0).to_numpy().cumsum(dtype=np.int64)
        starts, cells = np.concatenate([[0], ends]), _plain(values.flatten())
        if is_view or cells.type != kind.value_type:
            return pa.LargeListArray.from_arrays(starts, cells, mask=values.is_null())
    return values


def as_text(values: Any, column: str, source: str) -> Any:
    """Keys as they are usually written, alone or in lists."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if is_binary(values.type) and (ids := _as_ids(values)) is not None:
        return ids
    kind = values.type.value_type if is_list(values.type) else values.type
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_whole = pa.types.is_integer(plain) or (pa.types.is_decimal(plain) and not plain.scale)
    is_time = pa.types.is_date(plain) or pa.types.is_timestamp(plain)
    if not (is_text(plain) or is_whole or is_time or pa.types.is_null(plain)):
        raise SourceError(
            f"{source}: the column {quoted(column)} holds {quoted(str(kind))} values, and keys "
            "must be text or ints. Convert it, in pandas with astype('Int64'): as a float, the id "
            "85123 reads 85123.0."
        )
    try:
        text = values.cast(pa.list_(pa.string()) if is_list(values.type) else pa.string())
        text.validate(full=True)
    except pa.ArrowException as error:
        raise SourceError(
            f"{source}: the column {quoted(column)} is not UTF-8 text. Convert it."
        ) from error
    return text


def _as_ids(values: Any) -> Any:
    """Bytes of one length that are not text are UUIDs or digests. `None` for any others."""
    cells = values.drop_null().to_pylist()
    if len(sizes := set(map(len, cells))) != 1 or min(sizes) < _MIN_ID_BYTES:
        return None
    with suppress(UnicodeError):
        text = "".join(it.decode() for it in cells)
        if text.isprintable() or not pa.types.is_fixed_size_binary(values.type):
            return None
    return _spelt(values)


def _spelt(ids: Any) -> Any:
    cells = ids.to_pylist()
    return pa.array(
        [it and (str(UUID(bytes=it)) if len(it) == 16 else it.hex()) for it in cells], "string"
    )
