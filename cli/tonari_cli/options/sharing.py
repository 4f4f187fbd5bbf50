"""Options that several commands take, declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, make_dataclass
from typing import Annotated, Any, TypeAlias

from typer import Option

Command: TypeAlias = Callable[..., None]


def sharing(make: Callable[..., Any], flags: Any = None) -> Callable[[Command], Command]:
    """Gives a command the parameters of `flags` or `make`, and passes it what `make` returns."""
    shared = inspect.signature(flags or make).parameters
    arguments = [it for it in shared.values() if it.default is it.empty]
    options = [it for it in shared.values() if it.default is not it.empty]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*outer: Any, **values: Any) -> None:
            command(make(**{name: values.pop(name) for name in shared}), *outer, **values)

        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [it.replace(kind=it.KEYWORD_ONLY) for it in (*arguments, *own, *options)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {it.name: it.annotation for it in parameters}
        return run

    return decorate


def flags_of(kind: Any, panel: str | None = None, **types: Any) -> Any:
    """Makes a dataclass of the fields that have a flag. `types` are for those that typer lacks."""
    flags = []
    for it in (it for it in fields(kind) if "flag" in it.metadata):
        name = "--" + it.name.replace("_", "-")
        text, metavar = it.metadata["flag"], it.metadata["metavar"]
        option = Option(name, help=text, metavar=metavar, rich_help_panel=panel)
        flags.append((it.name, Annotated[types.get(it.name, it.type), option], it.default))
    return make_dataclass(f"{kind.__name__}Flags", flags, frozen=True)
