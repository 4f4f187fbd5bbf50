"""`tonari bulk`, against a plain NumPy ranking."""

import csv
import json
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace

import distributed
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from harness.programs import TONARI, tonari, wait_for
from tests.samples import clustered, names
from tonari import InvalidQueryError, SettingsError, TonariError, UnknownSetError
from tonari_builder import SourceError, build
from tonari_cli.main import app
from tonari_index import Index
from tonari_jobs.bulk import run as bulk_run

ODD = ["007", "=1+1", "+1", "-1", "@a", " =1", "\t1", "'a", 'a,"b"\nc', "くまモン", "NA"]
KEYS = [*names(40), *ODD]
VECTORS = clustered(len(KEYS), 8)
UNIT = VECTORS.astype(np.float64) / np.linalg.norm(VECTORS, axis=1, keepdims=True)
HISTORIES = {"0017": ["k1", "007", "k3"], "17": ["NA"], "Zoë": ["k4", "くまモン"]}
EVENTS = [("0017", "k1"), ("Zoë", "k4"), ("17", "NA"), ("0017", "007"), ("Zoë", "くまモン")]
EVENTS += [("0017", "k3"), ("0017", "k1")]
CLEAN = "user,key\n" + "".join(f"{user},{key}\n" for user, key in EVENTS)


def expected(histories, topn=10, among=KEYS, best=False):
    rows = []
    for name, keys in histories.items():
        inputs = UNIT[[KEYS.index(key) for key in keys]]
        inputs = inputs if best else [inputs.sum(axis=0) / np.linalg.norm(inputs.sum(axis=0))]
        scores = dict(zip(KEYS, (inputs @ UNIT.T).max(axis=0), strict=True))
        ranked = sorted(set(among) - set(keys), key=scores.get, reverse=True)[:topn]
        rows += [
            (name, rank, key, pytest.approx(scores[key], abs=1e-5))
            for rank, key in enumerate(ranked, 1)
        ]
    return rows


def read(path, *more):
    if path.suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        for row in rows:
            row |= {name: row[name].removeprefix("'") for name in ("query", "key")}
            row |= {"rank": int(row["rank"]), "score": float(row["score"])}
    elif path.suffix == ".jsonl":
        rows = [json.loads(line) for line in path.read_text().splitlines()]
    else:
        rows = pd.read_parquet(path).to_dict("records")
    assert all(list(row) == ["query", "rank", "key", "score", *more] for row in rows)
    return [tuple(row.values()) for row in rows]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bulk")
    items = pd.DataFrame({"key": KEYS, "price": range(len(KEYS))})
    items.assign(brand=items.price % 3).to_parquet(folder / "items.parquet")
    build(VECTORS, folder / "shop", keys=KEYS, items=folder / "items.parquet", aliases={"x": "k1"})
    Index.open(folder / "shop").replace_set("sold", ["k2", "k5"])
    return folder / "shop"


@pytest.fixture
def bulk(shop, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, histories=None, name="h.csv", index=shop, columns=()):
        if isinstance(histories, pd.DataFrame):
            histories.to_parquet(name := "h.parquet")
        elif histories is not None:
            data = histories if isinstance(histories, bytes) else histories.encode()
            (tmp_path / name).write_bytes(data)
        more = [] if histories is None else ["--histories", name]
        command = ["bulk", str(index), *map(str, arguments), *more]
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return SimpleNamespace(
            rows=read(tmp_path / arguments[0], *columns), out=done.stdout, err=done.stderr
        )

    return run


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.jsonl"])
def test_every_key_in_each_format(bulk, tmp_path, name):
    done = bulk(name)
    assert done.rows == expected({key: [key] for key in KEYS})
    assert done.out.endswith("Keys: 51. Rows: 510.\n")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert bulk(name, "--topn", 0).rows == []


def test_no_csv_cell_is_a_formula(bulk, tmp_path):
    bulk("out.csv", "--topn", 100)
    table = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    safe = ["007", "'=1+1", "'+1", "'-1", "'@a", "' =1", "'\t1", "''a", *ODD[-3:]]
    assert set(table["query"]) == set(table["key"]) == {*names(40), *safe}


