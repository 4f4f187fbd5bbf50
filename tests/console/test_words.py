"""Finding items by words: the box's suggestions, a search, and the filter `match`."""

import pytest
from playwright.sync_api import expect

from harness.programs import HTTP, Server
from tests.console import shop
from tests.console.tab import CLIPBOARD
from tests.oracle import keys_of
from tonari_builder import build
from tonari_index import Index


def suggestions(tab):
    return tab.page.get_by_role("listbox").get_by_role("option")


def test_every_box_suggests_by_title_and_no_late_reply_shows(tab):
    for screen, parameters in {"items": {}, "sets": {"name": "sold-out"}, "check": {}}.items():
        tab.visit(screen, **parameters).box("Key").fill("1204 ITE")
        expect(suggestions(tab)).to_have_text(["k1199<b>Item 1204</b>"])
    held = []
    tab.page.route("**/FindItems", lambda route: held.append(route))

    def answer_oldest():
        while not held:
            tab.page.wait_for_timeout(10)
        held.pop(0).continue_()

    tab.box("Key").fill("script")
    tab.box("Key").fill("球")
    with tab.page.expect_request(lambda it: "球" in (it.post_data or "")):
        answer_oldest()
    assert suggestions(tab).locator("bdi").all_text_contents() == ["k1199"]
    answer_oldest()
    expect(suggestions(tab).locator("bdi")).to_have_text(["地球"])
    expect(tab.page.get_by_role("button", name="Search")).to_have_count(0)


@pytest.fixture
def worded(tmp_path):
    build(shop.VECTORS, tmp_path / "worded", keywords=["key", "name", "brand"], **shop.OPTIONS)
    with Server(tmp_path / "worded", *HTTP) as server:
        yield server.url, Index.open(tmp_path / "worded")


def test_typed_words_are_a_query_like_any_other(open_tab, worded):
    (url, index), typed = worded, 'zeta "7" & 10'
    tab = open_tab(url, permissions=CLIPBOARD).visit("explore", like="k50", topn=4)
    tab.enter("Key", typed)
    tab.shows(page := index.search(typed, 4))
    assert set(keys_of(page)[:2]) == {"k2", "k5"}
    tab.click("Exclude k2", "link")
    tab.click("Like k5", "link")
    tab.shows(page := index.search(typed, 4, positive=["k5"], exclude=["k2"]))
    tab.page.reload()
    tab.shows(page)
    assert tab.keys_by_code() == [keys_of(page)] * 2
    tab.enter("Key", "qqq")
    tab.says("No eligible item has these words")
    assert tab.settled().page.get_by_role("alert").count() == 0
    tab.box("Key").fill("item 1204")
    expect(suggestions(tab)).to_have_count(1)
    for key in ("ArrowDown", "Enter"):
        tab.page.keyboard.press(key)
    tab.shows(shop.true_page(["k1199"], topn=4))
    tab.box("Attribute for a new filter").select_option("name")
    tab.click("Add filter")
    tab.box("Test of name").select_option(label="has the words")
    tab.enter("Value of name", "12 ITEM")
    tab.shows(shop.true_page(["k1199"], allow=["k7"]))
