"""A client of the latest release works with this server. `make releases` installs it."""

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
from tonari_builder import build
from tonari_index import Index

HERE = Path(__file__).parent
INSTALL = HERE.parents[1] / ".releases" / (HERE / "commits.txt").read_text().split()[-1]


@pytest.mark.skipif(not INSTALL.is_dir(), reason="needs the install that `make releases` makes")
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
