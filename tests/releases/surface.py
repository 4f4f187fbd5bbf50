"""Prints the public names, signatures and flags of whichever Tonari is imported.

`make surface` runs it on the latest release, and keeps what it prints as surface.json.
"""

import dataclasses
import importlib
import inspect
import json
from typing import Unpack, get_args, get_origin

import typer

from tonari import Query
from tonari_cli.main import app

PACKAGES = ("tonari", "tonari_index", "tonari_builder")
REQUIRED = "required"


def signature(function):
    """Each parameter's place, if it may be given by place, and its default."""
    found = {}
    for place, it in enumerate(inspect.signature(function).parameters.values()):
        if it.kind is it.VAR_KEYWORD and get_origin(it.annotation) is Unpack:
            found |= dict.fromkeys(get_args(it.annotation)[0].__annotations__, "by name, optional")
        elif it.kind is it.VAR_KEYWORD and function.__name__ == "most_similar":
            options = (field.name for field in dataclasses.fields(Query) if field.kw_only)
            found |= dict.fromkeys(options, "by name, optional")
        elif it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL) and it.name[0] != "_":
            default = getattr(it.default, "__name__", repr(it.default))
            default = REQUIRED if it.default is it.empty else default
            # No caller can use the name of one that is only given by place.
            is_unnamed = it.kind is it.POSITIONAL_ONLY and it.name != "self"
            name = f"argument {place}" if is_unnamed else it.name
            found[name] = f"{'by name' if it.kind is it.KEYWORD_ONLY else place}, {default}"
    return found


def members(kind):
    """Those that Tonari defines, in the class or in its bases."""
    for base in kind.__mro__:
        if base.__module__.startswith("tonari"):
            for name in (*vars(base), *inspect.get_annotations(base)):
                is_operator = name.startswith("__") and inspect.isfunction(vars(base).get(name))
                if name[0] != "_" or is_operator:
                    yield name, getattr(kind, name, None)


def of_class(path, kind):
    bases = (it for it in kind.__mro__[1:-1] if it.__module__.startswith(("builtins", "numpy")))
    errors = (it for it in kind.__mro__[1:] if issubclass(it, Exception))
    yield path, {f"is {it.__name__}": "" for it in (*bases, *errors)}
    for name, member in members(kind):
        if inspect.isroutine(member):
            awaited = {"is awaited": ""} if inspect.iscoroutinefunction(member) else {}
            yield f"{path}.{name}", awaited | signature(member)
        else:
            yield f"{path}.{name}", {"is": member} if name in ("code", "reason") else {}


def of_command(path, command):
    found, places = {}, 0
    for it in command.params:
        # On a command line, 0 and nothing at all are both "off".
        default = REQUIRED if it.required else repr(it.default or None)
        if it.param_type_name == "argument":
            found[f"argument {places}"] = f"{'several' if it.nargs < 0 else 'one'}, {default}"
            places += 1
            continue
        kind = "switch" if it.is_flag else "repeated" if it.multiple else "value"
        found |= dict.fromkeys((*it.opts, *it.secondary_opts), f"{kind}, {default}")
        found |= {f"${it.envvar}": it.opts[0]} if it.envvar else {}
    yield path, found
    for name, below in getattr(command, "commands", {}).items():
        yield from of_command(f"{path} {name}", below)


def surface():
    found = dict(of_command("$ tonari", typer.main.get_command(app)))
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            path, it = f"{package.__name__}.{name}", getattr(package, name)
            found |= of_class(path, it) if inspect.isclass(it) else {path: signature(it)}
    return found


def breaks(released, now):
    """What a program written for `released` could trip over."""
    for path, facts in released.items():
        if path not in now:
            yield f"{path} is gone"
            continue
        for name, fact in facts.items():
            # Every call that was valid still is, if a required argument has gained a default.
            kept = fact.endswith(f", {REQUIRED}") and now[path].get(name, "").startswith(
                fact.removesuffix(REQUIRED)
            )
            if now[path].get(name) != fact and not kept:
                yield f"{path}: {name} was ({fact}), and is ({now[path].get(name, 'gone')})"
        for name in now[path].keys() - facts.keys():
            if now[path][name].endswith(REQUIRED) or name == "is awaited":
                yield f"{path}: {name} is new, and not optional"


if __name__ == "__main__":
    entries = sorted(surface().items())
    print("{", ",\n".join(f"{json.dumps(a)}: {json.dumps(b)}" for a, b in entries), "}", sep="\n")
