"""The reference of the public Python names, from their signatures and docstrings."""

import ast
import inspect
import textwrap
from itertools import pairwise

import langchain_tonari
import tonari
import tonari_builder
import tonari_index
from tests.docs.reference.markdown import document, prose, synopsis, table
from tonari import keyed_vectors, methods
from tonari_builder.builder import Reading

PACKAGES = tonari, tonari_index, tonari_builder, langchain_tonari
SHARED = {
    "Methods of an index": methods.Methods,
    "Methods from gensim": keyed_vectors.KeyedVectorsMethods,
    "Methods from gensim that never await": keyed_vectors.BlockingKeyedVectors,
}
INTRODUCTION = """\
This page lists every public name. [`Index`](#tonari_indexindex) searches an index in your own
process, and [`Client`](#tonariclient) calls a server. Both have all the methods under
[Methods of an index](#methods-of-an-index) and the two sections after it.
[`AsyncClient`](#tonariasyncclient) has those of the first two sections, as coroutines.
[Queries](queries.md) gives the rules that they follow.

In the signatures, a `Key` is a string or an int, and `Keys` is one key or several. `Members` may
also be an earlier page. `Inputs` are keys or vectors, each of which may be paired with a weight.
`Floats` is a NumPy array of float32."""


def tree(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(node, name):
    arguments = [it for it in node.args.args if it.arg not in ("self", "cls")]
    node.args.args = arguments
    returns = ast.unparse(node.returns)
    # A caller gets the value of the steps.
    returns = returns[len("Steps[") : -1] if returns.startswith("Steps[") else returns
    call = f"{name}({ast.unparse(node.args)})"
    text = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{call}"
    text += "" if node.name == "__init__" else f" -> {returns}"
    return synopsis(textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False))


def fields(statements):
    for it, after in pairwise([*statements, ast.Pass()]):
        if isinstance(it, ast.AnnAssign | ast.Assign):
            is_typed = isinstance(it, ast.AnnAssign)
            name = ast.unparse(it.target if is_typed else it.targets[0]).removeprefix("self.")
            said = after.value.value if isinstance(after, ast.Expr) and _is_text(after) else ""
            default = it.value
            if isinstance(default, ast.Call) and ast.unparse(default.func) == "with_flag":
                default, said = default.args[0], said or default.args[1].value
            if not name.startswith("_") and (said or is_typed):
                kind = f"`{ast.unparse(it.annotation)}`" if is_typed else ""
                is_plain = isinstance(default, ast.Constant)
                yield (
                    f"`{name}`",
                    kind,
                    f"`{ast.unparse(default)}`" if is_plain else "",
                    prose(said),
                )


def _is_text(statement):
    return isinstance(statement.value, ast.Constant)


def members(kind):
    body = tree(kind).body
    functions = [it for it in body if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef)]
    made = [line for it in functions if it.name == "__init__" for line in it.body]
    rows = {row[0]: row for row in [*fields(body), *fields(made)]}
    yield table(("Field", "Type", "Default", "Meaning"), list(rows.values()))
    for it in functions:
        if not it.name.startswith("_") and (said := ast.get_docstring(it)):
            is_property = any("property" in ast.unparse(mark) for mark in it.decorator_list)
            yield f"### {it.name}"
            yield "" if is_property else signature(it, it.name)
            yield prose(said)


def section(package, name):
    thing = getattr(package, name)
    yield f"## {package.__name__}.{name}"
    if inspect.isfunction(thing):
        yield from (signature(tree(thing), name), prose(inspect.getdoc(thing)))
        if thing is tonari_builder.build:
            names = ", ".join(f"`{it}`" for it in Reading.__annotations__)
            yield f"`**reading` stands for {names}."
            yield "[The command](command.md#tonari-build) says what each keyword means."
        return
    is_made_by_hand = name in ("Client", "AsyncClient", "Index", "TonariVectorStore")
    yield prose(inspect.getdoc(thing))
    if is_made_by_hand:
        yield signature(start := tree(thing.__init__), name)
        yield prose(ast.get_docstring(start))
    yield from members(thing)


def page():
    parts, errors = [], []
    for package in PACKAGES:
        for name in package.__all__:
            thing = getattr(package, name)
            if isinstance(thing, type) and issubclass(thing, Exception):
                base = f"`{'`, `'.join(it.__name__ for it in thing.__bases__)}`"
                errors.append((f"`{package.__name__}.{name}`", base, prose(thing.__doc__)))
            else:
                parts += section(package, name)
    for title, kind in SHARED.items():
        parts += [f"## {title}", *members(kind)]
    parts += ["## Errors", table(("Error", "A kind of", "Meaning"), errors)]
    return document("The Python API", "the docstrings", INTRODUCTION, *parts)
