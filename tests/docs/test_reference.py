"""The generated pages say what the source says today."""

import pytest

from tests.docs.pages import name_of
from tests.docs.reference import python
from tests.docs.reference.generated import GENERATED
from tonari import AsyncClient, Client
from tonari_index import Index


@pytest.mark.parametrize("path", GENERATED, ids=name_of)
def test_a_page_has_not_drifted(path):
    assert path.read_text() == GENERATED[path](), "Run: make reference"


@pytest.mark.parametrize("kind", [Index, Client, AsyncClient])
def test_every_public_method_is_described(kind):
    page = python.page()
    public = [name for name in dir(kind) if not name.startswith("_")]
    assert [name for name in public if f"### {name}\n" not in page] == []
