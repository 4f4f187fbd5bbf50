"""Builds whose rows do not fit in memory."""

import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from harness.programs import refusal
from tests.samples import build_uncalibrated, clustered, names
from tonari_builder.training import precompute
from tonari_builder.training.allowance import Allowance
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.format.files import write_array
from tonari_index.format.residency import parse_size

# The kernel's own count of the peak. A child's `ru_maxrss` would start from its parent's.
MEASURED_BUILD = """
import pathlib, sys
from tests.samples import build_uncalibrated
build_uncalibrated(sys.argv[1], sys.argv[2], row_keys=True, live=True, memory=sys.argv[3])
print(pathlib.Path("/proc/self/status").read_text())
"""


def paged():
    return mock.patch.object(Allowance, "holds_rows", return_value=False)


def files_of(path):
    directory = Directory(path)
    folder = directory.folder(directory.history()[0])
    return {it.name: it.read_bytes() for it in folder.iterdir()}


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_it_stores_what_a_build_in_memory_does(tmp_path, monkeypatch, metric):
    vectors = clustered(2_000, 32)
    vectors[500:900] = 0
    monkeypatch.setattr(precompute, "RESULTS_PER_WRITE", 1_000)
    # The strictest search gives the true table, whichever rule was fitted.
    monkeypatch.setattr(precompute.TableFiller, "strictness_for", lambda *_: 1e6)
    options = {"keys": names(2_000), "metric": metric, "precompute": 5, "users": vectors[:50]}
    options["user_keys"] = names(50)
    build_uncalibrated(vectors, tmp_path / "whole", **options)
    with paged():
        build_uncalibrated(vectors, tmp_path / "paged", **options)
    whole, own = files_of(tmp_path / "whole"), files_of(tmp_path / "paged")
    assert own.keys() == whole.keys() > {"table.rows.npy"}
    assert [it for it in own if own[it] != whole[it] and not it.endswith(".json")] == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_build_keeps_within_the_least_bound_that_it_takes(tmp_path):
    source, index, count = tmp_path / "rows.npy", tmp_path / "index", 200_000
    rng = np.random.default_rng(0)
    # Rows of few dimensions that matter are quick to train on, however wide they are.
    narrow, widening = clustered(count, 24), rng.standard_normal((24, 640), np.float32)
    write_array(source, count, (it @ widening for it in np.split(narrow, 100)))
    message = refusal("build", source, index, "--row-keys", "--memory", 1)
    need = re.search(r"need (\S+B)", message)[1]
    command = [sys.executable, "-c", MEASURED_BUILD, source, index, need]
    status = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
    peak = 1_024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    assert peak <= parse_size(need)
    assert peak < source.stat().st_size

    unit = narrow @ np.linalg.cholesky(widening @ widening.T)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    with Index.open(index) as opened:
        pages = {row: opened.most_similar(row) for row in range(100)}
    hits = [
        np.isin([int(key) for key, _ in page], np.argpartition(unit @ -unit[row], 11)[:11])
        for row, page in pages.items()
    ]
    assert np.mean(hits) >= 0.9
