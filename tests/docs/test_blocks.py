"""Every `sh` and `python` block of the manual runs as it is written."""

import pytest

from tests.docs.pages import PAGES, blocks, name_of

WITH_CODE = [
    page
    for page in PAGES
    if any(it.language in ("sh", "python") and not it.is_excused for it in blocks(page))
]


@pytest.mark.parametrize("page", WITH_CODE, ids=name_of)
def test_the_code_of_a_page_runs(read, page):
    names, printed = read(page)
    assert printed or "__builtins__" in names
    assert "Traceback" not in printed
