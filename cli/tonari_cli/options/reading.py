"""How a source of vectors is read, and a table of items."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from tonari_cli.options.sharing import flags_of, sharing
from tonari_sources.reader import ReadOptions

_SourceFlags = flags_of(
    ReadOptions, "Reading the source", keys=Path | None, vector_columns=list[str] | None
)
_items = partial(Option, rich_help_panel="Reading the items")


@dataclass(frozen=True)
class ItemFlags:
    """The fields of `ItemOptions`, in their order."""

    items_key: Annotated[str | None, _items(help="Their key column, if not 'key'.")] = None
    items_encoding: Annotated[
        str | None, _items(help="Of items and aliases, if not that of --encoding.")
    ] = None
    items_columns: Annotated[
        str | None, _items(metavar="A,B,...", help="Names for a table with no header.")
    ] = None
    types: Annotated[
        list[str] | None,
        _items(metavar="NAME=TYPE", help="text, number, boolean, date, tags or tags:SEPARATOR."),
    ] = None


with_reading, with_item_flags = sharing(_SourceFlags), sharing(ItemFlags)
