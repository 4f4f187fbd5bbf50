"""`tonari train`, from a shop's export to its pages."""

import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tonari import TonariError
from tonari_builder import BuildError, build, train
from tonari_builder.recommender import trainer
from tonari_cli.main import app
from tonari_index import Index

PRODUCTS = pd.DataFrame({"sku": [f"{it}{n}" for it in "abc" for n in range(20)]})
PRODUCTS = pd.concat([PRODUCTS, pd.DataFrame({"sku": ["new"]})], ignore_index=True)
PRODUCTS["shelf"] = PRODUCTS.sku.str[0]


def orders(tastes=True):
    """Each of 150 customers keeps to one shelf, whose first products sell best."""
    rng, appeal = np.random.default_rng(0), np.linspace(3, 1, 20) / 40
    rows = [
        (user, f"{'abc'[user % 3 if tastes else rng.integers(3)]}{n}")
        for user in range(150)
        for n in rng.choice(20, 8, replace=False, p=appeal)
    ]
    frame = pd.DataFrame(rows, columns=["customer_id", "sku"]).sample(frac=1, random_state=0)
    return frame.assign(date=pd.date_range("2025-01-01", periods=len(frame), freq="h"))


ORDERS = orders()


def had(user):
    return list(ORDERS.sku[ORDERS.customer_id == user])


def keys(page):
    return [key for key, _ in page]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_from_an_export_to_a_page():
    odd = pd.DataFrame({"customer_id": [None, 0], "sku": ["a0", "b0"], "qty": [1, -1]})
    export = pd.concat([ORDERS.assign(qty=1), odd.astype({"customer_id": float})])
    export[::-1].to_csv("orders.csv", index=False)
    PRODUCTS.to_csv("products.csv", index=False)
    done = CliRunner().invoke(app, "train orders.csv shop --items products.csv")
    assert "Reading the events..." in done.stderr
    verdict = done.stdout.splitlines()[-1]
    ours, popular = map(float, re.findall(r"0\.\d{4}", verdict))
    assert ours > 1.5 * popular
    assert verdict.endswith("for the most popular items.")

    index = Index.open("shop")
    assert (index.info().source, index.info().notes[0]) == ("orders.csv", verdict)
    assert "1,200 events of 150 users and 60 items, from 2025-01-01 to 2025-02-19" in done.stdout
    for user in range(3):
        assert index.get_history(user) == had(user)
        page = keys(index.recommend(user, 5))
        assert {it[0] for it in page} == {"abc"[user]}
        assert not set(page) & set(had(user))
    popularity = [it["popularity"] for it in index.list_items().values()]
    assert popularity == sorted(popularity, reverse=True)
    assert keys(index.recommend(None, 61)) == index.list_keys()
    # An item with no event is on no usual page, but each rule finds it.
    assert dict(index.most_similar("a0", topn=60, metric="cosine"))["new"] == 0
    assert keys(index.recommend(0, where={"shelf": "n"})) == ["new"]
    assert keys(index.recommend(0, pin={"new": 2}))[1] == "new"
    assert keys(index.recommend(0, boost={"shelf": {"values": {"n": 9}}}))[0] == "new"


def test_both_tables_may_spell_their_keys_as_floats():
    number = {key: f"{at}.0" for at, key in enumerate(PRODUCTS.sku)}.get
    events, items = (it.assign(sku=it.sku.map(number)) for it in (ORDERS, PRODUCTS))
    train(events, "shop", items=items)
    assert Index.open("shop").get_attributes(0, "shelf") == [{"shelf": PRODUCTS.shelf[0]}]


def test_a_model_that_does_not_beat_popularity_says_so():
    assert "does not beat popularity" in train(orders(tastes=False), "shop").notes[0]


@pytest.mark.parametrize("options", [{"live": True}, {"shards": 2}], ids=str)
def test_training_again_leaves_out_the_forgotten_and_keeps_what_was_recorded(options):
    theirs = pd.DataFrame({"customer_id": 1, "sku": ["private"], "date": ORDERS.date.max()})
    events = pd.concat([ORDERS, theirs])
    train(events, "shop", items=PRODUCTS, **options)
    index = Index.open("shop")
    assert "private" in index.list_keys()
    index.forget(1)
    index.record(0, ["new"])
    info = train(events, "shop", items=PRODUCTS, **options)
    assert "Users left out because they were forgotten: 1." in info.notes
    index = Index.open("shop")
    assert sorted(index.list_keys()) == sorted(PRODUCTS.sku)
    assert [index.get_history(it) for it in range(3)] == [[*had(0), "new"], [], had(2)]


def test_the_items_own_popularity_stays_and_aliases_count_as_their_keys():
    events = ORDERS.assign(sku=ORDERS.sku.mask(ORDERS.customer_id == 0, "old-" + ORDERS.sku))
    aliases = {f"old-{it}": it for it in PRODUCTS.sku}
    train(events, "shop", items=PRODUCTS.assign(popularity="high"), aliases=aliases)
    index = Index.open("shop")
    assert sorted(index.list_keys()) == sorted(PRODUCTS.sku)
    assert index.get_history(0) == had(0)
    best = index.recommend(None, 1, with_attributes=True).attributes[0]
    assert (best["popularity"], best["trained_popularity"]) == ("high", 1)


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("shop", {"recall": 2}, "--recall must be"),
        ("shop", {"shards": 0}, "--shards must be"),
        ("shop", {"time_column": "when"}, "no column 'when'"),
        ("shop", {"items": "absent.csv"}, "There is no file"),
        ("shop", {"items": PRODUCTS.add_prefix("x")}, "--items-key"),
        ("shop", {"items": PRODUCTS, "types": "shelf=number"}, "'a' is not a number"),
        ("shop", {"replay_since": "2025-01-01"}, "is not live"),
        ("other", {}, "with the metric dot, not cosine"),
        (".", {}, "'other'"),
    ],
)
def test_a_mistake_is_refused_before_the_events_are_read(monkeypatch, folder, options, message):
    build(np.eye(3), "other", keys=["a", "b", "c"])
    monkeypatch.delattr(trainer, "read_log")
    with pytest.raises(TonariError, match=message):
        train(ORDERS, folder, **options)


def test_refusals_that_need_the_events(tmp_path):
    with pytest.raises(BuildError, match=r"too little to learn from.*'customer_id' for the user"):
        train(ORDERS[:20], "shop")
    with pytest.raises(BuildError, match=r"No key of the DataFrame \('A0'.* is among"):
        train(ORDERS, "shop", items=PRODUCTS.assign(sku=PRODUCTS.sku.str.upper()))
    with pytest.raises(BuildError, match="1MB of memory is too little"):
        train(
            ORDERS[:20].set_axis(range(3), axis=1),
            "shop",
            user_column=0,
            key_column=1,
            memory="1MB",
        )
    with pytest.raises(TypeError, match="'metric'"):
        train(ORDERS, "shop", metric="cosine")
    assert not list(tmp_path.iterdir())
