"""What help() and editors show of the methods."""

import ast
import inspect
import pydoc
import typing
from pathlib import Path

import pytest

import tonari
from tests.client import signatures
from tonari import AsyncClient, Client, Result
from tonari_index import Index


@pytest.mark.parametrize("kind", [Client, AsyncClient, Index])
def test_help_shows_what_a_caller_gets(kind):
    shown = pydoc.render_doc(kind, renderer=pydoc.plaintext)
    assert "Generator" not in shown
    assert "The place of `key2` among" in shown
    assert list(inspect.signature(kind.rank).parameters) == ["self", "key1", "key2"]
    assert inspect.signature(kind.most_similar).return_annotation is Result
    assert inspect.signature(kind.delete_set).return_annotation is None
    assert typing.get_type_hints(kind.get_set) == {"name": str, "return": list[str]}


def test_the_stub_for_editors_is_as_make_stubs_would_write_it():
    def plain(source):
        return "".join(ast.unparse(ast.parse(source)).split())

    written = Path(tonari.__file__).with_name("_core") / "forms.pyi"
    assert plain(written.read_text()) == plain(signatures.stub())


@pytest.mark.parametrize("kind", [Client, AsyncClient, Index])
def test_an_editor_meets_the_stub_before_the_bodies(kind):
    modules = [it.__module__ for it in kind.__mro__]
    bodies = next(at for at, it in enumerate(kind.__mro__) if "rank" in vars(it))
    assert "tonari._core.forms" in modules[:bodies]
