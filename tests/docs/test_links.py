"""The manual holds together."""

from urllib.parse import unquote

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, blocks, links, name_of


def inner_links(page):
    for link in links(page):
        path, _, anchor = unquote(link).partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_resolves(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in inner_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_names_its_language(page):
    """Or it would pass for something that need not run."""
    known = ("sh", "python", "text", "json", "js", "nginx", "yaml")
    assert [it.line for it in blocks(page) if it.language not in known] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in inner_links(ROOT / "README.md")}
