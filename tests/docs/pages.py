"""The manual's pages, and the code blocks and links in them."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    language: str
    code: str
    line: int
    is_excused: bool
    """Whether a comment before it, `<!-- not run: REASON -->`, says why a test cannot run it."""


def name_of(page):
    return str(page.relative_to(ROOT))


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    tokens = _tokens(page)
    return [
        Block(it.info, it.content, it.map[0] + 1, before.content.startswith("<!-- not run: "))
        for before, it in pairwise(tokens)
        if it.type in ("fence", "code_block")
    ]


def links(page):
    parts = (part for token in _tokens(page) for part in token.children or ())
    return [link for it in parts if (link := it.attrs.get("href") or it.attrs.get("src"))]


@cache
def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    titles = (tokens[n + 1].content for n, it in enumerate(tokens) if it.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
