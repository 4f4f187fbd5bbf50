"""The engine that goes through FAISS's own API: choosing it, its selector, and its taking over."""

import json
import subprocess
import sys

import faiss
import numpy as np
import pytest

from harness.programs import Server, refusal, tonari
from tests.index.search import shop
from tests.oracle import keys_of
from tests.samples import build_approximate, clustered, faiss_at_no_cost, names
from tonari import Client, Query, SettingsError
from tonari_builder import publish
from tonari_index import Index
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.search.engines import faiss_lists
from tonari_index.search.engines.packed_lists import PackedLists

NEAREST = keys_of(shop.ORACLE.page(Query(["k1"], topn=400)))


@pytest.fixture
def through_faiss():
    with faiss_at_no_cost():
        yield


def assert_answers_well(index, plan="overfetch"):
    hits = []
    for key in shop.KEYS[200:260]:
        nearest = keys_of(shop.ORACLE.page(Query([key], topn=30)))
        page = index.most_similar(key, exclude=nearest[:20])
        assert len(page) == 10
        hits += [it in nearest[20:] for it in keys_of(page)]
    assert np.mean(hits) >= 0.94
    assert index.most_similar("k1").plan == plan


@pytest.mark.parametrize(("depth", "plan"), [(20, "overfetch"), (300, "selector")])
def test_faiss_consults_the_selector(indexes, through_faiss, monkeypatch, depth, plan):
    verdicts, given = {}, []

    class Watched(faiss_lists.Selector):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            real = self.whole
            self.whole = faiss.PyCallbackIDSelector(
                lambda row: verdicts.setdefault(row, real.is_member(row))
            )

    def best_in(*arguments, real=faiss_lists.FaissLists.best_in):
        rows, estimates = real(*arguments)
        given.extend(rows.tolist())
        return rows, estimates

    monkeypatch.setattr("tonari_index.search.engines.faiss_fetch.Selector", Watched)
    monkeypatch.setattr(faiss_lists.FaissLists, "best_in", best_in)
    page = Index.open(indexes / "shop", engine="faiss").most_similar("k1", exclude=NEAREST[:depth])
    barred = {shop.ORACLE.row[key] for key in ("k1", *NEAREST[:depth])}
    refused = {row for row, is_member in verdicts.items() if not is_member}
    assert page.plan == plan
    assert {shop.ORACLE.row[key] for key in ("k1", *NEAREST[:5])} <= refused <= barred
    assert all(verdicts[row] for row in given)
    assert {shop.ORACLE.row[key] for key in keys_of(page)} <= set(given)


def test_a_row_with_the_lowest_possible_estimate_still_fills_the_page(tmp_path, through_faiss):
    vectors, keys = clustered(3_000, 16), names(3_000)
    # Rows of zeros make the filter look wide, so the lists are searched for the few real ones.
    vectors[2_000:] = 0
    build_approximate(vectors, tmp_path / "index", keys=keys)
    index, rng = Index.open(tmp_path / "index", engine="faiss"), np.random.default_rng(0)
    for axis in np.tile(np.eye(16), (25, 1)):
        few = rng.choice(keys[:2_000], 9, replace=False).tolist()
        assert set(keys_of(index.most_similar(axis, allow=few + keys[2_000:]))) == set(few)


def in_blocks_of_64(monkeypatch):
    """A layout that FAISS really has, and that the kernel cannot read."""
    real = faiss.IndexIVFPQFastScan
    monkeypatch.setattr(faiss, "IndexIVFPQFastScan", lambda index, _: real(index, 64))


def in_another_order(monkeypatch):
    real = faiss_lists._sample_block
    monkeypatch.setattr(faiss_lists, "_sample_block", lambda it: (real(it)[0], ~real(it)[1]))


def under_other_names(monkeypatch):
    monkeypatch.delattr(faiss.BlockInvertedLists, "n_per_block")


