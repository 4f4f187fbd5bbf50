"""Makes a command's options of its parameters, and of the fields of the dataclasses that it takes.

`with_flag` declares an option, as the default of either. It takes the keywords of `_option`.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import Field, fields, is_dataclass
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_origin

from typer import Option


def taking_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command in a function that has a parameter for each option, as typer needs."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        _call(command, values)

    # What is required comes first, then the command's own options, and then the shared ones.
    own = signature(command).parameters
    every = list(_flattened(command))
    every.sort(key=lambda it: 0 if it.default is it.empty else 1 if it.name in own else 2)
    run.__signature__ = Signature(every)  # type: ignore[attr-defined]
    run.__annotations__ = {it.name: it.annotation for it in every}
    return run


def _members(owner: Any) -> Iterator[Parameter]:
    """Yields the parameters of a function or a dataclass that the command line gives."""
    flags = {it.name: it for it in fields(owner) if it.metadata} if is_dataclass(owner) else {}
    for name, it in signature(owner).parameters.items():
        if isinstance(flag := flags.get(name, it.default), Field):
            annotation = _option(name, it.annotation, **flag.metadata)
            yield it.replace(annotation=annotation, default=flag.default)
        elif is_dataclass(it.annotation) or get_origin(it.annotation) is Annotated:
            yield it


def _flattened(owner: Any) -> Iterator[Parameter]:
    for it in _members(owner):
        is_group = is_dataclass(it.annotation)
        yield from _flattened(it.annotation) if is_group else [it.replace(kind=it.KEYWORD_ONLY)]


def _call(owner: Any, values: dict[str, Any]) -> Any:
    given = {
        it.name: _call(it.annotation, values) if is_dataclass(it.annotation) else values[it.name]
        for it in _members(owner)
    }
    return owner(**given)


def _option(
    name: str, kind: Any, flag: str, panel: str | None = None, variable: bool = False, **more: Any
) -> Any:
    """With `variable`, TONARI_NAME sets it too. `typed` stands in for a type that typer lacks."""
    kind, spelling = more.pop("typed", kind), "--" + name.replace("_", "-")
    if more.pop("negatable", False):
        spelling += f"/--no-{spelling[2:]}"
    envvar = f"TONARI_{name.upper()}" if variable else None
    return Annotated[
        kind, Option(spelling, help=flag, envvar=envvar, rich_help_panel=panel, **more)
    ]