def test_query_options_apply(bulk, tmp_path):
    (tmp_path / "seen.txt").write_text("k7\n")
    options = ["--where", '{"price": {"lt": 20}}', "--exclude-set", "sold", "--exclude", "k6"]
    options += ["--exclude-file", "seen.txt", "--strategy", "best", "--topn", 100]
    among = set(KEYS[:20]) - {"k2", "k5", "k6", "k7"}
    assert bulk("o.csv", *options, histories=CLEAN).rows == expected(HISTORIES, 100, among, True)
    rows = bulk("o.csv", "--group-by", "brand", "--group-size", 2, histories=CLEAN).rows
    brands = sorted((user, KEYS.index(key) % 3) for user, _, key, _ in rows)
    assert brands == [(user, brand) for user in HISTORIES for brand in (0, 0, 1, 1, 2, 2)]


@pytest.mark.parametrize(
    "text",
    [
        "u1 k1 k2 k3\nu2 k4 k5\nu3 k6 k7\n",
        "u1 k1 k2 k3\nu2 k4 k5 k6\nu3 k7\n",
        "u1,k1,k2,k3\nu2,k4,,\n",
        "u1\tk1\n" * 200 + "u2\tk2\tk3\n",
    ],
    ids=["one long", "one short", "padded", "late"],
)
def test_histories_with_a_list_on_each_line_are_refused(bulk, tmp_path, text):
    with pytest.raises(SourceError, match=r"unequal length.*one row for each"):
        bulk("o.csv", "--history-columns", "user,key", histories=text)
    assert not (tmp_path / "o.csv").exists()


def test_histories_may_have_further_columns(bulk):
    text = "".join(f"{user} {key} 5 \n" for user, key in EVENTS)
    done = bulk("o.csv", "--history-columns", "user,key", histories=text)
    assert done.rows == expected(HISTORIES)
    assert "only the first 2" in done.err
    text = CLEAN.partition("\n")[2] + "17,NA,a remark\n"
    done = bulk(
        "o.csv", "--history-columns", "user,key,remark", histories=text.replace("\n", ",\n")
    )
    assert done.rows == expected(HISTORIES)


def lines(rows):
    return "".join(json.dumps({"user": user, "key": key}) + "\n" for user, key in rows)


SPREADSHEET = "\ufeffOrders;;\r\n;;\r\nPaid;Key;User\r\n" + "".join(
    f"1.250;{key} ;{user}\r\n;;\r\n" for user, key in EVENTS
)
RENAMED = ["--user-column", "Customer ID", "--key-column", "sku"]


@pytest.mark.parametrize(
    ("histories", "name", "options"),
    [
        (CLEAN, "h.csv", []),
        (SPREADSHEET, "h.csv", []),
        (CLEAN.replace(",", "\t").encode("utf-16"), "h.txt", ["--encoding", "utf-16"]),
        (CLEAN.replace("user,key", "Customer ID,sku"), "h.csv", RENAMED),
        (lines(EVENTS).replace('"17"', "17") + "\n", "h.jsonl", []),
        (lines(HISTORIES.items()), "h.jsonl", []),
        (pd.DataFrame(EVENTS, columns=["user", "key"]), "", []),
        (pd.DataFrame(HISTORIES.items(), columns=["user", "key"]), "", []),
    ],
    ids=["csv", "spreadsheet", "utf-16", "renamed", "jsonl", "jsonl-lists", "parquet", "lists"],
)
def test_every_form_of_histories_gives_the_same_rows(bulk, histories, name, options):
    done = bulk("out.parquet", *options, histories=histories, name=name)
    assert done.rows == expected(HISTORIES)
    assert "Skipped" not in done.err


def test_rows_that_are_nobodys_event_are_reported_and_the_rest_answered(bulk):
    done = bulk("o.csv", histories=CLEAN + ",k1\n17,\nnew\x1b,soon\n17,later\nold,x\n")
    assert done.rows == expected(HISTORIES | {"old": ["k1"]})
    assert [line for line in done.err.splitlines() if not line.endswith("...")] == [
        "h.csv, line 9: 'user' is empty.",
        "h.csv, line 10: 'key' is empty.",
        r"Skipped 'new\x1b': the index has none of its keys ('soon').",
        "Skipped: 3.",
        "Keys in histories that the index lacks: 1, such as 'later'.",
    ]


