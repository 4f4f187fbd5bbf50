"""What each release stored still opens, whole: its index, its key sets and its log of changes.

`store_example.py` made each folder, in a real install of that release. Never make one again.
"""

import json
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.oracle import assert_same_page
from tests.redis_server import RedisServer
from tests.releases.store_example import answers
from tonari_builder import compact
from tonari_index import Index

STORED = Path(__file__).parents[1] / "stored"
RELEASES = Path(__file__).with_name("commits.txt").read_text().split()


@pytest.fixture(params=RELEASES)
def folder(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "copy")


@pytest.fixture(params=["sqlite", "redis"])
def stored(request, folder):
    """Gives the index's path, and the place of its sets."""
    with ExitStack() as stack:
        url = None
        if request.param == "redis":
            url = (redis := stack.enter_context(RedisServer())).url
            for command in json.loads((folder / "redis" / "commands.json").read_text()):
                redis.client.execute_command(*(str(it).encode("latin-1") for it in command))
        yield folder / request.param / "shop", url


def assert_pinned(index, folder):
    pinned = json.loads((folder / "answers.json").read_text())
    found = answers(index)
    for case, expected in zip(found["pages"], pinned["pages"], strict=True):
        assert_same_page(case["page"], expected["page"])
        assert case["attributes"] == expected["attributes"]
    for name in ("keys", "vectors", "sizes", "members"):
        assert found[name] == pinned[name]
    assert found["oldest first"].items() >= pinned["oldest first"].items()


def test_it_gives_its_pinned_answers_before_and_after_this_release_writes(stored, folder, on_disk):
    path, sets = stored
    assert_pinned(index := Index.open(path, sets=sets), folder)
    assert index.info().on_disk == on_disk
    index.update_set("seen", add="k20", ttl=600)
    index.update_set("seen", remove="k20")
    assert_pinned(index, folder)
    if index.info().live:
        index.update_attributes("k4", {"price": 2})
        assert_pinned(Index.open(path, sets=sets), folder)
        compact(path, sets=sets)
    assert_pinned(Index.open(path, sets=sets), folder)


def test_its_keys_are_older_than_any_that_are_added_now(stored):
    index = Index.open(stored[0], sets=stored[1])
    assert index.update_set("seen", add=["k21", "k20"], keep_last=2) == 2
    assert index.get_set("seen") == ["k21", "k20"]


def test_a_file_of_format_1_has_format_2_once_it_is_written_to(tmp_path):
    path = shutil.copytree(STORED / RELEASES[0] / "sqlite" / "shop", tmp_path / "shop")

    def stored_format():
        with closing(sqlite3.connect(path / "sets.sqlite")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0]

    assert (reader := Index.open(path)).get_set("empty") == []
    assert stored_format() == 1
    Index.open(path).update_set("empty", add=["k2", "k1"])
    assert stored_format() == 2
    assert reader.get_set("empty") == ["k2", "k1"]
