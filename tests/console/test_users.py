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
from tonari_index.format.users.histories import UserHistories
from tonari_index.format.users.recipe import Recipe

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
    # Users and items are often both numbered from 1.
    tab.visit("explore", user="k1", recent=["k1", "absent"]).says("The index lacks absent.")
    tab.says("Nothing is known of the user k1, so only the added keys count")


def test_the_rules_are_in_the_address_and_in_the_code(open_tab, server):
    tab = open_tab(server.url, permissions=CLIPBOARD).visit("explore", like="k50")
    for name in ("added", "brand", "tags"):
        tab.box("Attribute for a new boost").select_option(name)
        tab.click("Add boost")
    tab.enter("Weight of added", 0.3)
    tab.allow_failed_calls("400")
    tab.enter("Half-life of added", 0)
    tab.says("must be a positive number")
    tab.enter("Half-life of added", 36)
    tab.box("Unit of the half-life of added").select_option(label="hours")
    tab.box("Count ages as of (today if blank)").fill("2026-01-20")
    tab.enter("Favoured value 1 of brand", "<i>Zeta</i> ")
    tab.enter("Favoured value 2 of brand", "凧")
    tab.enter("Weight 2 of brand", -0.2)
    tab.enter("Favoured value 1 of tags", "gift")
    boost = {"added": {"recent": 0.3, "half_life": "36h"}, "tags": {"values": {"gift": 0.1}}}
    boost["brand"] = {"values": {"<i>Zeta</i>": 0.1, "凧": -0.2}}
    rules = {"boost": boost, "now": "2026-01-20"}
    tab.shows(page := shop.true_page(["k50"], **rules))

    tab.click(f"Pin {page[7][0]}", "link")
    tab.box("Key").fill(odd := ODD_KEYS[4])
    tab.click("Pin")
    for rank, words in ((1, "a rank of its own"), (2.5, "A rank is a place"), (4, "Pinned at 4")):
        tab.enter(f"Rank of {odd}", rank)
        tab.says(words)
    tab.page.reload()
    tab.shows(page := shop.true_page(["k50"], pin={page[7][0]: 1, odd: 4}, **rules))
    assert tab.keys_by_code() == [keys_of(page)] * 2
    tab.click(f"Exclude {odd}", "link")
    tab.says(f"Pinned, but passed over: {odd}")