def test_only_the_first_skips_are_listed(bulk):
    empty = lines([("17", []), (None, "k1")]) + '{"user": "17"}\n'
    done = bulk("o.csv", histories=empty * 10 + lines(EVENTS), name="h.jsonl")
    assert done.rows == expected(HISTORIES)
    assert done.err.endswith("Skipped: 30. The first 20 are above.\n")


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("h.csv", "17,k1,k2", "line 9: 3 cells"),
        ("h.csv", "17;k1", "line 9: .* ends before the column 'key'"),
        ("h.jsonl", '{"user": "17", "key": 85123.5}', "line 8: key holds the float 85123.5"),
        ("h.jsonl", '{"user": "17", "key": "k', "line 8: not valid JSON"),
        ("h.jsonl", '{"user": "17", "item": "k1"}', "line 8: .* has 'item' instead"),
    ],
)
def test_a_row_that_cannot_be_read_is_refused(bulk, tmp_path, name, row, message):
    """If it were skipped, its key could be recommended."""
    with pytest.raises(SourceError, match=message):
        bulk("o.csv", histories=(CLEAN if name == "h.csv" else lines(EVENTS)) + row, name=name)
    assert not (tmp_path / "o.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "histories", "error", "message"),
    [
        (["o.xlsx"], None, SettingsError, r"must end in \.parquet"),
        (["absent/o.csv"], None, TonariError, "Cannot write absent/o.csv: No such file"),
        (["o.csv", "--exclude-set", "sodl"], None, UnknownSetError, "There is no key set 'sodl'"),
        (["o.csv", "--group-by", "maker"], None, InvalidQueryError, "no attribute 'maker'"),
        (["o.csv", "--user-column", "id"], None, SettingsError, "need --histories"),
        (["h.csv"], CLEAN, SettingsError, "would replace the histories"),
        (["o.csv"], "id,key\n1,k1\n", SourceError, "no column 'user'.*--user-column"),
        (["o.csv"], "user,key\n", TonariError, "there are no histories"),
        (["o.csv"], "user,key\n1,85123.0\n", TonariError, "every row was skipped"),
        (["o.csv"], CLEAN + '1,"k1\n2,k2\n', SourceError, "line 9: not valid CSV"),
        (["o.csv"], CLEAN.encode("cp932", "replace"), SourceError, "--encoding"),
        (["o.csv"], pd.DataFrame({"user": [1.5, None], "key": "k1"}), SourceError, "text or ints"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_refusal_leaves_the_last_output(bulk, tmp_path, arguments, histories, error, message):
    (tmp_path / "o.csv").write_text("yesterday's")
    with pytest.raises(error, match=message):
        bulk(*arguments, histories=histories)
    assert (tmp_path / "o.csv").read_text() == "yesterday's"
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("shards", [1, 2])
def test_as_users_writes_a_page_for_each_user_less_their_history(bulk, tmp_path, shards):
    users = dict(
        zip(["Zoë", "new", "17", "unseen"], [*clustered(3, 8, 1), np.zeros(8)], strict=True)
    )
    options = {"users": np.array([*users.values()]), "user_keys": list(users), "shards": shards}
    build(VECTORS, tmp_path / "dot", keys=KEYS, metric="dot", **options)
    done = bulk("o.csv", "--as-users", "--topn", 100, index="dot", histories=CLEAN)
    pages = []
    for user in list(users)[:3]:
        scores = dict(zip(KEYS, VECTORS @ users[user], strict=True))
        ranked = sorted(set(KEYS) - set(HISTORIES.get(user, ())), key=scores.get, reverse=True)
        pages += [
            (user, at, it, pytest.approx(scores[it], abs=1e-4)) for at, it in enumerate(ranked, 1)
        ]
    assert done.rows == pages
    assert "Skipped 'unseen': the index has no vector for this user." in done.err
    assert "the index lacks, with no page: 1, such as '0017'." in done.err
    assert len(bulk("o.csv", "--as-users", "--topn", 100, index="dot").rows) == 3 * len(KEYS)
    with pytest.raises(TonariError, match=r"none of the histories' users, such as '18'"):
        bulk("o.csv", "--as-users", index="dot", histories="user,key\n18,k1\n")


def test_a_pin_is_on_each_page_but_its_own(bulk):
    rows = bulk("out.csv", "--pin", "k2=1", "--topn", 1, histories="user,key\na,k1\nb,k2\n").rows
    assert [row[2] == "k2" for row in rows] == [True, False]


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl"])
def test_a_boost_and_reasons_add_their_columns(bulk, name):
    options = "--boost", "price=1e7", "--explain", "--topn", 1
    histories = "user,key\na,k1\na,k2\nnew,soon\n"
    known, cold = bulk(name, *options, histories=histories, columns=["similarity", "because"]).rows
    cosine = UNIT[-1] @ (UNIT[1] + UNIT[2]) / np.linalg.norm(UNIT[1] + UNIT[2])
    because = KEYS[1 + np.argmax(UNIT[1:3] @ UNIT[-1])]
    assert known == pytest.approx(("a", 1, "NA", 5e8 + cosine, cosine, because), abs=1e-5)
    assert (cold[:5], pd.isna(cold[5])) == (("new", 1, "NA", 5e8, 0), True)


@pytest.mark.parametrize(
    ("histories", "name"),
    [
        ("user,key,w\na,k1,0.5\na,k2,1\n\na,k3,0\na,k1,0.25\n", "h.csv"),
        ("W;user;key\r\n0,5;a;k1\r\n1;a;k2\r\n0;a;k3\r\n", "h.csv"),
        ('{"user": "a", "key": ["k1", "k2", "k3"], "w": [0.5, 1, 0]}', "h.jsonl"),
        (pd.DataFrame({"user": "a", "key": ["k1", "k2", "k3"], "w": [0.5, 1, 0]}), ""),
        ("user_id,sku,w,Qty\na,k1,0.5,2\na,k2,1,1\na,k3,1,-1\na,k2,-3,1\n", "h.csv"),
    ],
    ids=["csv", "decimal-comma", "jsonl", "parquet", "a-return"],
)
def test_weights_in_histories(bulk, histories, name):
    options = "--weight-column", "w", "--strategy", "best", "--topn", 100
    first = UNIT @ UNIT[1]
    scores = np.maximum(np.where(first < 0, first * 2, first / 2), UNIT @ UNIT[2])
    rows = bulk("o.csv", *options, histories=histories, name=name).rows
    assert [it[2] for it in rows] == [KEYS[it] for it in np.argsort(-scores) if it not in (1, 2, 3)]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "line 3: 'w' has no number"), ("many", "holds 'many'"), ("inf", "holds 'inf'")],
)
def test_an_unusable_weight_fails_the_job(bulk, cell, message):
    with pytest.raises(SourceError, match=message):
        bulk("o.csv", "--weight-column", "w", histories=f"user,key,w\na,k1,1\na,k2,{cell}\n")


