"""`tonari store`."""

from typing import Annotated

from typer import Argument, Option

from tonari.query import with_flag
from tonari_cli.commands.building import IndexDir
from tonari_cli.output.printing import as_text

SETS = with_flag(None, "The index's store, if not beside it.", variable=True)


def move(
    index_dir: IndexDir,
    to: Annotated[str, Option(help="The new store, as for --sets.", envvar="TONARI_TO")],
    sets: str | None = SETS,
) -> None:
    """Move an index's key sets, histories and log of changes to another store."""
    from tonari_builder import stores

    _say(stores.move(index_dir, to, sets=sets))


def fork(
    index_dir: IndexDir,
    sets: str | None = SETS,
    to: str | None = with_flag(None, "The copy's store, if not the same one.", variable=True),
) -> None:
    """Make a copy of a directory an index of its own, with its own sets, histories and changes."""
    from tonari_builder import stores

    _say(stores.fork(index_dir, sets=sets, to=to))


def recover(
    index_dir: IndexDir,
    sets: str | None = SETS,
    force: bool = with_flag(False, "Even if that replaces a log that is in good order."),
) -> None:
    """Go on with this store as it is, after the log or the index's own store was lost."""
    from tonari_builder import stores

    _say(stores.recover(index_dir, sets=sets, force=force))


def adopt(
    index_dir: IndexDir,
    identity: Annotated[
        str, Argument(metavar="IDENTITY", help="The earlier directory's identity, or its name.")
    ],
    sets: Annotated[str, Option(help="The store.", envvar="TONARI_SETS")],
) -> None:
    """Take over the key sets and histories of a directory that this one replaces."""
    from tonari_builder import stores

    _say(stores.adopt(index_dir, identity, sets=sets))


def _say(notes: list[str]) -> None:
    for note in notes:
        print(as_text(note))