def store_as_faiss_does(source, path):
    """Copies an index, with its lists only in FAISS's own file, as format 1 has them."""
    old, new = Directory(source), Directory(path)
    manifest, files = old.manifest(name := old.history()[0]), Files(old.folder(name))
    lists = faiss_lists.FaissLists.unpack(PackedLists.read(files), files, manifest.count)
    packed = "lists.packed.", "lists.centroids.", "lists.codebook."
    with publish.staging(new) as folder:
        kept = [old.folder(name) / it for it in manifest.files if not it.startswith(packed)]
        publish.link(kept, folder)
        faiss.write_index(lists._index, str(folder / "index.faiss"))
        publish.publish(new, folder, manifest, 1)


@pytest.mark.parametrize("disguise", [in_another_order, under_other_names])
def test_faiss_takes_over_where_the_layout_is_unknown(
    indexes, through_faiss, monkeypatch, disguise, tmp_path
):
    store_as_faiss_does(indexes / "shop", tmp_path / "index")
    assert Index.open(tmp_path / "index").info().engine == "kernel"
    disguise(monkeypatch)
    with pytest.warns(RuntimeWarning, match="Searching through FAISS's own API"):
        index = Index.open(tmp_path / "index")
    assert index.info().engine == "faiss"
    assert_answers_well(index)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("engine", ["kernel", "faiss"])
def test_packed_lists_do_not_depend_on_the_layout_of_faiss(
    indexes, through_faiss, monkeypatch, engine
):
    in_blocks_of_64(monkeypatch)
    index = Index.open(indexes / "shop", engine=engine)
    assert index.info().engine == engine
    assert_answers_well(index)


def test_an_index_is_served_in_a_layout_that_the_kernel_cannot_read(
    indexes, tmp_path, through_faiss
):
    with pytest.MonkeyPatch.context() as monkeypatch:
        in_blocks_of_64(monkeypatch)
        store_as_faiss_does(indexes / "shop", tmp_path / "index")
    with Server(tmp_path / "index", "--log-json") as server, Client(server.address) as client:
        assert client.info().engine == "faiss"
        # At FAISS's real costs, so small an index is scanned.
        assert_answers_well(client, "exact")
        logged = [json.loads(line) for line in server.log.splitlines()]
    assert [it["level"] for it in logged if "own API" in it["message"]] == ["warning"]
    with pytest.warns(RuntimeWarning, match="kernel cannot read"):
        assert_answers_well(Index.open(tmp_path / "index"))
    done = tonari("query", tmp_path / "index", "k1", check=True)
    assert done.stderr.startswith("Warning: FAISS")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("engine", ["kernel", "faiss"])
def test_only_its_own_engine_loads_faiss(indexes, engine):
    script = (
        "import sys, tonari_index, tonari_server\n"
        "index = tonari_index.Index.open(sys.argv[1], engine=sys.argv[2])\n"
        "print(index.most_similar('k1').plan, 'faiss' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script, indexes / "shop", engine])
    assert said.decode().split() == (
        ["exact", "True"] if engine == "faiss" else ["overfetch", "False"]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("engine", ["kernel", "faiss"])
def test_info_says_which_runs(indexes, sharded, engine):
    for folder in (indexes, sharded):
        assert Index.open(folder / "shop", engine=engine).info().engine == engine


def test_an_unknown_engine_is_refused(indexes):
    with pytest.raises(SettingsError, match="not 'FAISS'"):
        Index.open(indexes / "shop", engine="FAISS")


def test_the_commands_take_an_engine(indexes, server, tmp_path):
    path, chosen = indexes / "shop", ("--engine", "faiss")
    expected = Index.open(path, engine="faiss").most_similar("k1")
    assert expected[0][0] in tonari("query", path, "k1", *chosen, check=True).stdout
    report = tonari("validate", path, "--queries", 40, "--json", *chosen)
    assert json.loads(report.stdout)["engine"] == "faiss"
    tonari("bulk", path, tmp_path / "pages.parquet", *chosen, check=True)
    assert (tmp_path / "pages.parquet").exists()
    with Server(path, *chosen) as running, Client(running.address) as client:
        assert (client.info().engine, client.most_similar("k1")) == ("faiss", expected)
    assert "kernel" in refusal("query", server.address, "k1", "--index", "shop", *chosen)
