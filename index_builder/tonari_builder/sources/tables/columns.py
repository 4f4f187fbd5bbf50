"""Find a table's columns by name, and read one as text."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tonari_builder.errors import NoColumnError, SourceError
from tonari_builder.sources.reader import quoted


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


def check_distinct(names: Sequence[str], source: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise SourceError(f"{source} has {count} columns named {quoted(name)}. Rename them.")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:6])) or "none"
    return shown if len(names) <= 6 else f"{shown} and {len(names) - 6:,} more"


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: Any) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())


def as_text(values: Any, column: str, source: str) -> Any:
    """Strings as they are and ints as their decimal strings, alone or in lists."""
    kind = values.type.value_type if is_list(values.type) else values.type
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    if not (is_text(plain) or pa.types.is_integer(plain) or pa.types.is_null(plain)):
        raise SourceError(
            f"{source}: the column {quoted(column)} holds {quoted(str(kind))} values, and keys "
            "must be text or ints. Convert it: as a float, the id 85123 reads 85123.0."
        )
    try:
        text = values.cast(pa.list_(pa.string()) if is_list(values.type) else pa.string())
        text.validate(full=True)
    except pa.ArrowException as error:
        raise SourceError(
            f"{source}: the column {quoted(column)} is not UTF-8 text. Convert it."
        ) from error
    return text