def test_a_sharded_index_gives_the_same_rows(bulk, tmp_path):
    build(VECTORS, tmp_path / "shards", keys=KEYS, shards=2)
    assert bulk("o.csv", index="shards").rows == expected({key: [key] for key in KEYS})
    assert bulk("o.csv", index="shards", histories=CLEAN).rows == expected(HISTORIES)


@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.jsonl"])
def test_a_full_disk_is_a_message(bulk, tmp_path, monkeypatch, name):
    # Under the limit, an import would leave truncated bytecode behind.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
    try:
        with pytest.raises(TonariError, match=f"Cannot write {name}: File too large"):
            bulk(name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


class Lazy:
    """An executor that runs a task only when its result is wanted, and counts those in flight."""

    def __init__(self, before=lambda: None):
        self.waiting, self.most, self._before = 0, 0, before

    def submit(self, work, *arguments):
        def result():
            self.waiting -= 1
            self._before()
            return work(*arguments)

        self.waiting += 1
        self.most = max(self.most, self.waiting)
        future = Future()
        future.result = result
        return future


def test_few_tasks_are_in_flight(bulk, monkeypatch):
    pool = Lazy()
    monkeypatch.setattr(bulk_run, "QUERIES_PER_TASK", 2)
    monkeypatch.setattr(bulk_run, "core_count", lambda: 1)
    monkeypatch.setattr(bulk_run, "executor", lambda _: nullcontext(pool))
    assert bulk("o.parquet").rows == expected({key: [key] for key in KEYS})
    assert bulk("o.parquet", histories=CLEAN).rows == expected(HISTORIES)
    assert pool.most == bulk_run.TASKS_PER_CORE


def test_a_set_that_vanishes_fails_the_job(bulk, shop, tmp_path, monkeypatch):
    copy = shutil.copytree(shop, tmp_path / "copy", ignore=shutil.ignore_patterns("STORE"))
    index = Index.open(copy, sets=tmp_path / "sets.db")
    index.replace_set("brief", "k1")
    pool = Lazy(lambda: pool.waiting == 0 and index.delete_set("brief"))
    monkeypatch.setattr(bulk_run, "QUERIES_PER_TASK", 30)
    monkeypatch.setattr(bulk_run, "executor", lambda _: nullcontext(pool))
    with pytest.raises(UnknownSetError):
        bulk("o.csv", "--sets", "sets.db", "--exclude-set", "brief", index=copy)
    assert not list(tmp_path.glob("*o.csv*"))


def test_an_index_that_is_written_over_fails_the_job(shop, tmp_path, monkeypatch):
    def spoil():
        with next(copy.glob("versions/*/vectors.npy")).open("r+b") as file:
            file.seek(-64, 2)
            file.write(bytes(64))

    copy = shutil.copytree(shop, tmp_path / "copy")
    monkeypatch.setattr(bulk_run, "QUERIES_PER_TASK", 30)
    monkeypatch.setattr(bulk_run, "executor", lambda _: nullcontext(Lazy(spoil)))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    done = CliRunner().invoke(app, ["bulk", str(copy), str(tmp_path / "o.csv")])
    assert "vectors.npy was written over" in str(done.exception)
    assert not list(tmp_path.glob("*o.csv*"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """More keys than one task takes, the last with a vector of zeros."""
    vectors, path = clustered(5_000, 8), tmp_path_factory.mktemp("large") / "large"
    vectors[-1] = 0
    build(vectors, path, keys=names(len(vectors)), recall=1)
    return path, vectors[:-1] / np.linalg.norm(vectors[:-1], axis=1, keepdims=True)


def check_nearest(done, output, unit):
    assert done.returncode == 0, done.stderr
    assert "Skipped 'k4999'" in done.stderr
    table = pd.read_parquet(output)
    assert list(table["query"]) == names(len(unit))
    found = table["key"].str.removeprefix("k").astype(int).to_numpy()
    scores = unit @ unit.T
    np.fill_diagonal(scores, -1)
    np.testing.assert_allclose(scores[np.arange(len(unit)), found], scores.max(axis=1), atol=1e-5)
    np.testing.assert_allclose(table["score"], scores.max(axis=1), atol=1e-5)


def test_worker_processes_write_in_order(large, tmp_path):
    output = tmp_path / "o.parquet"
    check_nearest(tonari("bulk", large[0], output, "--topn", 1), output, large[1])


def test_a_dask_cluster_writes_the_same(large, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        options = "--topn", 1, "--scheduler", cluster.scheduler_address
        done = tonari("bulk", "large", tmp_path / "o.parquet", *options, cwd=large[0].parent)
        assert cluster.scheduler.n_tasks == 3
    check_nearest(done, tmp_path / "o.parquet", large[1])


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_job_leaves_nothing_under_the_final_name(large, tmp_path, stop):
    command = [*TONARI, "bulk", large[0], tmp_path / "o.jsonl", "--topn", "2000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
        finally:
            process.send_signal(stop)
        # The pipe ends only when the workers, which share it, are gone too.
        process.communicate(timeout=60)
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"] * (stop == signal.SIGKILL)
