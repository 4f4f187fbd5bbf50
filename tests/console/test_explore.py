"""Explore and Check. Each page that is shown is compared with plain NumPy's."""

import numpy as np
import pytest
from playwright.sync_api import expect

from harness.programs import HTTP, Server
from tests.console.shop import KEYS, ODD_KEYS, USERS, VECTORS, true_page
from tests.console.tab import CLIPBOARD
from tests.oracle import keys_of, unit
from tests.samples import build_uncalibrated
from tonari import Client
from tonari_builder import build


def test_a_key_is_chosen_from_suggestions_by_keyboard(tab):
    tab.visit("explore").says("Start with a key")
    tab.box("Key").press_sequentially("k11")
    options = tab.page.get_by_role("listbox").get_by_role("option").locator("bdi")
    expect(options).to_have_text(["k11", *(f"k11{it}" for it in range(7))])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        tab.page.keyboard.press(key)
    tab.shows(true_page(["k110"]))
    tab.says("Plan: exact")
    tab.box("Key").fill("zz")
    expect(tab.page.get_by_text("No key or name has words").first).to_be_visible()


def test_a_suggestion_can_be_added_to_the_query(tab):
    tab.visit("explore", like="k50").box("Key").fill("k11")
    tab.click("k111 <b>Item 116</b>", "option")
    tab.click("Like")
    tab.shows(true_page(["k50", "k111"]))
    tab.box("Key").fill("k2")
    tab.page.get_by_role("listbox").wait_for()
    for key in ("ArrowDown", "ArrowDown", "Tab", "Tab", "Tab", "Enter"):
        tab.page.keyboard.press(key)
    tab.shows(true_page(["k50", "k111"], ["k20"]))


def test_results_lead_to_other_queries_and_back(tab):
    first, second, third = keys_of(true_page(["k50"]))[:3]
    steps = [
        (f"Exclude {first}", true_page(["k50"], exclude=[first])),
        (f"Like {second}", true_page(["k50", second], exclude=[first])),
    ]
    tab.visit("explore", like="k50")
    for name, page in steps:
        tab.click(name, "link")
        tab.shows(page)
    tab.says("Because of")
    tab.page.reload()
    tab.shows(steps[1][1])
    tab.page.go_back()
    tab.shows(steps[0][1])
    tab.click(f"Unlike {third}", "link")
    tab.shows(unliked := true_page(["k50"], [third], exclude=[first]))
    tab.click(unliked[0][0], "link")
    tab.shows(true_page([unliked[0][0]]))
    tab.click("Next page", "link")
    tab.shows(true_page([unliked[0][0]], topn=20)[10:])


def test_the_keyboard_keeps_its_place_in_the_results(tab):
    tab.visit("explore", like="k50")
    page = true_page(["k50"], topn=12)
    tab.page.get_by_role("link", name=f"Exclude {page[0][0]}", exact=True).first.focus()
    for start in (1, 2):
        tab.page.keyboard.press("Enter")
        tab.shows(page[start : start + 10])


@pytest.mark.parametrize("key", ODD_KEYS)
def test_an_odd_key_stays_text_everywhere(tab, key):
    tab.visit("explore", like="k0")
    tab.click(key, "link")
    tab.shows(true_page([key]))
    tab.page.reload()
    tab.shows(true_page([key]))
    tab.settled().box("Key").fill(key[:2])
    expect(tab.page.get_by_role("listbox").get_by_text(key, exact=True)).to_be_visible()
    tab.says("<b>Item 5</b>")
    assert tab.page.locator("main :is(script, img, i, td b, th b)").count() == 0
    tab.visit("items", key=key)
    expect(tab.page.get_by_role("heading", name=key, exact=True)).to_be_visible()


def test_the_policy_refuses_markup_even_from_the_consoles_own_code(tab):
    tab.visit("explore")
    outcome = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert tab.page.evaluate(outcome) == "TypeError"
    expect(tab.page.locator("header")).to_be_visible()
    assert all("TrustedHTML" in it for it in tab.errors)
    tab.errors.clear()


