"""Check the scoring of the benchmarks that take an index, and run each on a small one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import catalogue, options, shop
from tonari_builder import build


@pytest.fixture(scope="module")
def index_dir(tmp_path_factory) -> Path:
    """Build an index that scans every row, so that a recall below 1 is the benchmark's mistake."""
    folder = tmp_path_factory.mktemp("shop")
    vectors = np.random.default_rng(0).standard_normal((1500, 8), np.float32)
    vectors[7] = 0
    keys = [f"k{row}" for row in range(len(vectors))]
    catalogue.write_items(folder / "items.jsonl", vectors, keys)
    build(vectors, folder / "index", keys=keys, items=folder / "items.jsonl", recall=1)
    return folder / "index"


def table(benchmark: str, *arguments: object) -> dict[str, list[str]]:
    command = [sys.executable, "-m", f"benchmarks.{benchmark}", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [it.strip("| ").split(" | ") for it in done.stdout.splitlines() if it.startswith("| ")]
    return {name: cells for name, *cells in rows[1:]}


@pytest.mark.parametrize(
    ("scores", "recall"),
    [
        pytest.param([0.9, 0.8, 0.8, 0.5], 1, id="the true page"),
        pytest.param([0.9, 0.8, 0.7, 0.5], 0.75, id="one that the true page passes over"),
        pytest.param([0.9, 0.9, 0.9, 0.9], 0.25, id="repeats"),
        pytest.param([0.9], 0.25, id="a short page"),
    ],
)
def test_each_true_result_is_matched_at_most_once(scores: list[float], recall: float) -> None:
    assert shop.recall(scores, [0.9, 0.8, 0.8, 0.5]) == recall


def test_every_option_is_timed_and_judged(index_dir: Path) -> None:
    rows = table("options", index_dir, "--quick")
    assert {name: cells[-1] for name, cells in rows.items()} == dict.fromkeys(
        options.OPTIONS, "1.000"
    )
    assert rows["none"][1] == "1.00"
    assert not list(index_dir.glob("sets.sqlite*"))


@pytest.mark.parametrize("transport", ["http", "grpcio"])
def test_options_are_timed_through_a_server(index_dir: Path, transport: str) -> None:
    rows = table("options", index_dir, "--quick", "--only", "shop", "best", "--served", transport)
    assert list(rows) == ["none", "best", "shop"]


def test_key_sets_are_timed_in_process_and_served(index_dir: Path) -> None:
    assert {"allow_sets", "after adding a key", "Through a server"} < table(
        "key_sets", index_dir
    ).keys()


def test_an_exact_index_agrees_with_the_oracle_on_every_workload(index_dir: Path) -> None:
    rows = table("speed", index_dir, "--queries", "10")
    assert {"plain", "offset-100", "mixed-100"} < rows.keys()
    assert {cells[0] for cells in rows.values()} == {"1.000"}


def test_counts_and_facets_are_timed() -> None:
    assert {"a tag", "Live, ms"} < table("filters", "--items", "500", "--changes", "100").keys()
