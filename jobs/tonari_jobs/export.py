"""An index's items as a Parquet file, which a build reads back as they were."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tonari._core.attribute_types import NUMERIC, is_long_integer
from tonari._core.items import LARGEST_INTEGER, Values
from tonari._core.steps import run
from tonari._core.where import Where
from tonari._wire.rpc import Backend
from tonari._wire.rpcs import filters, lookups
from tonari._wire.rpcs.filters import ItemListing, ListedItems
from tonari.errors import LimitError, TonariError, quote
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.result import IndexInfo
from tonari_index import Index
from tonari_index.format.layout import FIRST_NEW_ROW
from tonari_jobs.output import check_output, whole_file
from tonari_sources.progress import Progress, silently
from tonari_sources.reader import batched
from tonari_sources.tables.columns import DECLARED_MARK, METRIC_MARK, ROLE_MARK, TYPE_MARK

VALUES_PER_PAGE, MAX_PAGE = 1 << 20, 5_000
BYTES_PER_GROUP = 32 << 20
TRIES = 3

_ARROW = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "tags": pa.list_(pa.string()),
}
_PYTHON = {"text": str, "integer": int, "number": float, "boolean": bool, "tags": list}


class _RetypedError(TonariError):
    """An item has a value that the file's columns cannot hold."""


def export(
    target: BlockingKeyedVectors,
    path: Path,
    where: Mapping[str, Any] | None = None,
    progress: Progress = silently,
) -> tuple[int, list[str]]:
    """Returns how many items it wrote, and notes. After an error, `path` is as it was."""
    check_output(path, ".parquet")
    tests = filters.as_where(where)
    for _ in range(TRIES):
        # A directory's snapshot can be held for as long as it takes, and a server's cannot.
        backend: Any = target._backend
        attempt = _Export(backend.view() if isinstance(target, Index) else backend, tests)
        try:
            return attempt.write(path, progress), attempt.notes()
        except _RetypedError as error:
            fault = error
    raise TonariError(f"{fault} Nothing was written. Try again, or export from the directory.")


class _Export:
    """One pass over the items that were there when it began."""

    def __init__(self, backend: Backend, where: Where) -> None:
        self._backend, self._where, self._has_moved = backend, where, False
        self._info: IndexInfo = run(backend.answer(lookups.GET_INFO, None))
        self._in_digits = {name for name in self._info.attributes if self._has_long_numbers(name)}

    def write(self, path: Path, progress: Progress) -> int:
        schema, written = self._schema(), 0
        counting = filters.Counting(self._where, self._info.version)
        total = run(self._backend.answer(filters.COUNT_ITEMS, counting)).total
        batches = (self._batch(it, schema) for it in self._pages())
        with whole_file(path) as file, pq.ParquetWriter(file, schema) as writer:
            for group in batched(batches, BYTES_PER_GROUP, lambda it: it.nbytes):
                writer.write_table(table := pa.Table.from_batches(group, schema))
                progress("Exporting", written := written + len(table), max(total, written))
        return written

    def notes(self) -> list[str]:
        info, notes = self._info, []
        if left := [name for name in ("aliases", "users") if getattr(info, name)]:
            notes.append(f"The file holds only items, and not the index's {' or '.join(left)}.")
        flags = ["--keywords", ",".join(info.keywords)] * bool(info.keywords)
        if flags := flags + ["--language", info.language] * bool(info.language):
            notes.append(f"To keep the keywords, build the file with {shlex.join(flags)}.")
        if info.model:
            flags = ["--embed", info.model, "--text-columns", ",".join(info.text_columns)]
            notes.append(
                f"The file holds the vectors, and not the model. To embed the text again, build "
                f"it with {shlex.join(flags)}, or with the model's folder in place of its name."
            )
        if self._has_moved:
            notes.append(
                "The server compacted during the export, so some items are as of a later moment "
                "than others. Each that was there throughout is in the file once."
            )
        return notes

    def _pages(self) -> Iterator[ListedItems]:
        info = self._info
        limit = min(max(VALUES_PER_PAGE // info.dimensions, 1), MAX_PAGE)
        position = info.position if info.live else None
        call = ItemListing(self._where, "", limit, False, True, info.version, position)
        while True:
            try:
                page = run(self._backend.answer(filters.LIST_ITEMS, call))
            except LimitError:
                if call.limit == 1:
                    raise
                call = call._replace(limit=call.limit // 2)
                continue
            self._has_moved |= page.position != position
            # An item that was added since may be one that was deleted after it had been listed.
            count = int(page.ordinals.searchsorted(FIRST_NEW_ROW + info.position))
            assert page.vectors is not None
            yield page._replace(
                keys=page.keys[:count],
                attributes=page.attributes[:count],
                vectors=page.vectors[:count],
            )
            if count < len(page.keys) or not page.cursor:
                return
            call = call._replace(cursor=page.cursor)

    def _has_long_numbers(self, name: str) -> bool:
        """No numeric type of Parquet holds both a long integer's digits and any other number."""
        if self._info.attributes[name] not in NUMERIC:
            return False
        ends = [{name: {"gte": LARGEST_INTEGER}}, {name: {"lte": -LARGEST_INTEGER}}]
        at = self._info.position if self._info.live else None
        call = ItemListing(filters.as_where({"$or": ends}), "", 1, True, False, "", at)
        return bool(run(self._backend.answer(filters.LIST_ITEMS, call)).keys)

    def _schema(self) -> Any:
        info = self._info
        key, vector = (_unused(it, info.attributes) for it in ("key", "vector"))
        marks = {ROLE_MARK: "vector", METRIC_MARK: info.metric}
        fields = [
            pa.field(key, pa.string(), metadata={ROLE_MARK: "key"}),
            pa.field(vector, pa.list_(pa.float32(), info.dimensions), metadata=marks),
        ]
        for name, kind in info.attributes.items():
            marks = {TYPE_MARK: kind} if name in self._in_digits else {}
            if declared := info.declared_types.get(name):
                marks[DECLARED_MARK] = declared
            column = _ARROW["text" if name in self._in_digits else kind]
            fields.append(pa.field(name, column, metadata=marks))
        return pa.schema(fields)

    def _batch(self, page: ListedItems, schema: Any) -> Any:
        assert page.vectors is not None
        vectors = pa.FixedSizeListArray.from_arrays(page.vectors.ravel(), self._info.dimensions)
        for name in set().union(*page.attributes) - self._info.attributes.keys():
            self._values(name, page.attributes)
        values = [self._values(name, page.attributes) for name in self._info.attributes]
        return pa.record_batch([page.keys, vectors, *values], schema=schema)

    def _values(self, name: str, items: list[Values]) -> list[Any]:
        values, kind = [it.get(name) for it in items], self._info.attributes.get(name, "")
        if self._has_moved:
            for value in (it for it in values if it not in (None, [])):
                if not self._fits(name, kind, value):
                    raise _RetypedError(f"The type of {quote(name)} changed during the export.")
            values = [None if it == [] else it for it in values]
        return (
            [it if it is None else str(it) for it in values] if name in self._in_digits else values
        )

    def _fits(self, name: str, kind: str, value: Any) -> bool:
        if kind not in NUMERIC:
            return type(value) is _PYTHON.get(kind)
        if is_long_integer(value) or (type(value) is int and abs(value) >= LARGEST_INTEGER):
            return name in self._in_digits
        return type(value) is _PYTHON[kind]


def _unused(name: str, taken: Mapping[str, str]) -> str:
    return _unused(f"_{name}", taken) if name in taken else name
