"""`tonari sets`."""

import uuid
from functools import cache
from typing import Annotated

import typer

from tonari import InvalidQueryError
from tonari.query import with_flag
from tonari_cli.options.targets import AsJson, KeyArguments, Target, known_to
from tonari_cli.output.printing import as_text, print_json, print_table

Name = Annotated[str, typer.Argument(metavar="NAME", help="The set's name.")]


def list_(
    target: Target,
    prefix: str = with_flag("", "Only sets whose names start so."),
    limit: int | None = with_flag(None, "At most this many.", min=0),
    as_json: AsJson = False,
) -> None:
    """Print each set's name and size."""
    sizes = target.open().list_sets(prefix, limit)
    print_json(sizes) if as_json else print_table(sizes.items())


def get(target: Target, name: Name, as_json: AsJson = False) -> None:
    """Print a set's keys, oldest first."""
    keys = target.open().get_set(name)
    print_json(keys) if as_json else print_table([key] for key in keys)


def add(
    keys: KeyArguments,
    target: Target,
    name: Name,
    ttl: float | None = with_flag(None, "Seconds until these keys expire."),
    keep_last: int | None = with_flag(None, "Keep only the latest so many."),
) -> None:
    """Add keys to a set, creating it if it is new. With no keys, only create it."""
    index = target.open()
    _report(name, index.update_set(name, keys.read(known_to(index)), ttl=ttl, keep_last=keep_last))


def remove(keys: KeyArguments, target: Target, name: Name) -> None:
    """Remove keys from a set."""
    index = target.open()
    held = cache(lambda: set(index.get_set(name)))
    given = keys.read(lambda some: [it in held() for it in some], "the set")
    # With nothing to remove, the update would create the set. So a key that no set holds stands in.
    _report(name, index.update_set(name, remove=given or [str(uuid.uuid4())]))


def replace(keys: KeyArguments, target: Target, name: Name) -> None:
    """Make these keys the whole set."""
    if not keys.keys and not keys.file:
        raise InvalidQueryError("Give the set's keys, or --file. An empty file empties the set.")
    index = target.open()
    _report(name, index.replace_set(name, keys.read(known_to(index))))


def delete(target: Target, name: Name) -> None:
    """Delete a set. Queries that name it then fail."""
    target.open().delete_set(name)
    print(f"Deleted {as_text(name)}.")


def _report(name: str, size: int) -> None:
    print(f"{as_text(name)} holds {size:,} {'key' if size == 1 else 'keys'}.")