@pytest.mark.parametrize(
    ("name", "test", "value", "where"),
    [
        ("price", "at most", "5.5", {"lte": 5.5}),
        ("brand", "is not", "<i>Zeta</i>", {"not": "<i>Zeta</i>"}),
        ("tags", "include", "gift", "gift"),
        ("tags", "has no value", None, {"exists": False}),
        ("added", "from", "2026-01-20", {"gte": "2026-01-20"}),
        ("new", "is", "false", False),
    ],
)
def test_a_filter_suits_its_attribute(tab, name, test, value, where):
    tab.visit("explore", like="k50").box("Attribute for a new filter").select_option(name)
    tab.click("Add filter")
    tab.box(f"Test of {name}").select_option(label=test)
    if name == "new":
        tab.box(f"Value of {name}").select_option(value)
    elif value:
        tab.enter(f"Value of {name}", value)
    tab.shows(page := true_page(["k50"], where={name: where}))
    tab.page.reload()
    tab.shows(page)
    expect(tab.box(f"Test of {name}").locator(":checked")).to_have_text(test)
    tab.click(f"Remove the filter {name}")
    tab.shows(true_page(["k50"]))


def test_the_other_controls(tab, server):
    tab.visit("explore", like=["k50", "k60"])
    tab.box("Attribute for a new boost").select_option("sold")
    tab.click("Add boost")
    tab.enter("Weight of sold", 0.1)
    tab.says("From 0 to 99")
    tab.page.get_by_label("Strategy").select_option("best")
    tab.page.get_by_label("Exclude the set").select_option("sold-out")
    tab.page.get_by_label("Group by").select_option("brand")
    tab.enter("Most of a group", 2)
    options = {"boost": {"sold": {"log": 0.1}}, "strategy": "best", "exclude_sets": ["sold-out"]}
    options |= {"group_by": "brand", "group_size": 2}
    with Client(server.url) as client:
        tab.shows(client.most_similar(["k50", "k60"], **options))
        tab.enter("Diversity, 0 to 1", 0.9)
        tab.shows(client.most_similar(["k50", "k60"], diversity=0.9, **options))


def test_the_form_states_a_link_that_it_could_not_have_made(tab, server):
    with Client(server.url) as client:
        client.replace_set("few", ["k1"])
    day = '["added","is","2026-01-05"]'
    tab.visit("explore", like="k50", filter=day, exclude_set=["sold-out", "few"], diversity=0.33)
    expect(tab.box("Test of added")).to_have_value("is")
    expect(tab.page.get_by_label("Exclude the set").locator(":checked")).to_contain_text("and few")
    tab.click("Remove the filter added")
    with Client(server.url) as client:
        tab.shows(client.most_similar("k50", exclude_sets=["sold-out", "few"], diversity=0.33))


def test_a_user(tab):
    tab.visit("explore").box("User").fill("u")
    tab.click("u3", "option")
    tab.shows(true_page([USERS["u3"]]))
    expect(tab.page.locator(".map text.like")).to_have_text("User u3")
    # In such a link, a liked key counts as much as the user's vector.
    tab.visit("explore", user="u3", like="k9").shows(true_page([unit(USERS["u3"]), "k9"]))


def test_the_query_is_copied_as_code_that_gives_the_same_page(open_tab, server):
    tab = open_tab(server.url, permissions=CLIPBOARD)
    tab.visit("explore", like=ODD_KEYS[2:], exclude="<script>", filter='["new","is",false]')
    expected = keys_of(true_page(ODD_KEYS[2:], exclude=["<script>"], where={"new": False}))
    assert tab.keys_by_code() == [expected] * 2


def test_the_map_marks_each_kind_and_keeps_near_items_near(tab):
    near = keys_of(true_page(["k50"], ["k7"], topn=60))
    tab.visit("explore", like="k50", unlike="k7", exclude=near[0], exclude_set="sold-out")
    points = tab.page.locator(".map g").evaluate_all(
        "all => all.map(it => [it.querySelector('title').textContent,"
        " it.querySelector('.mark').classList[1], it.getAttribute('transform')])"
    )
    rows = [int(title.split()[1].removesuffix("</b>")) for title, *_ in points]
    kinds = {KEYS[row]: kind for row, (_, kind, _) in zip(rows, points, strict=True)}
    page = keys_of(true_page(["k50"], ["k7"], exclude=near[:1], exclude_sets=["sold-out"]))
    expected = {it: "excluded" if it in KEYS[3:600:2] else "near" for it in near}
    expected |= dict.fromkeys(page, "page") | {near[0]: "excluded", "k50": "like", "k7": "unlike"}
    assert kinds == expected
    places = np.array([it[2][len("translate(") : -1].split() for it in points], float)
    vectors = np.array([unit(it) for it in VECTORS[rows]])
    pairs = np.triu_indices(len(rows), 1)
    apart = (np.linalg.norm(it[:, None] - it, axis=2)[pairs] for it in (places, vectors))
    assert np.corrcoef(*apart)[0, 1] > 0.5
    tab.page.locator(".map g:has(.mark.like)").click()
    expect(tab.page.locator(".chosen .key")).to_have_text("k50")


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"like": "absent"}, "Remove that key"),
        ({"like": "k1", "exclude_set": "absent"}, "Choose another set"),
        ({"like": "k1", "filter": '["price","lte",-1]'}, "No item is eligible"),
        ({"like": "k1", "filter": "[oops"}, "damaged filter"),
        ({"like": "k1", "filter": '["colour","is","red"]'}, "colour"),
        ({"like": "k1", "topn": "many"}, "not a number"),
        ({"like": "k1", "offset": 2000}, "no more results"),
        ({"index": "absent"}, "Choose an index"),
    ],
)
def test_a_query_with_no_page_says_what_to_do(tab, parameters, words):
    tab.allow_failed_calls("40[04]")
    tab.visit("explore", **parameters).says(words)


