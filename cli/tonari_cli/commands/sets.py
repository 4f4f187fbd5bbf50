"""`tonari sets`."""

import uuid
from functools import cache
from typing import Annotated

import typer

from tonari import InvalidQueryError
from tonari_cli.options.targets import KeyArguments, Target, known_to, with_keys, with_target
from tonari_cli.output.printing import AsJson, as_text, print_json, print_table

app = typer.Typer(help="List and change named key sets.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The set's name.")]


@app.command("list")
@with_target
def list_sets(
    target: Target,
    prefix: Annotated[str, typer.Option(help="Only sets whose names start so.")] = "",
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print each set's name and size."""
    sizes = target.open().list_sets(prefix, limit)
    print_json(sizes) if as_json else print_table(sizes.items())


@app.command()
@with_target
def get(target: Target, name: Name, as_json: AsJson = False) -> None:
    """Print a set's keys, oldest first."""
    keys = target.open().get_set(name)
    print_json(keys) if as_json else print_table([key] for key in keys)


@app.command()
@with_target
@with_keys
def add(
    keys: KeyArguments,
    target: Target,
    name: Name,
    ttl: Annotated[float | None, typer.Option(help="Seconds until these keys expire.")] = None,
    keep_last: Annotated[int | None, typer.Option(help="Keep only the latest so many.")] = None,
) -> None:
    """Add keys to a set, creating it if it is new. With no keys, only create it."""
    index = target.open()
    added = keys.read(known_to(index))
    _report(name, index.update_set(name, added, ttl=ttl, keep_last=keep_last))


@app.command()
@with_target
@with_keys
def remove(keys: KeyArguments, target: Target, name: Name) -> None:
    """Remove keys from a set."""
    index = target.open()
    held = cache(lambda: set(index.get_set(name)))
    given = keys.read(lambda some: [it in held() for it in some], "the set")
    # With nothing to remove, the update would create the set. So a key that no set holds stands in.
    _report(name, index.update_set(name, remove=given or [str(uuid.uuid4())]))


@app.command()
@with_target
@with_keys
def replace(keys: KeyArguments, target: Target, name: Name) -> None:
    """Make these keys the whole set."""
    if not keys.keys and not keys.file:
        raise InvalidQueryError("Give the set's keys, or --file. An empty file empties the set.")
    index = target.open()
    _report(name, index.replace_set(name, keys.read(known_to(index))))


@app.command()
@with_target
def delete(target: Target, name: Name) -> None:
    """Delete a set. Queries that name it then fail."""
    target.open().delete_set(name)
    print(f"Deleted {as_text(name)}.")


def _report(name: str, size: int) -> None:
    print(f"{as_text(name)} holds {size:,} {'key' if size == 1 else 'keys'}.")
