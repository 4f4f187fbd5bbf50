"""`tonari evaluate`, against NumPy's pages and scikit-learn's NDCG."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score
from typer.testing import CliRunner

from harness.programs import Server
from tests.samples import clustered, names
from tonari import InvalidQueryError, SettingsError, TonariError
from tonari_builder import build
from tonari_cli.main import app

RNG, KEYS = np.random.default_rng(0), np.array(names(120))
ITEMS, USERS = clustered(120, 8).astype(float) / 8, clustered(50, 8, 1).astype(float) / 8
SOLD = RNG.permutation(120)
TASTES = USERS @ ITEMS.T + 0.2 * np.log1p(SOLD) + RNG.gumbel(size=(50, 120)) / 4
EVENTS = np.argsort(-TASTES)[:, :30]
HAD = [RNG.choice(it, RNG.integers(1, 12), replace=False) for it in EVENTS]
LATER = [np.setdiff1d(it, had)[: RNG.integers(1, 16)] for it, had in zip(EVENTS, HAD, strict=True)]


def table(rows):
    events = [(f"u{user}", key) for user, some in enumerate(rows) for key in KEYS[some]]
    return pd.DataFrame(events, columns=["user", "key"])


def measures(scores, topn=10, passing=True):
    scores, relevant = np.where(passing, scores, -1e9) + np.zeros((50, 1)), np.zeros((50, 120))
    for user in range(50):
        scores[user, HAD[user]], relevant[user, LATER[user]] = -1e9, 1
    pages = np.argsort(-scores)[:, :topn]
    hits = np.take_along_axis(relevant, pages, 1).sum(axis=1)
    return pytest.approx(
        {
            "hit_rate": np.mean(hits > 0),
            "recall": np.mean(hits / relevant.sum(axis=1)),
            "ndcg": ndcg_score(relevant, scores, k=topn),
            "coverage": len(np.unique(pages)) / 120,
        }
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    pd.DataFrame({"key": KEYS, "sold": SOLD}).to_parquet(items := folder / "items.parquet")
    users = {"users": USERS, "user_keys": [f"u{it}" for it in range(50)], "metric": "dot"}
    aliases = {f"old-{key}": key for key in KEYS}
    build(ITEMS, folder / "shop", keys=KEYS, items=items, aliases=aliases, **users)
    build(ITEMS, folder / "no-users", keys=KEYS)
    return folder / "shop"


@pytest.fixture
def evaluate(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, had=None, later=None, target=shop, as_json=True):
        (table(HAD) if had is None else had).to_csv("had.csv", index=False)
        (table(LATER) if later is None else later).to_parquet("later.parquet")
        tables = ["--histories", "had.csv", "--held-out", "later.parquet", *["--json"] * as_json]
        command = ["evaluate", str(target), *tables, *map(str, options)]
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        fields = json.loads(done.stdout) if as_json else {}
        return SimpleNamespace(**fields, out=done.stdout, err=done.stderr)

    return run


def popularity():
    by_name = np.argsort(np.argsort(KEYS))
    return np.bincount(np.concatenate(HAD), minlength=120) - by_name / 1_000


def test_users_are_scored_through_a_server(evaluate, shop):
    with Server(shop) as server:
        done = evaluate("--as-users", target=server.address)
    assert done.tonari == done.exact == measures(USERS @ ITEMS.T)
    assert done.popularity == measures(popularity())
    assert (done.users, done.cold_starts, done.notes) == (50, 0, [])


def test_histories_are_asked_with_and_filters_bind_popularity_too(evaluate):
    done = evaluate("--topn", 5, "--where", '{"sold": {"gte": 40}}', "--exclude", "k3")
    means, passing = np.array([ITEMS[it].mean(axis=0) for it in HAD]), (SOLD >= 40) & (KEYS != "k3")
    assert done.tonari == measures(means @ ITEMS.T, 5, passing)
    assert done.popularity == measures(popularity(), 5, passing)


def test_weights_count_and_0_only_excludes(evaluate):
    had = table(HAD)
    had["recent"] = (had.groupby("user").cumcount() + 1).map({1: 2, 2: 0.5}).fillna(0)
    totals = np.array([[2, 0.5][: len(it)] @ ITEMS[it[:2]] for it in HAD])
    assert evaluate("--weight-column", "recent", had=had).tonari == measures(totals @ ITEMS.T)


@pytest.mark.parametrize(
    "boosts",
    [
        ["sold=log:-1,0.2,5"],
        ['{"sold": {"log": [-1, 0.2, 5]}}'],
        ["sold=log:-1", "sold=log:0.2, 5"],
    ],
)
def test_several_weights_are_compared(evaluate, boosts):
    options = ["--as-users", *(part for it in boosts for part in ("--boost", it))]
    done = evaluate(*options)
    assert done.compared == [
        {"boost": {"sold": {"log": it}}, "tonari": measures(USERS @ ITEMS.T + it * np.log1p(SOLD))}
        for it in (-1, 0.2, 5)
    ]
    assert (done.boost, done.tonari, done.exact) == (*done.compared[1].values(), done.tonari)
    assert "The best boost by NDCG: sold=log:0.2\n" in evaluate(*options, as_json=False).out


@pytest.mark.parametrize("options", [[], ["--as-users"]])
def test_a_user_in_the_held_out_file_alone_is_a_cold_start(evaluate, options):
    later = pd.DataFrame({"user": ["new"], "key": [KEYS[SOLD == 117][0]]})
    boosted = evaluate("--boost", "sold=1", *options, later=later)
    assert (boosted.users, boosted.cold_starts, boosted.tonari["ndcg"]) == (1, 1, 0.5)
    assert "1, such as 'new'. They are scored as cold starts: the boost alone" in boosted.err
    plain = evaluate(*options, later=later)
    assert (plain.users, plain.cold_starts, plain.tonari["ndcg"]) == (1, 1, 0)
    assert "with no boost, they get no page" in plain.err
    floored = evaluate("--boost", "sold=1", "--min-score", 0, *options, later=later)
    assert (floored.tonari["ndcg"], "with --min-score, they get no" in floored.err) == (0, True)


def test_aliases_repeats_and_unknown_keys(evaluate):
    had, later = table(HAD), table(LATER)
    renamed = pd.concat([later, later, had[:3]]).assign(key=lambda it: "old-" + it.key)
    done = evaluate("--as-users", had=had.assign(key="old-" + had.key), later=renamed)
    assert (done.tonari, done.popularity) == (measures(USERS @ ITEMS.T), measures(popularity()))
    assert done.notes == ["Held-out keys left out, as their user's history has them too: 3."]
    best = KEYS[np.argmax(np.where(np.isin(range(120), HAD[0]), -np.inf, ITEMS @ USERS[0]))]
    done = evaluate("--as-users", later=pd.DataFrame({"user": "u0", "key": [best, "soon"]}))
    assert (done.tonari["recall"], done.notes[0][-2:]) == (0.5, "1.")


@pytest.mark.parametrize(
    ("options", "tables", "error", "message"),
    [
        (["--boost", "sols=1"], {}, InvalidQueryError, "no attribute 'sols'"),
        (["--boost", "sold=1,inf"], {}, InvalidQueryError, "must be a finite number"),
        (["--boost", "sold=0,05"], {}, InvalidQueryError, "A decimal mark is a point"),
        (["--boost", "sold=" + "1," * 100 + "1"], {}, InvalidQueryError, "the limit is 100"),
        (["--topn", 0], {}, InvalidQueryError, "Raise --topn"),
        (["--as-users", "--weight-column", "w"], {}, SettingsError, "takes no weights"),
        ([], {"later": table(HAD)}, TonariError, "only repeats the histories"),
        ([], {"later": table(LATER).assign(key="1.0")}, TonariError, "none of the keys.*'1.0'"),
    ],
)
def test_what_cannot_be_scored_gets_a_message(evaluate, options, tables, error, message):
    with pytest.raises(error, match=message):
        evaluate(*options, **tables)


def test_as_users_needs_users(evaluate, shop):
    with pytest.raises(InvalidQueryError, match="no users"):
        evaluate("--as-users", target=shop.with_name("no-users"))
