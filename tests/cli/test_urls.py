"""A URL in place of a path is refused, and is not taken for a local folder such as `s3:`."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from harness.programs import refusal
from tests.samples import clustered
from tonari import TonariError
from tonari_builder import build, create
from tonari_cli.main import app
from tonari_index import Index

VECTORS = clustered(20, 4)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With a local `s3:`, so that a command that misread its URL would find what it needs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for place in (tmp_path, tmp_path / "s3:" / "bucket"):
        build(VECTORS, place / "shop", row_keys=True, live=True)
        np.save(place / "v.npy", VECTORS)
        (place / "keys.txt").write_text("\n".join(map(str, range(20))))
        (place / "table").mkdir()
        pd.DataFrame({"user": ["u"], "key": ["1"]}).to_parquet(place / "table" / "0.parquet")
    before = set(tmp_path.glob("*")) | set(tmp_path.glob("s3:/bucket/*"))
    yield tmp_path
    assert set(tmp_path.glob("*")) | set(tmp_path.glob("s3:/bucket/*")) == before


@pytest.mark.parametrize(
    "command",
    [
        "build hdfs://bucket/v.npy new --row-keys",
        "build v.npy new --keys s3://bucket/keys.txt",
        "build v.npy new --row-keys --items hdfs://bucket/table",
        "build v.npy new --row-keys --users hdfs://bucket/v.npy",
        "create new --dim 4 --sets s3:/bucket/sets.sqlite",
        "query shop 1 --exclude-file s3://bucket/keys.txt",
        "sets add shop seen 1 --sets s3:/bucket/sets.sqlite",
        "bulk shop hdfs://bucket/out.csv",
        "bulk shop out.csv --histories hdfs://bucket/table",
        "bulk shop out.csv --sets s3:/bucket/sets.sqlite",
        "validate shop --queries 1 --report s3://bucket/report.html",
    ],
)
def test_commands(folder, command):
    with pytest.raises(TonariError, match=r"(s3|hdfs)://\.\.\. is a URL.*local"):
        CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_a_server(folder):
    assert "is a URL" in refusal("serve", "hdfs://bucket/new", "--listen", "127.0.0.1:0")


def test_every_scheme_as_text_or_as_a_path(folder):
    for scheme in ("gs", "az", "S3A", "abfss", "hdfs", "file", "redis", "simplecache::s3"):
        for url in (text := f"{scheme}://me:secret@bucket/shop", Path(text), Path(f"{scheme}://")):
            for use in (
                lambda it: build(VECTORS, it, row_keys=True),
                lambda it: create(it, 4),
                Index.open,
                lambda it: Index.open("shop", sets=Path(it)),
            ):
                with pytest.raises(TonariError, match=r"is a URL|with no password") as caught:
                    use(url)
                assert "secret" not in str(caught.value)


def test_a_path_may_hold_a_colon(folder, tmp_path_factory, monkeypatch):
    assert len(Index.open(folder / "s3:" / "bucket" / "shop")) == 20
    monkeypatch.chdir(tmp_path_factory.mktemp("colons"))
    assert build(VECTORS, "run:12/shop", row_keys=True).count == 20
