"""The `tonari` command, run as a user would."""

import json
import re
import socket

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from harness.programs import Server, refusal, tonari
from tests.oracle import Oracle, assert_same_page, keys_of
from tests.samples import clustered, names
from tonari import Query
from tonari_cli.main import app

KEYS = ["くまモン", "\x1b[2Jwiped\nline", "007", *names(297)]
VECTORS = clustered(len(KEYS), 12)
ORACLE = Oracle(KEYS, VECTORS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    np.save(folder / "vectors.npy", VECTORS)
    (folder / "keys.json").write_text(json.dumps(KEYS))
    done = tonari("build", "vectors.npy", "shop", "--keys", "keys.json", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "300 x 12" in done.stdout
    assert "Reading" in done.stderr
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder / "shop") as running:
        yield running


@pytest.fixture(params=["directory", "server"])
def target(request, folder):
    return (
        folder / "shop"
        if request.param == "directory"
        else request.getfixturevalue("server").address
    )


def test_query(target, tmp_path):
    top = keys_of(ORACLE.page(Query(["k1", "007"], ["k2"], 4)))
    (tmp_path / "seen.txt").write_bytes("\ufeff{}\r\n\r\n{}\r\nsold\r\n".format(*top[2:]).encode())
    exclusions = ["--exclude", top[0], "--exclude", top[1], "--exclude-file", tmp_path / "seen.txt"]
    done = tonari(
        "query", target, "k1", "007", "--negative", "k2", *exclusions, "--topn", 3, "--json"
    )
    answer = json.loads(done.stdout)
    pairs = [(it["key"], it["score"]) for it in answer["results"]]
    assert_same_page(pairs, ORACLE.page(Query(["k1", "007"], ["k2"], 3, exclude=top)))
    assert (answer["exact"], answer["unknown_filtered"]) == (True, 1)


def test_keys_are_printed_as_text_in_any_locale(folder):
    done = tonari("query", folder / "shop", "k1", "--topn", 999, env={"PYTHONIOENCODING": "ascii"})
    assert len(done.stdout.splitlines()) == len(KEYS) - 1
    assert "\x1b" not in done.stdout
    assert r"\x1b[2Jwiped\nline" in done.stdout
    assert r"\u304f" in done.stdout


def test_info_and_validate(target):
    info = json.loads(tonari("info", target, "--json").stdout)
    assert (info["name"], info["count"], info["kind"]) == ("shop", 300, "flat")
    done = tonari("validate", target, "--queries", 20, "--json")
    workloads = {it["workload"]: it["recall"] for it in json.loads(done.stdout)["workloads"]}
    assert done.returncode == 0
    assert {"plain", "near-1000", "region", "history", "allow-1%"} < workloads.keys()
    assert set(workloads.values()) == {1}


def test_an_unknown_key_gets_one_message(target):
    assert "'kign' is not in the index" in refusal("query", target, "kign")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("build absent.model new", "absent.model"),
        ("build vectors.npy new", "--keys"),
        ("build vectors.npy new --keys keys.json --recall 95", "--recall must be from 0.5 to 1"),
        ("query absent k1", "absent does not exist"),
        ("query shop k1 --exclude-file absent.txt", "absent.txt"),
        ("serve . --listen 127.0.0.1:0", "holds no index"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(folder, arguments, cause):
    assert cause in refusal(*arguments.split(), cwd=folder)
    assert not (folder / "new").exists()


def test_help_shows_no_value_for_a_flag_and_one_for_an_option_that_repeats():
    commands = [([], typer.main.get_command(app))]
    for words, command in commands:
        commands += [([*words, name], it) for name, it in getattr(command, "commands", {}).items()]
        shown = CliRunner().invoke(app, [*words, "--help"], env={"COLUMNS": "200"}).output
        shown = re.sub(r"\x1b\[[\d;]*m", "", shown)
        assert re.search(r"--help +Show this", shown), words
        assert not re.search("<bool>|<list", shown), words
        if words == ["query"]:
            assert re.search(r"--exclude-file +(<path>|PATH) ", shown)
    assert ["sets", "add"] in [words for words, _ in commands]


def test_an_unreachable_server_is_named():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        assert address in refusal("query", address, "k1")


def test_a_failed_build_leaves_the_previous_index(folder):
    def contents():
        return {path: path.read_bytes() for path in (folder / "shop").rglob("*") if path.is_file()}

    before, spoiled = contents(), VECTORS.copy()
    spoiled[-1, 0] = np.nan
    np.save(folder / "spoiled.npy", spoiled)
    message = refusal("build", "spoiled.npy", "shop", "--keys", "keys.json", cwd=folder)
    assert "'k296' holds NaN" in message
    assert contents() == before


def test_the_demo_agrees_with_gensim():
    done = tonari("demo")
    rows = [line.split() for line in done.stdout.splitlines() if " 0." in line]
    assert (done.returncode, len(rows)) == (0, 10)
    for key, score, their_key, their_score in rows:
        assert (key, float(score)) == (their_key, pytest.approx(float(their_score), abs=2e-5))
    assert not {row[0] for row in rows[:3]} & {row[0] for row in rows[5:]}
