"""Every screen passes axe-core's checks, and fits its window."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from harness.programs import HTTP, Server

QUERY = {"like": ["k0", "地球"], "unlike": "k9", "exclude": "<script>", "topn": 3}
QUERY |= {"filter": '["price","lte",30]', "user": "u1", "recent": "k3", "pin": '["k7",2]'}
QUERY["boost"] = ['["sold","log",0.02]', '["added","recent",1,"7d"]', '["tags","values",{"red":1}]']
SCREENS = {
    "explore": (QUERY, "The map as a list"),
    "check": (QUERY, "As served"),
    "watch": ({}, "Live recall"),
    "sets": ({"name": "sold-out"}, "newest first"),
    "items": ({"key": "<img src=x onerror=alert(1)>"}, "Save"),
}
WINDOWS = {
    "a light desktop": {"color_scheme": "light", "viewport": {"width": 1280, "height": 800}},
    "a dark phone": {"color_scheme": "dark", "viewport": {"width": 340, "height": 700}},
}


def assert_accessible(tab):
    found = Axe().run(tab.page)
    assert not found.violations_count, found.generate_report()
    assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("screen", SCREENS)
def test_a_screen(open_tab, server, screen, window):
    parameters, words = SCREENS[screen]
    tab = open_tab(server.url, **WINDOWS[window]).visit(screen, **parameters)
    tab.says(words)
    tab.page.evaluate("document.querySelectorAll('.options').forEach(it => it.open = true)")
    assert_accessible(tab)


@pytest.mark.parametrize("window", WINDOWS)
def test_the_token_an_error_suggestions_and_a_dialog(open_tab, path, window):
    with Server(path, *HTTP, env={"TONARI_WRITE_TOKEN": "secret"}) as server:
        tab = open_tab(server.url, **WINDOWS[window])
        tab.allow_failed_calls("40[014]")
        assert_accessible(tab.visit("explore", like="absent"))
        tab.enter("Token", "secret")
        tab.says("Remove that key")
        assert_accessible(tab.settled())
        tab.box("Key").fill("k1")
        tab.page.get_by_role("listbox").wait_for()
        assert_accessible(tab)
        tab.visit("items", key="k1").click("Delete the item")
        assert_accessible(tab)
