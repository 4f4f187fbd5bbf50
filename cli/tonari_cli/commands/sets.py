"""`tonari sets`."""

import uuid
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from tonari import InvalidQueryError
from tonari.keyed_vectors import BlockingKeyedVectors
from tonari_cli.options.targets import Target, known_to, read_key_file, with_target
from tonari_cli.output.printing import AsJson, as_text, print_json, print_table

app = typer.Typer(help="List and change named key sets.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The set's name.")]
SetKeys = Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="The keys.")]
KeyFile = Annotated[Path | None, typer.Option(help="More keys: one a line, or a JSON list.")]
Encoding = Annotated[str | None, typer.Option(help="Of that file, if not UTF-8.")]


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
def add(
    target: Target,
    name: Name,
    keys: SetKeys = None,
    file: KeyFile = None,
    encoding: Encoding = None,
    ttl: Annotated[float | None, typer.Option(help="Seconds until these keys expire.")] = None,
    keep_last: Annotated[int | None, typer.Option(help="Keep only the latest so many.")] = None,
) -> None:
    """Add keys to a set, creating it if it is new. With no keys, only create it."""
    index = target.open()
    added = all_keys(index, keys, file, encoding)
    _report(name, index.update_set(name, added, ttl=ttl, keep_last=keep_last))


@app.command()
@with_target
def remove(
    target: Target,
    name: Name,
    keys: SetKeys = None,
    file: KeyFile = None,
    encoding: Encoding = None,
) -> None:
    """Remove keys from a set."""
    index = target.open()
    held = cache(lambda: set(index.get_set(name)))
    filed = read_key_file(file, encoding, lambda some: [it in held() for it in some], "the set")
    # With nothing to remove, the update would create the set. So a key that no set holds stands in.
    removed = [*(keys or ()), *filed] or [str(uuid.uuid4())]
    _report(name, index.update_set(name, remove=removed))


@app.command()
@with_target
def replace(
    target: Target,
    name: Name,
    keys: SetKeys = None,
    file: KeyFile = None,
    encoding: Encoding = None,
) -> None:
    """Make these keys the whole set."""
    if not keys and not file:
        raise InvalidQueryError("Give the set's keys, or --file. An empty file empties the set.")
    index = target.open()
    _report(name, index.replace_set(name, all_keys(index, keys, file, encoding)))


@app.command()
@with_target
def delete(target: Target, name: Name) -> None:
    """Delete a set. Queries that name it then fail."""
    target.open().delete_set(name)
    print(f"Deleted {as_text(name)}.")


def all_keys(
    index: BlockingKeyedVectors, keys: list[str] | None, file: Path | None, encoding: str | None
) -> list[str]:
    return [*(keys or ()), *read_key_file(file, encoding, known_to(index))]


def _report(name: str, size: int) -> None:
    print(f"{as_text(name)} holds {size:,} {'key' if size == 1 else 'keys'}.")
