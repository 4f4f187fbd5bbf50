"""Check the peer benchmark's scoring against known answers, and run all of it on small data."""

import itertools
import json
import os
import socketserver
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from benchmarks import catalogue, shop
from benchmarks.costs import cost_of
from benchmarks.peers import corpus as corpora
from benchmarks.peers import load, processes, shop_page, sweep, systems, workloads
from benchmarks.peers.corpus import Corpus, Extras, PeerQuery
from benchmarks.peers.results import Ratio, Results
from benchmarks.peers.summary import summary
from benchmarks.peers.system import Given, Setting, Shape
from benchmarks.peers.systems.faiss_indexes import FaissIvf
from benchmarks.peers.tap import tapping
from benchmarks.peers.timing import Point
from harness.replay import Callers, RawCaller, Script
from tonari_index.recall.workloads import Case


def names(rows: range) -> list[str]:
    return [f"k{row}" for row in rows]


def on_an_arc(**fields: range) -> workloads.Workload:
    """Make one query for k0, among keys that lie further from it the higher their number."""
    angles = np.arange(40) * 0.05
    vectors = np.stack([np.cos(angles), np.sin(angles)], 1) * np.arange(1, 41)[:, None]
    corpus = Corpus("arc", vectors.astype(np.float32), names(range(40)))
    rows = {name: np.array(value, np.int32) for name, value in fields.items()}
    case = Case(np.array([0], np.int32), **rows)
    [page] = workloads.true_pages(corpus, [case])
    return workloads.workload_of("arc", corpus, [case.answered(page.scores.tolist())])


@pytest.mark.parametrize(
    ("answer", "recall"),
    [
        pytest.param(names(range(4, 14)), 1.0, id="the true page"),
        pytest.param(names(range(7, 17)), 0.7, id="three too far"),
        pytest.param(names(range(2, 12)), 0.8, id="two excluded"),
        pytest.param(["k0", *names(range(4, 13))], 0.9, id="the input"),
        pytest.param(["k4"] * 10, 0.1, id="repeats"),
        pytest.param(["k4", "unknown"], 0.1, id="a short page"),
        pytest.param(names(range(20, 30)) + names(range(4, 14)), 0.0, id="beyond the page"),
    ],
)
def test_only_true_eligible_distinct_keys_are_hits(answer: list[str], recall: float) -> None:
    assert on_an_arc(exclude=range(1, 4)).recall(0, answer) == pytest.approx(recall)


def test_an_allow_list_sets_the_page() -> None:
    workload = on_an_arc(allow=range(0, 25, 5))
    assert workload.recall(0, ["k5", "k10", "k15", "k20"]) == 1.0
    assert workload.recall(0, ["k0", "k1", "k2", "k5"]) == 0.25


@pytest.mark.parametrize(
    ("changed", "recall"),
    [
        pytest.param({}, 1.0, id="the true page"),
        pytest.param({"k39": "k1"}, 0.9, id="one that was seen"),
        pytest.param({"k39": "k2"}, 0.9, id="one over the limit"),
        pytest.param({"k39": "k3"}, 0.9, id="one in the set"),
        pytest.param({"k39": "k7"}, 0.9, id="a fourth of one group"),
        pytest.param({"k39": "k14"}, 0.9, id="the boost ignored"),
        pytest.param({"k39": "k4", "k5": "unknown"}, 0.8, id="a repeat and an unknown key"),
    ],
)
def test_the_shops_page_is_judged_by_each_of_its_rules(changed, recall, monkeypatch) -> None:
    monkeypatch.setattr(shop, "set_rows", lambda count: [3])
    columns = {
        shop.FILTERED_BY: [shop.LIMIT * (row == 2) for row in range(40)],
        shop.BOOSTED_BY: [1e18 * (row == 39) for row in range(40)],
        shop.GROUPED_BY: [str(max(row, 7)) for row in range(40)],
    }
    vectors = np.stack([np.cos(np.arange(40) / 50), np.sin(np.arange(40) / 50)], 1)
    corpus = Corpus("arc", vectors.astype("f4"), names(range(40)), Extras(shop_columns=columns))
    workload = shop_page.answered(corpus, [PeerQuery(["k0"], [], ["k1"], None, shop=True)])
    answer = [changed.get(key, key) for key in ["k39", *names(range(4, 7)), *names(range(8, 14))]]
    assert workload.recall(0, answer) == pytest.approx(recall)


