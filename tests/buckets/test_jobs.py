"""`tonari bulk` and `tonari export`, with the index, the histories and the output in a bucket."""

import signal

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.buckets.models import ROWS, build_model, cached, true_page, vectors
from tests.samples import names
from tonari import SettingsError, TonariError
from tonari_builder import build
from tonari_cli.main import app
from tonari_index import Index
from tonari_index.storage.faults import BucketError
from tonari_jobs.bulk import run as bulk_run


@pytest.fixture
def shop(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    build_model(f"{bucket}/shop", 1, metric="cosine", cache=tmp_path / "builder")
    return f"{bucket}/shop"


@pytest.fixture
def histories(s3, bucket, tmp_path):
    def histories(keys):
        pd.DataFrame({"user": "ann", "key": keys}).to_parquet(tmp_path / "had")
        return s3.upload(tmp_path / "had", f"{bucket}/had.parquet")

    return histories


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_bulk_in_several_processes_keeps_to_its_cache(
    s3, bucket, shop, tmp_path, cache, monkeypatch
):
    monkeypatch.setattr(bulk_run, "QUERIES_PER_TASK", ROWS // 2)
    said = run("bulk", shop, output := f"{bucket}/out/pages.csv", "--topn", 5, "--cache", "mine")
    assert said.startswith(f"Wrote {output} from")
    assert list(s3.objects(f"{bucket}/out")) == ["pages.csv"]
    pages = pd.read_csv(s3.download(f"{bucket}/out", tmp_path) / "pages.csv")
    assert pages["query"].tolist() == np.repeat(names(ROWS), 5).tolist()
    assert list(zip(pages.key, pages.score, strict=True))[:5] == true_page(1)
    assert cached(tmp_path / "mine")
    assert not cache.exists()
    assert not (tmp_path / "s3:").exists()


def test_bulk_runs_from_its_cache_while_the_bucket_is_away(s3, shop):
    run("bulk", f" {shop} ", "first.csv")
    with s3.away(), pytest.warns(RuntimeWarning, match="opened from the cache"):
        run("bulk", shop, "second.csv")
    assert pd.read_csv("second.csv").equals(pd.read_csv("first.csv"))


def test_a_failed_job_leaves_the_earlier_output(s3, bucket, shop, histories, tmp_path):
    command = "bulk", shop, f"{bucket}/out/a.parquet", "--topn", 5, "--histories"
    run(*command, histories(["k0"]))
    with pytest.raises(TonariError, match=f"Nothing was written to {bucket}/out/a.parquet"):
        run(*command, histories(["unknown"]))
    assert list(s3.objects(f"{bucket}/out")) == ["a.parquet"]
    pages = pd.read_parquet(s3.download(f"{bucket}/out", tmp_path) / "a.parquet")
    assert list(zip(pages.key, pages.score, strict=True)) == true_page(1)
    with pytest.raises(SettingsError, match="would replace the histories"):
        run("bulk", shop, had := histories(["k0"]), "--histories", had)


def test_an_export_builds_the_same_index(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    items = pd.DataFrame({"key": names(ROWS), "price": range(ROWS)})
    build_model(f"{bucket}/shop", 1, metric="dot", items=items)
    run("export", f"{bucket}/shop", file := f"{bucket}/all.parquet", "--cache", tmp_path / "mine")
    assert cached(tmp_path / "mine")
    assert build(file, tmp_path / "again", items=file).metric == "dot"
    index = Index.open(tmp_path / "again")
    np.testing.assert_allclose(index.get_vectors(names(ROWS)), vectors(1), atol=1e-5)
    assert index.get_attributes(names(ROWS)) == [{"price": it} for it in range(ROWS)]


@pytest.mark.parametrize("command", ["bulk", "export"])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(
    s3, bucket, shop, command, monkeypatch
):
    monkeypatch.setattr("pyarrow.parquet.ParquetWriter", None)
    s3.store(bucket).put("folder.parquet/part-0.parquet", b"PAR1")
    with pytest.raises(SettingsError, match="is a folder"):
        run(command, shop, f"{bucket}/folder.parquet")
    with pytest.raises(BucketError, match="there is no bucket absent"):
        run(command, shop, "s3://absent/a.parquet")
    with pytest.raises(SettingsError, match="no password") as caught:
        run(command, shop, f"{bucket}/a.parquet?signature=hush")
    assert "hush" not in str(caught.value)
    for name, value in s3.reader_env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BucketError, match="access is denied"):
        run(command, shop, f"{bucket}/a.parquet")
