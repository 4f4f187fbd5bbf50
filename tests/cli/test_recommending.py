"""`tonari query` with a metric, a user, weights, a boost and reasons."""

import json

import pytest
from typer.testing import CliRunner

from tests.index.search import shop
from tests.oracle import assert_same_page
from tonari import InvalidQueryError, Query
from tonari_builder import build
from tonari_cli.main import app
from tonari_cli.options.boosts import as_typed, every_boost


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommending")
    build(shop.FACTORS, folder / "dot", **shop.build_options(folder), **shop.DOT_OPTIONS)

    def run(line):
        command = ["query", str(folder / "dot"), *line.split(" ")]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return run


@pytest.mark.parametrize(
    ("line", "asked"),
    [
        ("--user u1", Query(user="u1")),
        (
            "k1 =1+1 --weight =1+1=0.9 --strategy best --metric cosine --explain",
            Query(["k1", ("=1+1", 0.9)], strategy="best", metric="cosine", explain=True),
        ),
        (
            "k1 --negative k2 --weight k2=0.5 --user u1 --user-weight 2",
            Query(["k1"], [("k2", 0.5)], user=("u1", 2)),
        ),
        (
            "k1 --boost price=log:0.05 --boost new=-0.1",
            Query(["k1"], boost={"price": {"log": 0.05}, "new": -0.1}),
        ),
        ('--boost {"price":{"log":1}}', Query(boost={"price": {"log": 1}})),
        (
            "k1 --boost added=recent:0.5:12h --now 1767500000 --pin =1+1=2 --pin old-2=1",
            Query(
                ["k1"],
                boost={"added": {"recent": 0.5, "half_life": "12h"}},
                now=1767500000.0,
                pin={"=1+1": 2, "old-2": 1},
            ),
        ),
        (
            'k1 --boost tags=value:red:0.3 --boost {"tags":{"values":{"gift":-0.2}}}',
            Query(["k1"], boost={"tags": {"values": {"red": 0.3, "gift": -0.2}}}),
        ),
    ],
)
def test_each_option_reaches_the_query(query, line, asked):
    oracle, results = shop.DOT_ORACLE, json.loads(query(f"{line} --json"))["results"]
    assert_same_page([(it["key"], it["score"]) for it in results], oracle.page(asked))
    first, shown = results[0], query(line).splitlines()[0]
    if asked.boost:
        similarity = oracle.similarities(asked)[oracle.row[first["key"]]]
        assert first["similarity"] == pytest.approx(similarity, abs=1e-5)
        assert f"similarity {first['similarity']:.6f}" in shown
    if asked.explain:
        assert first["because"] == oracle.because(asked, first["key"])
        assert f"because {first['because']}" in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("k1 --boost price", "Cannot read --boost 'price'. It takes NAME=WEIGHT"),
        ("k1 --boost price=1,2", "several weights, which only tonari evaluate takes"),
        ('k1 --boost {"new":1,"new":2}', "has 'new' twice"),
        ("k1 --boost price=nan", "must be a finite number"),
        ("k1 --boost added=recent:0.1", "half_life of 'added'"),
        ("k1 --boost added=recent:0.1:1d --now soon", "now must be a date"),
        ("k1 --pin k2", "Cannot read --pin 'k2'. It takes KEY=RANK"),
        ("k1 --pin k2=1 --pin k3=1", "at rank 1"),
        ("k1 --pin k2=1 --pin k2=2", "names 'k2' twice"),
        ("k1 --weight k2=1", "once for any of the query's keys"),
        ("k1 --weight k1=high", "does not end in a number"),
        ("k1 --user-weight 2", "needs --user"),
    ],
)
def test_a_mistake_gets_its_cause(query, line, message):
    with pytest.raises(InvalidQueryError, match=message):
        query(line)


def test_evaluate_compares_weights_and_half_lives_of_rules():
    boosts = every_boost(["added=recent:0.1,0.2:1d,7d", "kind=value:a=b:c:0,1", "kind=value:d:2"])
    assert len(boosts) == 8
    assert as_typed(boosts[3]) == "added=recent:0.1:7d kind=value:a=b:c:1 kind=value:d:2"
    assert all(every_boost(as_typed(it).split()) == [it] for it in boosts)
