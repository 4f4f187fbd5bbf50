"""The latest release's client works with this server, and its reader misreads nothing.

`make releases` installs it.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.programs import HTTP, Server
from tests.index.search import shop
from tests.releases.tour import tour
from tests.samples import build_uncalibrated, clustered, names
from tonari_builder import build, compact
from tonari_index import Index

HERE = Path(__file__).parent
INSTALL = HERE.parents[1] / ".releases" / (HERE / "commits.txt").read_text().split()[-1]
STORED = HERE.parent / "stored"
OPEN_EACH = """
import sys, tonari, tonari_index
for path in sys.argv[1:]:
    try:
        print(tonari_index.Index.open(path).info())
    except tonari.TonariError as error:
        print(type(error).__name__)
"""

pytestmark = pytest.mark.skipif(not INSTALL.is_dir(), reason="needs `make releases` to install it")


@pytest.mark.parametrize("door", ["grpc", "url"])
def test_it_gets_the_answers_of_the_index(tmp_path, door):
    build(shop.VECTORS, tmp_path / "shop", live=True, **shop.build_options(tmp_path))
    expected = tour(Index.open(shutil.copytree(tmp_path / "shop", tmp_path / "copy" / "shop")))
    with Server(tmp_path / "shop", *HTTP) as server:
        command = [sys.executable, HERE / "tour.py", getattr(server, door)]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(INSTALL)})
    said = json.loads(printed)
    assert Path(said["by"]).is_relative_to(INSTALL)
    assert said["answers"] == json.loads(json.dumps(expected))


def test_its_reader_refuses_what_is_written_now(tmp_path):
    """Its own index is refused too, once that has been compacted."""
    vectors, keys = clustered(600, 32), names(600)
    build(vectors, tmp_path / "flat", keys=keys)
    build(vectors, tmp_path / "sharded", keys=keys, shards=2)
    build_uncalibrated(vectors, tmp_path / "lists", keys=keys)
    for name, full in (("sealed", False), ("merged", True)):
        shutil.copytree(STORED / INSTALL.name / "sqlite" / "shop", tmp_path / name)
        compact(tmp_path / name, full=full)
    command = [sys.executable, "-c", OPEN_EACH, *tmp_path.iterdir()]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(INSTALL)})
    assert printed.decode().splitlines() == ["NewerFormatError"] * 5
