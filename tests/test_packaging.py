"""What each package loads, and the client's own distribution."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("tonari", {"faiss", "gensim", "cffi"}),
        ("tonari_cli.main", {"faiss", "gensim", "pyarrow"}),
        ("tonari_server.process.serving", {"gensim", "joblib", "pyarrow"}),
    ],
)
def test_importing_loads_nothing_heavy(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert module in loaded
    assert not unwanted & set(loaded)


def test_the_client_distribution_agrees_with_the_whole():
    whole, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert set(client["dependencies"]) < set(whole["dependencies"])
    assert client["version"] == whole["version"]
