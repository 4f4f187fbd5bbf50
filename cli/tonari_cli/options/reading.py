"""How a source of vectors is read, and a table of items."""

from pathlib import Path

from tonari_cli.options.sharing import flags_of, sharing
from tonari_sources.reader import ItemOptions, ReadOptions

_Several = list[str] | None
_SOURCE = flags_of(ReadOptions, "Reading the source", keys=Path | None, vector_columns=_Several)
_ITEMS = flags_of(ItemOptions, "Reading the items", items_columns=str | None, types=_Several)

with_reading, with_item_flags = sharing(ReadOptions, _SOURCE), sharing(ItemOptions, _ITEMS)
