"""Every `sh` and `python` block of the manual runs as it is written."""

import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.docs.pages import PAGES, blocks, name_of
from tests.docs.reader import follow

WITH_CODE = [
    page
    for page in PAGES
    if any(it.language in ("sh", "python") and not it.is_excused for it in blocks(page))
]


@pytest.fixture
def read(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The pages name fixed ports.
    with FileLock(Path(tempfile.gettempdir(), "tonari-manual.lock")):
        yield lambda page: follow(page, tmp_path_factory.mktemp("notes"))


@pytest.mark.parametrize("page", WITH_CODE, ids=name_of)
def test_the_code_of_a_page_runs(read, page):
    names, printed = read(page)
    assert printed or "__builtins__" in names
    assert "Traceback" not in printed
