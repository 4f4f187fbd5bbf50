"""A table of events, and which of its columns holds what."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from tonari_sources.errors import (
    NoColumnError,
    Note,
    SourceError,
    check_encoding,
    listed,
    quoted,
    silently,
)
from tonari_sources.tables.columnar import columnar_batches
from tonari_sources.tables.columns import check_distinct, find_column, loose_name
from tonari_sources.tables.reading import Table, open_table
from tonari_sources.tables.text_batches import json_rows

JSON_SAMPLE_ROWS = 10_000

_PEOPLE = "user|customer|cust|client|member|buyer|shopper|reviewer|account|visitor"
_THINGS = "item|product|prod|article|movie|book|track|song|video|content|stock"
_EVENTS = "event|order|invoice|purchase|transaction|review|rating|created|ordered|purchased"
# What people call each column, as `loose_name` spells it. An earlier pattern wins over a later one.
USUAL_NAMES = {
    "user": ("user", f"({_PEOPLE})(id|no|number|key)|uid", f"{_PEOPLE}|username", "session(id)?"),
    "key": (
        "key",
        f"({_THINGS})(id|no|number|code|key|sku)|sku(id)?|asin|isbn|iid",
        f"({_THINGS})(s|ids)?|keys|skus",
    ),
    "time": (
        "time",
        f"({_EVENTS})?(timestamp|datetime|ts)(ms|utc)?|({_EVENTS})(time|at)|unix(review)?time",
        f"({_EVENTS})?date|day",
        ".*(purchase|order|event|created).*(timestamp|datetime)|paidat|tdat",
    ),
    "quantity": ("quantity|qty", f"({_THINGS}|{_EVENTS}|lineitem)(quantity|qty)|quantityordered"),
}


class Columns(NamedTuple):
    """The names of the columns that are read."""

    user: str
    key: str
    weight: str | None
    quantity: str | None
    """Only its sign is read, which tells a return from a purchase."""
    time: str | None
    date: str | None
    """It gives the day, where `time` holds only the time of day."""


@dataclass(frozen=True, kw_only=True)
class EventTable:
    """A path, a DataFrame or an Arrow table of events, and how to read it."""

    source: Any
    user_column: str | None = None
    key_column: str | None = None
    weight_column: str | None = None
    time_column: str | None = None
    time_format: str | None = None
    timed: bool = True
    """Without it, the times are not read, and so cannot be a reason to refuse the table."""
    header: str | Sequence[str] | None = None
    """The names of its columns, where it has no header."""
    encoding: str | None = None
    note: Note = silently

    @cached_property
    def file(self) -> Table:
        check_encoding(self.encoding)
        return open_table(self.source, self.encoding, self.header)

    def place(self, number: int) -> str:
        return f"{self.file.name}, {self.file.unit} {number}"

    @cached_property
    def names(self) -> list[str]:
        """Lists all its columns. A table with no rows may have none."""
        return column_names(self.file, [self.user_column or "user", self.key_column or "key"])

    @cached_property
    def columns(self) -> Columns:
        names, name = self.names, self.file.name

        def chosen(role: str, given: str | None) -> str | None:
            if given is not None:
                return find_column(names, given, name)
            others = self.user_column, self.key_column, self.time_column, self.weight_column
            taken = {it.casefold() for it in others if it}
            found = usual_columns([it for it in names if it.casefold() not in taken], role)
            if len(found) > 1 and role != "quantity":
                raise SourceError(
                    f"{name} has several columns that may hold the {role}s: {listed(found)}. "
                    f"Name one with --{role}-column."
                )
            return found[0] if found else None

        try:
            user, key = (
                chosen(role, given) or find_column(names, role, name)
                for role, given in (("user", self.user_column), ("key", self.key_column))
            )
        except NoColumnError as error:
            raise SourceError(
                f"{error} --user-column and --key-column name others. For CSV with no header, "
                f"--history-columns names them all, as in user,key,rating."
            ) from None
        weight = self.weight_column and chosen("weight", self.weight_column)
        time = chosen("time", self.time_column) if self.timed else None
        if self.timed and self.time_format and not time:
            raise SourceError(f"--time-format needs a column of {name}. Name it by --time-column.")
        days = (it for it in names if it != time and loose_name(it).endswith("date"))
        stem = time and loose_name(time).removesuffix("time")
        date = next((it for it in days if loose_name(it) == f"{stem}date"), None)
        found = Columns(user, key, weight, chosen("quantity", None), time, date)
        check_distinct([it for it in names if it in found], name)
        if twice := next((it for it in found if it and found.count(it) > 1), None):
            raise SourceError(f"The column {quoted(twice)} of {name} is named for two things.")
        return found


def usual_columns(names: Sequence[str], role: str) -> list[str]:
    """Finds the columns that have the most usual name for that role among them."""
    for pattern in USUAL_NAMES[role]:
        if found := [it for it in dict.fromkeys(names) if re.fullmatch(pattern, loose_name(it))]:
            return [role] if role in found else found
    return []


def column_names(table: Table, likely: Sequence[str]) -> list[str]:
    """In CSV, a row that has the `likely` names is the header, whatever stands above it."""
    if table.format == "csv":
        return [it for it in table.layout(likely).columns if it]
    if table.format == "jsonl":
        with closing(json_rows(table.source, table.encoding)) as rows:
            return list({it: None for _, row, _ in islice(rows, JSON_SAMPLE_ROWS) for it in row})
    with closing(columnar_batches(table.source, table.format, 1)) as batches:
        return next((list(it.column_names) for it in batches), [])
