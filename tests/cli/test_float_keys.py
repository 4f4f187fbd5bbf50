"""pandas writes the id 2 as `2.0` once its column has a gap. Such a key would exclude nothing."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.samples import clustered
from tonari import TonariError
from tonari_builder import build
from tonari_cli.main import app
from tonari_index import Index

KEYS = ["1", "2", "3", "3.0", "4"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    users = {"users": np.ones((1, 4)), "user_keys": ["7"]}
    build(clustered(len(KEYS), 4), "shop", keys=KEYS, live=True, **users)
    Index.open("shop").replace_set("seen", ["2"])
    (tmp_path / "later.csv").write_text("user,key,quantity\n7.0,4.0,1\n7.0,9,-1\n")

    def run(command, text):
        (tmp_path / "file.csv").write_text(text)
        return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout

    return run


@pytest.mark.parametrize(
    "command",
    [
        "query shop 1 --exclude-file file.csv",
        "query shop 1 --allow-file file.csv",
        "bulk shop out.csv --exclude-file file.csv",
        "sets add shop seen --file file.csv",
        "sets remove shop seen --file file.csv",
        "sets replace shop seen --file file.csv",
        "items delete shop --file file.csv",
    ],
)
def test_in_a_key_file(run, command):
    with pytest.raises(TonariError, match=r"file.csv, line 2: '2.0' is written as a float"):
        run(command, "4\n2.0\n")
    index = Index.open("shop")
    assert (index.list_keys(), index.get_set("seen")) == (KEYS, ["2"])


@pytest.mark.parametrize("row", ["7,2.0", "7.0,2"])
@pytest.mark.parametrize("option", ["", "--as-users"])
def test_histories_are_read_as_the_index_spells_them(run, option, row):
    text = f"user,key\n7,1\n7,3.0\n{row}\n"
    run(f"bulk shop out.csv --histories file.csv {option}", text)
    page = pd.read_csv("out.csv", dtype=str)
    assert sorted(zip(page["query"], page["key"], strict=True)) == [("7", "3"), ("7", "4")]
    command = f"evaluate shop --histories file.csv --held-out later.csv --json {option}"
    scores = json.loads(run(command, text))
    assert (scores["cold_starts"], scores["tonari"]["recall"]) == (0, 1)


def test_a_key_that_is_really_spelt_so_is_taken(run):
    run("items delete shop --file file.csv", "3.0\n9.0\n")
    assert Index.open("shop").list_keys() == ["1", "2", "3", "4"]