def test_a_ratio_takes_the_fastest_setting_that_reaches_the_recall() -> None:
    measured = [
        ("Tonari", 0.96, 1.0),
        ("tuned", 0.90, 0.5),
        ("tuned", 0.95, 3.0),
        ("tuned", 0.99, 8.0),
        ("short", 0.80, 0.1),
        ("short", 0.92, 0.2),
    ]
    points = [Point(name, "plain", "", True, recall, 500, s, [s]) for name, recall, s in measured]
    results = Results("made up", 1, 1, 500, "", points=points)
    assert list(results.ratios()) == [Ratio("plain", "Tonari", "tuned", 3.0)]
    assert results.best("plain")["short"].recall == 0.92


def test_the_summary_takes_the_closest_peer_and_names_the_worst() -> None:
    def run(name, *ratios):
        return {"data": name, "ratios": [Ratio(*it)._asdict() for it in ratios]}

    first = run("a", ("plain", "Tonari", "slow", 9.0), ("plain", "Tonari", "quick", 3.0))
    second = run("b", ("user", "Tonari", "quick", 0.8), ("user", "Tonari with table", "slow", 0.1))
    assert summary([first, second]).splitlines()[2:] == [
        "| plain | 3.0x quick |  |",
        "| user |  | 0.80x quick |",
        "",
        "The worst is user on b: 0.80x quick.",
    ]


@pytest.fixture
def shouter():
    """Yield the port of a server that slowly gives each line back in capitals."""

    class Shout(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                time.sleep(0.02)
                self.wfile.write(line.upper())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Shout) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_address[1]
        server.shutdown()


def script_for(port, *conversations):
    return Script(lambda: RawCaller(f"127.0.0.1:{port}"), conversations)


def test_a_stall_counts_against_the_requests_that_queue_behind_it(shouter) -> None:
    # Twice as many are due at once as can be sent. A sleep is never short, so this cannot flake.
    with Callers(script_for(shouter, [(b"a\n", b"A\n")]), 2) as callers:
        waits = callers.open_loop([0.0] * 4)
    assert len(waits) == 4
    assert max(waits) >= 0.04


def test_what_is_recorded_is_replayed_and_any_other_reply_fails(shouter) -> None:
    conversation = [(b"a\n", b"A\n"), (b"b\n", b"B\n")]
    with tapping(shouter) as tap, Callers(script_for(tap.port, conversation), 1):
        assert tap.take() == conversation
    with pytest.raises(AssertionError, match="another reply"):
        Callers(script_for(shouter, [(b"a\n", b"A\n"), (b"b\n", b"C\n")]), 1)


def clustered() -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((40, 16))
    return (centres[rng.integers(40, size=2000)] + rng.standard_normal((2000, 16))).astype("f4")


def test_a_peer_is_tuned_near_the_target_and_the_sweep_is_cached(tmp_path, monkeypatch):
    # Every query takes a microsecond, so that the machine's noise cannot choose the finalists.
    ticks = itertools.count()
    monkeypatch.setattr(time, "thread_time", lambda: next(ticks) / 2**20)
    corpus = Corpus("clusters", clustered(), names(range(2000)))
    [workload] = workloads.draw_workloads(corpus, ["near-100"], 60, tmp_path)
    peer = FaissIvf(corpus, tmp_path)
    peer.built(threads=1)
    with peer.opened():
        choice = sweep.choose(peer, workload)
    assert any(0.947 <= trial.recall < 0.98 for trial in choice.finalists)
    # This one has loaded no index, so any search would fail.
    assert sweep.choose(FaissIvf(corpus, tmp_path), workload) == choice


