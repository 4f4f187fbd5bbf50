"""The `tonari` command. Each subcommand imports its heavy packages only when it runs."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tonari.errors import TonariError
from tonari_cli.commands import (
    backups,
    building,
    demo,
    items,
    jobs,
    querying,
    serving,
    sets,
    stores,
    training,
    users,
    validating,
)
from tonari_cli.options.flags import taking_flags
from tonari_cli.output.printing import as_text


class _Commands(TyperGroup):
    """Shows what is typed after an option. Typer would show `<bool>` or `<list[str]>`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        commands: list[Any] = [self]
        for command in commands:
            commands += getattr(command, "commands", {}).values()
            for parameter in command.get_params(ctx):
                if getattr(parameter, "is_flag", False):
                    parameter.metavar = ""
                elif parameter.multiple or parameter.nargs == -1:
                    # Not by `metavar`, which for an argument is its name.
                    parameter.display_type = partial(_one_of_list, parameter)
        return super().parse_args(ctx, args)


def _one_of_list(parameter: Any, ctx: Any) -> str:
    shown: str = type(parameter).display_type(parameter, ctx)
    return shown.replace("list[", "").replace("]", "").lower()


def _group(*commands: Callable[..., None], **options: Any) -> typer.Typer:
    group = typer.Typer(no_args_is_help=True, **options)
    for command in commands:
        group.command(command.__name__.rstrip("_"))(taking_flags(command))
    return group


app = _group(
    *(demo.demo, training.train, building.build, building.create, serving.serve, serving.route),
    *(users.recommend, users.record, users.history, users.forget),
    *(querying.query, querying.search, querying.info),
    *(validating.validate, jobs.evaluate, jobs.bulk, items.export),
    *(building.compact, backups.verify, building.rollback, backups.backup, backups.restore),
    serving.proto,
    cls=_Commands,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_items = _group(
    items.upsert, items.update, items.delete, items.get, items.count, items.facets, items.list_
)
_sets = _group(sets.list_, sets.get, sets.add, sets.remove, sets.replace, sets.delete)
_store = _group(stores.move, stores.fork, stores.recover, stores.adopt)
app.add_typer(_items, name="items", help="Read an index's items, and change those of a live one.")
app.add_typer(_sets, name="sets", help="List and change named key sets.")
app.add_typer(_store, name="store", help="Change which store an index uses, or recover it.")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("tonari"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print Tonari's version.")
    ] = False,
) -> None:
    """The N most similar items, but never these."""


def main() -> None:
    # A key that the terminal's encoding lacks is shown as an escape, not as a traceback.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Python would add a file's path and a line of its source.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {as_text(str(message))}\n"
    try:
        app(prog_name="tonari")
    except TonariError as error:
        sys.exit(f"Error: {as_text(str(error))}")
