"""`tonari items` and `tonari export`."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tonari import InvalidQueryError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import with_flag
from tonari_cli.options.query_options import WHERE, Several, where_for
from tonari_cli.options.targets import AsJson, Encoding, KeyArguments, Target, known_to
from tonari_cli.output.printing import print_json, print_table, progress_bars, remark
from tonari_sources.reader import ItemOptions, ReadOptions


def upsert(
    reading: ReadOptions,
    about_items: ItemOptions,
    target: Target,
    source: Annotated[Path, Argument(metavar="SOURCE", help="Any file that `build` reads.")],
    items: Path | None = with_flag(
        None, "A table of attributes, which replace all of each item's."
    ),
    version: str | None = with_flag(None, "Fail unless this build is being served."),
) -> None:
    """Add items, or replace their vectors. An index's model embeds a table that has none."""
    from tonari_jobs.loading import upsert_files

    given = source, reading, items, about_items, version
    _report("Upserted", *upsert_files(target.open(), *given))


def update(
    about_items: ItemOptions,
    target: Target,
    table: Annotated[Path, Argument(metavar="TABLE", help="Any that --items may be.")],
    encoding: Encoding = None,
) -> None:
    """Set the attributes that a table has columns for. An empty cell clears one."""
    from tonari_jobs.loading import update_from_table

    options = about_items.checked(encoding, has_items=True)
    _report("Updated", *update_from_table(target.open(), table, options))


def delete(keys: KeyArguments, target: Target, where: Several = WHERE) -> None:
    """Delete items by their keys, or all that pass --where. An unknown key is no error."""
    from tonari_jobs.loading import delete_keys

    if bool(where) == bool(keys.keys or keys.file):
        raise InvalidQueryError(
            f"Give some keys or --file, or --where{', not both' * bool(where)}."
        )
    index = target.open()
    if where:
        _report("Deleted", index.delete(where=where_for(index, where)), [])
        return
    given = _all(index, keys)
    deleted = delete_keys(index, given)
    unknown = len(given) - deleted
    _report("Deleted", deleted, [f"Keys that the index lacked: {unknown:,}."] * bool(unknown))


def get(
    keys: KeyArguments,
    target: Target,
    attribute: list[str] | None = with_flag(None, "One to print, in place of all.", "NAME"),
    as_json: AsJson = False,
) -> None:
    """Print items' attributes. The index need not be live."""
    given = _all(index := target.open(), keys)
    found = index.get_attributes(given, attribute or None)
    if as_json:
        print_json(dict(zip(given, found, strict=True)))
    else:
        _print_items(given, found)


def count(target: Target, where: Several = WHERE) -> None:
    """Print how many items pass --where, or how many there are."""
    index = target.open()
    print(index.count(where_for(index, where)))


def facets(
    target: Target,
    name: Annotated[str, Argument(metavar="NAME", help="An attribute.")],
    where: Several = WHERE,
    limit: int = with_flag(20, "The most values to print."),
    as_json: AsJson = False,
) -> None:
    """Print an attribute's commonest values among the items that pass, with their counts."""
    index = target.open()
    found = index.facets(name, where_for(index, where), limit).items()
    if as_json:
        # An object's names would all be text.
        print_json([{"value": value, "count": count} for value, count in found])
    elif found:
        print_table([(name, "count"), *found])


def list_(
    target: Target,
    where: Several = WHERE,
    cursor: str | None = with_flag(None, "Where to go on, as the page before said."),
    limit: int = with_flag(100, "The most items to print."),
    as_json: AsJson = False,
) -> None:
    """Print a page of the items that pass, with their attributes, in the index's order."""
    index = target.open()
    page = index.list_items(where_for(index, where), cursor=cursor, limit=limit)
    if as_json:
        print_json({"items": page, "cursor": page.cursor})
        return
    _print_items(list(page), list(page.values()))
    if page.cursor:
        remark(f"For the next page, pass --cursor {page.cursor}")


def export(
    target: Target,
    file: Annotated[Path, Argument(metavar="FILE", help="The .parquet file to write.")],
    where: Several = WHERE,
) -> None:
    """Write the items, with their vectors and attributes, to a file that `build` reads back."""
    from tonari_jobs import export

    # As a job scheduler stops a job. Leaving by an exception removes the unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    index = target.open()
    with progress_bars() as progress:
        written = export.export(index, file, where_for(index, where), progress)
    _report("Exported", *written)


def _print_items(keys: list[str], items: list[dict[str, Any]]) -> None:
    if items:
        names = list(dict.fromkeys(name for it in items for name in it))
        each = zip(keys, items, strict=True)
        rows = ([key, *(_cell(it.get(name)) for name in names)] for key, it in each)
        print_table([["key", *names], *rows])


def _cell(value: object) -> object:
    return "" if value is None else ", ".join(value) if isinstance(value, list) else value


def _all(index: BlockingKeyedVectors, keys: KeyArguments) -> list[str]:
    if not keys.keys and not keys.file:
        raise InvalidQueryError("Give some keys, or --file.")
    return keys.read(known_to(index))


def _report(done: str, count: int, notes: list[str]) -> None:
    for note in notes:
        remark(note)
    print(f"{done} {count:,} {'item' if count == 1 else 'items'}.")
