"""Prints client/tonari/_core/forms.pyi, from the bodies of the methods. `make stubs` runs it."""

import ast
import inspect
import textwrap

from tonari import Query, keyed_vectors, methods

HEAD = """\
# Generated from methods.py and keyed_vectors.py by `make stubs`. Do not edit.

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from tonari._core.values import Floats
from tonari.query import Boosts, Input, Inputs, Key, Keys, Members, Names, Query, Time
from tonari.result import IndexInfo, ItemPage, MeanVectors, Result
"""


def statements(kind):
    return ast.parse(inspect.getsource(kind)).body[0].body


def spell_out_options(arguments):
    """Puts the other fields of `Query` in place of `**options`."""
    arguments.kwarg = None
    fields = [it for it in statements(Query) if isinstance(it, ast.AnnAssign)]
    named = {it.arg for it in arguments.args}
    for option in fields[: (cut := [it.target.id for it in fields].index("_"))] + fields[cut + 1 :]:
        if option.target.id in named:
            continue
        arguments.kwonlyargs.append(ast.arg(option.target.id, option.annotation))
        arguments.kw_defaults.append(ast.Constant(getattr(Query, option.target.id)))


def operations():
    for it in statements(methods.Methods) + statements(keyed_vectors.KeyedVectorsMethods):
        if list(map(ast.unparse, getattr(it, "decorator_list", ()))) == ["operation"]:
            if it.name in ("most_similar", "recommend", "search"):
                spell_out_options(it.args)
            it.decorator_list, it.returns = [], it.returns.slice
            it.body = [ast.Expr(ast.Constant(ast.get_docstring(it)))]
            yield ast.unparse(it)


def stub():
    parts = [HEAD]
    for form, prefix in (("Blocking", ""), ("Awaiting", "async ")):
        parts += [f"class {form}:", *(textwrap.indent(prefix + it, "    ") for it in operations())]
    return "\n".join(parts)


if __name__ == "__main__":
    print(stub())