def test_a_slow_answer_is_awaited_and_never_replaces_a_later_one(tab):
    held = []
    tab.visit("explore")
    tab.page.route("**/MostSimilar", lambda route: held.append(route), times=1)
    tab.enter("Key", "k1")
    tab.says("Loading the page")
    tab.enter("Key", "k2")
    tab.shows(true_page(["k2"]))
    with tab.settled().page.expect_response("**/MostSimilar") as late:
        held[0].continue_()
    late.value.finished()
    tab.settled().shows(true_page(["k2"]))


def test_a_slow_screen_is_awaited(tab):
    held = []
    tab.visit("explore").page.route("**/GetInfo", lambda route: held.append(route), times=1)
    tab.click("Items", "link")
    tab.says("Loading the index")
    held[0].continue_()
    tab.says("Choose an item")


def test_the_map_keeps_to_the_servers_limit(open_tab, path):
    with Server(path, *HTTP, "--max-topn", "20") as server:
        tab = open_tab(server.url)
        tab.allow_failed_calls("4")
        tab.visit("explore", like="k50")
        expect(tab.page.locator(".map .mark.page")).to_have_count(10)


def test_check_marks_what_the_approximate_search_missed(open_tab, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((len(KEYS), 32), np.float32)
    info = build_uncalibrated(vectors, tmp_path / "rough", keys=KEYS, recall=0.6)
    with Server(tmp_path / "rough", *HTTP) as server, Client(server.url) as client:
        pages = (
            (key, *(client.most_similar(key, "k1", exact=it) for it in (False, True)))
            for key in KEYS[10:]
        )
        key, served, exact = next(it for it in pages if it[1] != it[2])
        tab = open_tab(server.url).visit("explore", like=key, unlike="k1")
        tab.click("Check", "link")
        tab.shows(served, "As served")
        tab.shows(exact, "Exact")
        missed = [it for it in keys_of(exact) if it not in keys_of(served)]
        expect(tab.page.locator("tr:has-text('missed') .key")).to_have_text(missed)
        tab.says(f"has {10 - len(missed)} of the 10")
        for workload, recall in info.recall.items():
            row = tab.page.locator("tr", has=tab.page.get_by_text(workload, exact=True))
            assert float(row.locator("td").inner_text().split()[0]) == pytest.approx(
                recall, abs=1e-3
            )


def test_the_map_of_points_far_from_the_origin_is_by_distance(open_tab, tmp_path):
    rows = np.float32(1_000 + np.arange(40)[:, None] * np.ones(3))
    build(rows, tmp_path / "line", metric="euclidean", row_keys=True)
    with Server(tmp_path / "line", *HTTP) as server:
        tab = open_tab(server.url).visit("explore", like="0", metric="euclidean")
        tab.shows([(str(it), -3 * it**2) for it in range(1, 11)])
        expect(tab.page.get_by_label("Metric")).to_have_value("euclidean")
        moves = "all => all.map(it => it.getAttribute('transform'))"
        points = tab.page.locator(".map g").evaluate_all(moves)
    # They are drawn from the furthest to the input.
    places = np.array([it[len("translate(") : -1].split() for it in reversed(points)], float)
    pairs = np.triu_indices(len(rows), 1)
    apart = (np.linalg.norm(it[:, None] - it, axis=2)[pairs] for it in (places, rows))
    assert np.corrcoef(*apart)[0, 1] > 0.5
