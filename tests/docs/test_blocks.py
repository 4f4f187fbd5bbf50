"""Every `sh` and `python` block of the manual runs as it is written."""

import re

import pytest

from tests.docs.pages import PAGES, blocks, name_of
from tests.docs.reader import DEFAULT_PORT, uses_ports

# test_first_pages.py runs these, and checks their results too.
FIRST_PAGES = ("README.md", "docs/tutorial.md")
# Pages that would wait for each other's ports share a process, and leave the other to the rest.
IN_TURN = pytest.mark.xdist_group("ports")
WITH_CODE = [
    pytest.param(page, id=name_of(page), marks=[IN_TURN] if uses_ports(page) else [])
    for page in PAGES
    if name_of(page) not in FIRST_PAGES
    and any(it.language in ("sh", "python") and not it.is_excused for it in blocks(page))
]


@pytest.mark.parametrize("page", WITH_CODE)
def test_the_code_of_a_page_runs(read, page):
    names, printed = read(page)
    assert printed or "__builtins__" in names
    assert "Traceback" not in printed


def test_no_page_chooses_a_port_that_outgoing_connections_are_given():
    code = "\n".join(it.code for page in PAGES for it in blocks(page))
    ports = {int(it) for it in re.findall(r"(?:127\.0\.0\.1:|--listen |--http )(\d+)\b", code)}
    assert {it for it in ports if it >= 32768} == {DEFAULT_PORT}
