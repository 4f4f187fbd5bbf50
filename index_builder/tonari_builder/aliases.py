"""Other names for keys: a source's redirects, and the user's own."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

from tonari.errors import quote, quote_some
from tonari.query import Key
from tonari_index.format.entities import stored_spelling
from tonari_sources.errors import Note, SourceError, naming_items_encoding
from tonari_sources.key_files import as_keys
from tonari_sources.tables.reading import Table, open_table, read_table


class Frame(Protocol):
    """A DataFrame of pandas or Polars, or an Arrow table."""

    @property
    def columns(self) -> object: ...


Aliases: TypeAlias = str | os.PathLike[str] | Mapping[Key, Key] | Frame
Pair: TypeAlias = tuple[str, str]


def read_aliases(aliases: Aliases | None, encoding: str | None, note: Note) -> list[Pair]:
    if aliases is None:
        return []
    if isinstance(aliases, Mapping):
        names, targets = as_keys(aliases, "aliases"), as_keys(aliases.values(), "aliases")
        return list(zip(names, targets, strict=True))
    with naming_items_encoding():
        pairs = list(_read_table(table := open_table(aliases, encoding), note))
    if not pairs:
        note(f"Found no aliases: {table.name} is empty.")
    return pairs


def _read_table(table: Table, note: Note) -> Iterator[Pair]:
    columns = ("alias", "key")
    read = read_table(table, text_columns=columns, header_optional=True, note=note)
    for alias, key in zip(*(read[it].to_pylist() for it in columns if len(read)), strict=True):
        if isinstance(alias, str) and isinstance(key, str) and alias and key:
            yield alias, key
        elif alias or key:
            raise SourceError(
                f"{table.name} has a row with {quote(alias or key)} that is not one alias and "
                f"one key. Complete or remove it."
            )


def resolve(keys: Sequence[str], pairs: Sequence[Pair]) -> tuple[dict[str, int], list[str]]:
    """The row of each usable alias, and notes on the others. Earlier pairs win."""
    if not pairs:
        return {}, []
    row_of = {key: row for row, key in enumerate(keys)}
    targets: dict[str, str] = {}
    real: list[str] = []
    conflicting: list[str] = []
    for pair in pairs:
        alias, target = (name if name in row_of else stored_spelling(name) for name in pair)
        if alias in row_of:
            real += [alias] if alias != target else []
        elif targets.setdefault(alias, target) != target:
            conflicting.append(alias)
    rows: dict[str, int] = {}
    for alias in targets:
        # An id that was replaced twice points at another alias. A circle ends at no key.
        path: dict[str, None] = {}
        name = alias
        while name in targets and name not in rows and name not in path:
            path[name], name = None, targets[name]
        row = rows.get(name, row_of.get(name, -1))
        rows.update(dict.fromkeys(path, row))
    unknown = [alias for alias, row in rows.items() if row < 0]
    notes = [
        f"{what} ({len(names):,}): {quote_some(names, 3)}."
        for what, names in (
            ("Dropped aliases whose target is not in the index", unknown),
            ("Dropped aliases that are keys themselves, and so stay those keys", real),
            ("Kept the first target of aliases that were given several", conflicting),
        )
        if names
    ]
    return {alias: row for alias, row in rows.items() if row >= 0}, notes
