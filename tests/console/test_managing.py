"""Watch, Sets and Items; tokens; and servers that come and go."""

import re
import subprocess

import pandas as pd
import pytest
from playwright.sync_api import expect

from harness.fleet import Replica, route, shard_servers
from harness.programs import HTTP, TONARI, Server, wait_for
from tests.console.shop import ITEMS, KEYS, VECTORS, true_page
from tonari import Client, UnknownKeyError
from tonari_builder import build, create

TOKENS = {"TONARI_READ_TOKEN": "read-secret", "TONARI_WRITE_TOKEN": "write-secret"}


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_watch_follows_the_calls_and_the_changes(open_tab, path):
    with Server(path, *HTTP) as server, Client(server.url) as client:
        tab = open_tab(server.url).visit("watch")
        tab.says("There have been none lately")
        tab.says(client.info().version)
        tab.says(client.info().notes[0])
        client.update_attributes(["k900", "k901"], [{"sold": 1}] * 2)
        with pytest.raises(UnknownKeyError):
            client.most_similar("absent")
        tab.says("1 of 2 calls")
        tab.says(f"Pending changes{client.info().changes}")
        client.most_similar("k1")
        tab.says("1.000 on 1 sample")
        tab.says(re.compile(r"[\d.]+ median, [\d.]+ p99"))
        tab.click("Items", "link")
        tab.says("Choose an item")
        seen = len(tab.requests)
        tab.page.wait_for_timeout(2_500)
        assert [it for it in tab.requests[seen:] if "GetStatistics" in it] == []


def test_a_set_is_made_edited_and_deleted(tab, client):
    tab.visit("sets").says("sold-out")
    tab.enter("Name", "picks")
    tab.says("This set is empty")
    tab.box("Key").fill("a/b?c")
    tab.page.get_by_role("option").click()
    tab.says("The set now has 1 key.")
    tab.page.get_by_text("Add several keys").click()
    tab.box("One key on each line").fill("地球 \r\n\n<script>\nnot yet\n")
    tab.click("Add them")
    tab.says("not yetnot in the index")
    tab.click("Remove <script>")
    tab.says("The set now has 3 keys.")
    assert client.get_set("picks") == ["a/b?c#d", "地球", "not yet"]
    tab.enter("Name", "picks")
    tab.says("The set is ready")
    for answer in ("Cancel", "Delete"):
        assert client.list_sets()["picks"] == 3
        tab.click("Delete the set")
        tab.click(answer)
    tab.says("Choose one to see its keys")
    assert "picks" not in client.list_sets()


def test_a_large_set_is_read_only_on_request_and_can_be_searched(tab, client):
    client.replace_set("large", [*KEYS, *(f"x{it}" for it in range(50_000))])
    tab.visit("sets", name="large").says("may take a while")
    assert not any("GetSet" in it for it in tab.requests)
    tab.click("Read the keys")
    tab.says("51,105 more")
    tab.page.get_by_label("Search its").fill("球")
    expect(tab.page.get_by_role("button", name="Remove")).to_have_count(1)


def test_an_item_is_changed_and_deleted_after_a_confirmation(tab, client):
    tab.visit("items").enter("Key", "k1000")
    typed = {"price": "123558.78", "sold": "3", "brand": "", "tags": "b\n<a>\nb"}
    for name, text in typed.items():
        tab.page.get_by_label(f"{name} (").fill(text)
    tab.page.get_by_label("new (").select_option("true")
    client.update_attributes("k1000", [{"name": "Changed meanwhile"}])
    for answer in ("Cancel", "Change"):
        assert client.get_attributes("k1000", "price") == [{"price": ITEMS["k1000"]["price"]}]
        tab.click("Save")
        tab.click(answer)
    tab.says("Saved.")
    changed = {"price": 123558.78, "sold": 3, "brand": None, "tags": ["b", "<a>"], "new": True}
    assert client.get_attributes("k1000") == [
        ITEMS["k1000"] | changed | {"name": "Changed meanwhile"}
    ]
    tab.click("Explore its neighbours", "link")
    tab.click(client.most_similar("k1000")[0][0], "link")
    tab.says("123558.78")
    tab.visit("items", key="k999").enter("Key", "k1000")
    for leave in (lambda: tab.page.keyboard.press("Escape"), tab.page.go_back):
        expect(tab.page.get_by_role("heading", name="k1000")).to_be_visible()
        tab.click("Delete the item")
        leave()
        expect(tab.page.get_by_role("dialog")).to_have_count(0)
    assert "k1000" in client
    tab.visit("items", key="k1000")
    tab.click("Delete the item")
    tab.click("Delete")
    tab.says("The index has no key k1000")
    assert "k1000" not in client
    expect(tab.page.locator("header")).to_contain_text(f"{len(KEYS) - 1:,} items")
    tab.visit("items", key="earth").says("earth is another name")


