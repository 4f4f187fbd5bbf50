"""`tonari items`."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from tonari import InvalidQueryError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.query import with_flag
from tonari_cli.options.targets import AsJson, Encoding, KeyArguments, Target, known_to
from tonari_cli.output.printing import print_json, print_table, remark
from tonari_sources.reader import ItemOptions, ReadOptions

COMPACTION_SECONDS = 900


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
    """Add items, or replace their vectors."""
    from tonari_jobs.loading import upsert_files

    given = source, reading, items, about_items, version
    _report("Upserted", *upsert_files(target.open(), *given, partial(_make_room, target)))


def update(
    about_items: ItemOptions,
    target: Target,
    table: Annotated[Path, Argument(metavar="TABLE", help="Any that --items may be.")],
    encoding: Encoding = None,
) -> None:
    """Set the attributes that a table has columns for. An empty cell clears one."""
    from tonari_jobs.loading import update_from_table

    options = about_items.checked(encoding, has_items=True)
    make_room = partial(_make_room, target)
    _report("Updated", *update_from_table(target.open(), table, options, make_room))


def delete(keys: KeyArguments, target: Target) -> None:
    """Delete items. A key that the index lacks is no error."""
    from tonari_jobs.loading import delete_keys

    given = _all(index := target.open(), keys)
    deleted = delete_keys(index, given, partial(_make_room, target))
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
    elif found:
        rows = ([key, *map(_cell, it.values())] for key, it in zip(given, found, strict=True))
        print_table([["key", *found[0]], *rows])


def _make_room(target: Target) -> bool:
    if not target.is_server:
        from tonari_builder import compact

        remark("Compacting...")
        return bool(compact(target.target, sets=target.sets))
    remark("Waiting for the index to be compacted...")
    server, deadline = target.open(), time.monotonic() + COMPACTION_SECONDS
    before = server.info().changes
    while server.info().changes >= before:
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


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