@pytest.mark.parametrize("held_out", [False, True])
def test_a_long_page_is_judged_whole_and_past_its_exclusions(held_out, tmp_path):
    extras = Extras(query_vectors=clustered()[:10] + 0.5 if held_out else None)
    corpus = Corpus("clusters", clustered(), names(range(2000)), extras)
    [workload] = workloads.draw_workloads(corpus, ["page-1000-near-100"], 10, tmp_path)
    query = workload.queries[0]
    assert len(query.positive) == (not held_out)
    order = np.argsort(-(corpus.vectors @ corpus.direction(query)))[len(query.positive) :]
    assert set(query.exclude) == set(corpus.keys_of(order[:100]))
    recalls = [workload.recall(0, corpus.keys_of(order[start:])) for start in (0, 100, 350)]
    assert recalls == [0.9, 1.0, 0.75]


def test_a_large_corpus_is_mapped_and_has_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(corpora, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(corpora, "ROWS_PER_CHUNK", 300)
    vectors = clustered()
    vectors[7] = 0
    kept = np.delete(vectors, 7, axis=0)
    for _ in ("written", "found"):
        corpus = Corpus("clusters", vectors, names(range(2000)), cache=tmp_path)
        assert not corpus.vectors.flags.writeable
        assert np.allclose(corpus.vectors, kept / np.linalg.norm(kept, axis=1)[:, None])


def test_a_cost_counts_a_childs_own_memory_and_not_a_mapped_file(tmp_path):
    (tmp_path / "file").write_bytes(bytes(60_000_000))
    program = (
        "import mmap, sys, time; file = open(sys.argv[1], 'r+b'); "
        "mapped = mmap.mmap(file.fileno(), 0); mapped.find(b'x'); "
        "own = b'x' * 60_000_000; time.sleep(1.5)"
    )
    cost = cost_of(lambda: subprocess.run([sys.executable, "-c", program, tmp_path / "file"]))
    assert 55e6 < cost.own_bytes < 100e6


def test_lorann_is_swept_over_its_shapes_and_each_is_built_once(tmp_path):
    pytest.importorskip("lorann")
    vectors = clustered() @ np.random.default_rng(0).standard_normal((16, 64), np.float32)
    corpus = Corpus("clusters", vectors, names(range(2000)))
    [workload] = workloads.draw_workloads(corpus, ["page-100-near-100"], 30, tmp_path)
    shapes, kind = [Shape.parse("16x64"), Shape.parse("32x32x16")], systems.named("lorann")
    first = kind(corpus, tmp_path, Given(lorann=shapes[:1])).built(threads=1)
    peer = kind(corpus, tmp_path, Given(lorann=shapes))
    assert peer.built(threads=1)[1:] == first[1:]
    with peer.opened():
        assert any(sweep.reaches(it.recall) for it in sweep.choose(peer, workload).finalists)
        for way in peer.ways(workload):
            search = peer.searcher(Setting(way.name, corpus.count, way.max_effort))
            assert workload.recall(0, search(workload.queries[0])) == 1.0


@pytest.mark.parametrize(
    ("words", "header"),
    [
        ("rows tiny.npy keys.txt out --vector-queries tiny.npy", "|  | tenth | all | Growth |"),
        ("dimensions tiny.npy out --count 100", "|  | 16 | 32 | 64 | Growth |"),
    ],
)
def test_growth_is_measured_on_indexes_that_the_command_built(words, header, tmp_path):
    np.save(tmp_path / "tiny.npy", clustered()[:500])
    (tmp_path / "keys.txt").write_text("\n".join(names(range(500))))
    command = [sys.executable, "-m", "benchmarks.building", *words.split(), "--queries", "10"]
    found = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, cwd=tmp_path, env=found, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(header)
    [row] = [it for it in done.stdout.splitlines() if "`page-100`" in it]
    assert row.count("(1.000)") == header.count("|") - 3


@pytest.mark.parametrize("name", ["qdrant", "qdrant-server"])
def test_each_way_of_asking_qdrant_can_give_the_true_shop_page(name, tmp_path, monkeypatch):
    pytest.importorskip("qdrant_edge")
    monkeypatch.setattr(processes, "SERVER_CORES", processes.CORES[:2])
    monkeypatch.chdir(Path(__file__).parents[2])
    extras = Extras(shop_columns=catalogue.attributes(clustered()))
    corpus = Corpus("clusters", clustered(), names(range(2000)), extras)
    workload, peer = shop_page.draw(corpus, 10), systems.named(name)(corpus, tmp_path)
    peer.built(threads=1)
    with peer.opened():
        for way in peer.ways(workload):
            # So short a fetch leaves the groups to be filled by further queries.
            with peer.connect(setting := Setting(way.name, 10, corpus.count)) as search:
                recalls = [workload.recall(*it) for it in enumerate(map(search, workload.queries))]
            assert recalls == [1.0] * 10, way
        if peer.served:
            with Callers(peer.script(setting, workload.queries), 4) as callers:
                assert callers.closed_loop(0.05).calls >= 4


def test_users_are_asked_for_by_inner_product(tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    np.save(tmp_path / "tiny.npy", clustered() * rng.lognormal(size=(2000, 1)).astype("f4"))
    np.save(tmp_path / "users.npy", users := rng.standard_normal((30, 16)))
    # Each has seen their best 40, so a system that ignored that would score 0.
    scores = users @ np.load(tmp_path / "tiny.npy").T
    seen = scipy.sparse.csr_matrix(scores >= np.sort(scores)[:, -40, None], dtype="f4")
    scipy.sparse.save_npz(tmp_path / "seen.npz", seen)
    (tmp_path / "keys.txt").write_text("\n".join(names(range(2000))))
    files = [tmp_path / it for it in ("tiny.npy", "keys.txt", "users.npy", "seen.npz")]
    command = [sys.executable, "-m", "benchmarks.peers", *files[:2], "--users", *files[2:]]
    command += ["--cache", tmp_path, "--out", tmp_path, "--queries", "20", "--turn", "0.002"]
    command += ["--threads", "1", "--only", "tonari", "implicit", "numpy"]
    command += ["--workloads", "plain", "user"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    points = json.loads((tmp_path / "tiny.json").read_text())["points"]
    assert [it["recall"] for it in points if it["workload"] == "user"] == [1.0] * 3


def test_one_command_runs_every_workload(tmp_path: Path) -> None:
    vectors = clustered()
    vectors[7] = 0
    np.save(tmp_path / "tiny.npy", vectors)
    (tmp_path / "keys.txt").write_text("\n".join(names(range(2000))) + "\n")
    command = [
        sys.executable,
        "-m",
        "benchmarks.peers",
        tmp_path / "tiny.npy",
        tmp_path / "keys.txt",
    ]
    command += ["--cache", tmp_path, "--out", tmp_path, "--queries", "20", "--turn", "0.002"]
    command += ["--threads", "1", "--only", "tonari", "gensim", "faiss-ivf"]
    command += ["tonari-server", "tonari-native", "tonari-json"]
    np.save(tmp_path / "asked.npy", vectors[100:120] + 0.5)
    columns = catalogue.attributes(vectors)
    items = (
        {"key": f"k{it}", "kind": str(it % 7), "tags": [str(it % 3)]}
        | {name: column[it] for name, column in columns.items()}
        for it in range(2000)
    )
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    command += ["--vector-queries", tmp_path / "asked.npy", "--items", tmp_path / "items.jsonl"]
    command += ["--where", "kind", "tags", "--shop"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    results = json.loads((tmp_path / "tiny.json").read_text())
    assert results["count"] == 1999
    recalls: dict[str, dict[str, float]] = {}
    for point in results["points"]:
        own = recalls.setdefault(point["system"], {})
        own[point["workload"]] = max(point["recall"], own.get(point["workload"], 0))
    by_cosine = tuple(it for it in workloads.WORKLOADS if it not in ("user", "shop"))
    assert recalls["gensim"] == dict.fromkeys(by_cosine, 1.0)
    for system, names_run in {"Tonari": (*by_cosine, "shop"), "FAISS IVF": by_cosine}.items():
        assert tuple(recalls[system]) == names_run
        assert min(recalls[system].values()) >= 0.9
    served = {(row["system"], row["workload"]): row["recall"] for row in results["loads"]}
    assert served == {
        (f"Tonari, {transport}", name): recalls["Tonari"][name]
        for transport in ("grpcio", "native gRPC", "HTTP JSON")
        for name in load.WORKLOADS
    }
    assert all(0 < it["median_seconds"] <= it["p99_seconds"] for it in results["points"])
    assert done.stdout == (tmp_path / "tiny.md").read_text()
    assert "| Workload | Tonari | gensim | FAISS IVF |" in done.stdout