def test_tokens(open_tab, path):
    with Server(path, *HTTP, env=TOKENS) as server:
        tab = open_tab(server.url)
        tab.allow_failed_calls("401")
        tab.visit("explore", like="k50").says("needs a token")
        tab.enter("Token", "wrong-secret")
        tab.says("refused that token")
        tab.enter("Token", "read-secret")
        tab.shows(true_page(["k50"]))
        tab.click("Copy as curl")
        tab.says("$TONARI_TOKEN")
        assert "secret" not in tab.page.content()
        tab.enter("User", "u1")
        tab.says("History of u1")
        expect(
            tab.page.get_by_role("button", name=re.compile("Record|Forget the user"))
        ).to_have_count(0)
        writing = tab.page.get_by_role("button", name=re.compile("Save|Delete|Add|Remove|Create"))
        for screen, parameters in {"sets": {"name": "sold-out"}, "items": {"key": "k1"}}.items():
            tab.visit(screen, **parameters).says("Explore")
            expect(writing).to_have_count(0)
        tab.click("Forget the token")
        tab.page.reload()
        tab.enter("Token", " write-secret ")
        expect(writing).to_have_count(2)
        assert [it for it in (*tab.requests, tab.page.url) if "secret" in it] == []
        assert tab.page.evaluate("localStorage.length") == 0


def test_a_server_goes_away_and_comes_back(open_tab, path):
    replica = Replica(path, transport="http")
    try:
        asking, editing, leaving = tabs = [open_tab(replica.address) for _ in range(3)]
        leaving.visit("items")
        asking.visit("explore", like="k50")
        editing.visit("items", key="k1001").page.get_by_label("brand (").fill("Typed")
        replica.kill()
        for tab in tabs:
            tab.allow_failed_calls("ERR_CONNECTION|ERR_EMPTY_RESPONSE")
        asking.enter("Key", "k60")
        editing.click("Save")
        editing.click("Change")
        leaving.click("Sets", "link")
        for tab in tabs:
            tab.says("Check that tonari serve is running")
        replica.start()
        asking.shows(true_page(["k60"]))
        leaving.says("sold-out")
        expect(editing.page.locator("#gone")).to_have_count(0)
        editing.click("Save")
        editing.click("Change")
        editing.says("Saved.")
        with Client(replica.address) as client:
            assert client.get_attributes("k1001", "brand") == [{"brand": "Typed"}]
    finally:
        replica.kill()


def test_a_rebuild_with_other_attributes_is_followed(open_tab, tmp_path):
    path = tmp_path / "rebuilt"
    build(VECTORS, path, keys=KEYS, items=pd.DataFrame({"key": KEYS, "name": "Old"}))
    with Server(path, *HTTP) as server, Client(server.url) as client:
        tab = open_tab(server.url).visit("explore", like="k50")
        items = pd.DataFrame({"key": KEYS, "colour": "teal"})
        info = build(VECTORS, path, keys=KEYS, items=items, force=True)
        wait_for(lambda: client.info().version == info.version)
        # The suggestions ask for the old titles, and must do without them.
        tab.allow_failed_calls("400")
        tab.box("Key").fill("k60")
        tab.click("k60", "option")
        tab.click("Go to")
        tab.shows(true_page(["k60"]))
        tab.says("teal")


def test_a_router_has_the_console_too(open_tab, tmp_path):
    build(VECTORS, tmp_path / "parts", keys=KEYS, shards=2)
    with shard_servers(tmp_path / "parts", [0, 1]) as shards, route(*shards, *HTTP) as router:
        tab = open_tab(router.url).visit("explore", like="地球")
        tab.shows(true_page(["地球"]))
        tab.visit("items", key="k1").says("build the index with --live")
        tab.visit("watch").says(f"{shards[1].address}Serves")
        shards[1].kill()
        tab.says(f"{shards[1].address}down")
        tab.allow_failed_calls("503")
        tab.visit("explore", like="地球").says("Shard 1 did not answer")
        shards[1].start()
        with Client(router.url) as client:
            wait_for(lambda: "answers again" in router.log and client.most_similar("k1"))
        tab.click("Try again")
        tab.shows(true_page(["地球"]))


def test_several_indexes_of_which_one_is_empty(open_tab, path, tmp_path):
    create(tmp_path / "blank", 4)
    with Server(path, tmp_path / "blank", *HTTP) as server:
        tab = open_tab(server.url).visit("explore")
        tab.says("This index is empty")
        tab.box("Index").select_option("shop")
        tab.says("Start with a key")
        tab.enter("Key", "k50")
        tab.click("Check", "link")
        tab.shows(true_page(["k50"]), "Exact")


def test_the_demo_opens_onto_a_query(open_tab):
    with subprocess.Popen(
        [*TONARI, "demo", "--console"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            address = next(it for it in demo.stdout if "console is at" in it).split()[-1]
            tab = open_tab(address.partition("/#")[0])
            tab.page.goto(address)
            expect(tab.page.locator(".results .key")).to_have_count(10)
            tab.settled().says("Like police")
        finally:
            demo.terminate()
            demo.communicate()
    assert demo.returncode == 0
