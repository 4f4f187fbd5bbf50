"""Expiry, a cap, reading back and listing, alike in both stores."""

import random
import shutil
import sqlite3
import time
from functools import partial

import pytest

from tests.index.sets.shop import identity
from tests.oracle import keys_of
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import InvalidQueryError, UnknownSetError
from tonari_builder import build
from tonari_index import Index
from tonari_index.sets.redis import RedisStore

KEYS, SHORT, LONG = names(600), 0.3, 600


@pytest.fixture
def path(tmp_path):
    build(clustered(600, 4), path := tmp_path / "shop", keys=KEYS)
    return path


@pytest.fixture(params=["sqlite", "redis"])
def index(request, path, tmp_path):
    if request.param == "sqlite":
        yield Index.open(path, sets=tmp_path / "sets.sqlite")
    else:
        with RedisServer() as redis:
            yield Index.open(path, sets=redis.url)


def members(index, name):
    """As a query sees them."""
    left = index.most_similar(index["k0"], topn=600, optional_exclude_sets=name)
    return set(KEYS) - set(keys_of(left))


@pytest.mark.parametrize("exact", [False, True])
def test_only_the_querys_own_unknown_keys_are_counted(index, exact):
    index.replace_set("seen", ["k1", "gone", "lost"])
    ask = partial(index.most_similar, "k0", exclude_sets="seen", exact=exact)
    assert ask().unknown_filtered == 0
    page = ask(exclude=["gone", "k2"], allow=["k1", "k2", "k3", "never"])
    assert (keys_of(page), page.unknown_filtered) == (["k3"], 2)


@pytest.mark.parametrize("staying", [2, 400])
def test_keys_expire_unless_they_are_added_again(index, staying):
    index.update_set("seen", KEYS[:staying], ttl=LONG)
    assert members(index, "seen") == set(KEYS[:staying])
    index.update_set("seen", KEYS[500:504], ttl=SHORT)
    index.update_set("seen", "k500", ttl=LONG)
    index.update_set("seen", "k501")
    index.update_set("seen", "k0", ttl=SHORT)
    index.update_set("gone", "k1", ttl=SHORT)
    assert members(index, "seen") >= {*KEYS[1:staying], "k500", "k501"}
    time.sleep(SHORT)
    left = [*KEYS[1:staying], "k500", "k501"]
    assert index.list_sets() == {"seen": len(left)}
    assert (members(index, "seen"), index.get_set("seen")) == (set(left), left)
    assert members(index, "gone") == set()
    for attempt in (index.get_set, lambda it: index.most_similar("k0", exclude_sets=it)):
        with pytest.raises(UnknownSetError):
            attempt("gone")
    assert index.update_set("seen", "k502") == len(left) + 1
    assert members(index, "seen") == {*left, "k502"}


def test_a_set_keeps_its_latest_keys_in_order(index):
    rng, model = random.Random(0), list(KEYS[:3])
    index.replace_set("seen", model[::-1] + model)
    for _ in range(60):
        add, cap = rng.choices(KEYS, k=rng.choice([0, 3, 200])), rng.choice([None, 5, 250, 300])
        remove = [it for it in rng.sample(KEYS, 20) if it not in add]
        for key in add:
            model = [*(it for it in model if it != key), key]
        model = [it for it in model if it not in remove][-(cap or 600) :]
        assert index.update_set("seen", add, remove, keep_last=cap) == len(model)
        assert (index.get_set("seen"), members(index, "seen")) == (model, set(model))
    index.replace_set("seen", many := names(12_000)[::-1])
    assert index.get_set("seen") == many


def test_a_set_with_expired_keys_is_replaced_in_pieces_while_it_is_read(path, monkeypatch):
    with RedisServer() as redis:
        index, real = Index.open(path, sets=redis.url), RedisStore._commit
        index.update_set("seen", "k1")
        index.update_set("seen", "k2", ttl=0.01)
        time.sleep(0.02)
        monkeypatch.setattr(RedisStore, "_commit", lambda *it: members(index, "seen") and real(*it))
        index.replace_set("seen", names(6_000)[5:])
        assert members(index, "seen") == set(KEYS[5:])


def test_sets_are_listed_by_prefix_and_limit(index):
    for name in ("u:1", "u:2", "u:隣", "u*", "v:1"):
        index.update_set(name, "k1")
    assert list(index.list_sets("u:")) == ["u:1", "u:2", "u:隣"]
    assert index.list_sets("u*") == {"u*": 1}
    assert [len(index.list_sets("u:", it)) for it in (0, 2, 9)] == [0, 2, 3]


def test_a_set_that_no_one_asks_for_is_cleared_out_by_other_changes(path, tmp_path):
    with RedisServer() as redis:
        other = shutil.copytree(path, tmp_path / "other" / "shop")
        both = [Index.open(path, sets=redis.url), Index.open(other, sets=tmp_path / "sets.sqlite")]
        for index in both:
            index.update_set("idle", KEYS, ttl=SHORT)
        time.sleep(SHORT)
        for index in both:
            index.update_set("other", "k1")
        assert not redis.client.keys("*idle")
        assert redis.client.hkeys(f"tonari:{{{identity(path)}}}:sets") == ["other"]
    with sqlite3.connect(tmp_path / "sets.sqlite") as db:
        counts = [db.execute(f"SELECT count(*) FROM {it}").fetchone() for it in ("members", "ages")]
    assert counts == [(1,), (1,)]


@pytest.mark.parametrize(
    "options", [{"ttl": 0}, {"ttl": "1h"}, {"ttl": 1e99}, {"keep_last": -1}, {"keep_last": 1.5}]
)
def test_a_bound_that_means_nothing_is_refused(path, options):
    with pytest.raises(InvalidQueryError, match=next(iter(options))):
        Index.open(path).update_set("seen", "k1", **options)
