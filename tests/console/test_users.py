"""Users' pages beside their histories, and the rules, on an index that has histories."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console import shop
from tests.console.shop import KEYS, ODD_KEYS
from tests.console.tab import CLIPBOARD
from tests.oracle import keys_of
from tonari import Client
from tonari_builder import build
from tonari_index.format.histories import UserHistories
from tonari_index.format.recipe import Recipe

ANN = "<i>ann's</i>"
HAD = {ANN: [*range(100, 160), 0, 3], "bob": [700, 701]}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    histories = UserHistories(
        users=list(HAD),
        keys=KEYS,
        starts=np.cumsum([0, *map(len, HAD.values())]),
        items=np.concatenate(list(HAD.values())),
        recipe=Recipe(attribute="sold", popularity=0.001),
    )
    path = tmp_path_factory.mktemp("trained") / "shop"
    build(shop.VECTORS, path, keys=KEYS, items=shop.OPTIONS["items"], users=histories)
    return path


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def history(tab):
    return tab.page.get_by_role("group", name="History").locator("li > :first-child")


def test_a_history_stands_beside_its_own_page(open_tab, server, client):
    tab, held = open_tab(server.url, permissions=CLIPBOARD), []
    had = [KEYS[it] for it in reversed(HAD[ANN])]
    tab.visit("explore").page.route("**/GetHistory", lambda it: held.append(it), times=1)
    tab.enter("User", "bob ")
    tab.says("Loading the page")
    tab.click("Remove bob", "link")
    tab.click(ANN, "link")
    tab.shows(page := client.recommend(ANN))
    with tab.settled().page.expect_response("**/GetHistory") as late:
        held[0].continue_()
    late.value.finished()
    expect(history(tab.settled())).to_have_text(had[:50])
    tab.says("<b>Item 159</b>")
    assert tab.page.locator("main :is(script, img, i, li b)").count() == 0
    tab.click("Show more (12 left)")
    expect(history(tab)).to_have_text(had)

    tab.click(f"Like {(liked := page[0][0])}", "link")
    tab.shows(client.recommend(ANN, recent=[liked]))
    tab.box("Repeat these on the page").click()
    tab.shows(page := client.recommend(ANN, recent=[liked], repeat=True))
    assert liked in keys_of(page)
    assert tab.keys_by_code() == [keys_of(page)] * 2
    tab.click("Check", "link")
    tab.shows(page, "Exact")


def test_events_are_recorded_and_a_user_is_forgotten(tab, client):
    tab.visit("explore", user="new").says(
        "Nothing is known of the user new, so this is the popular"
    )
    tab.shows(popular := client.recommend())
    # The second click of a double one comes after the page has moved.
    for clicks in (1, 2):
        tab.page.locator("#Record-1").dispatch_event("click", {"detail": clicks})
        expect(history(tab)).to_have_text([popular[0][0]])
    for key in ("absent", ODD_KEYS[0]):
        tab.box("Key").fill(key)
        tab.click("Record")
    expect(history(tab)).to_have_text([ODD_KEYS[0], popular[0][0]])
    tab.says("Nothing was recorded")
    tab.shows(client.recommend("new"))
    for answer in ("Cancel", "Forget"):
        assert client.get_history("new") == [popular[0][0], ODD_KEYS[0]]
        tab.click("Forget the user")
        tab.click(answer)
    tab.says("Forgot new")
    tab.shows(popular)
    assert client.get_history("new") == []
