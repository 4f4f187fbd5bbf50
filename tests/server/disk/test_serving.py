"""Servers whose indexes stay on disk: one that is slow, one that is damaged, and a shared bound."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from harness import fleet, probes
from harness.programs import HTTP, Server, refusal, wait_for
from tests.json_client import JsonClient
from tests.oracle import keys_of
from tests.samples import build_uncalibrated, clustered, lists_at_no_cost, names
from tonari import Client, DamagedIndexError, Query
from tonari._core.checked_query import CheckedQuery
from tonari_builder import build
from tonari_index import Index
from tonari_index.recall.validation import Validation
from tonari_server.admission.lanes import THREADS_ON_DISK
from tonari_server.observe import disk_samples

ROWS = 4_000
KEYS, VECTORS = names(ROWS), clustered(ROWS, 128)
"""The rows take 2 MB, and the keys and codes under 0.6."""
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
NEAREST = [KEYS[row] for row in np.argsort(-UNIT @ UNIT[0])[1:11]]


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    build_uncalibrated(VECTORS, path := tmp_path_factory.mktemp("disk") / "listed", keys=KEYS)
    return path


def flip_last_row(file):
    data = bytearray(file.read_bytes())
    data[-5] ^= 1
    file.unlink()
    file.write_bytes(data)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_hung_disk_holds_up_only_its_own_index(tmp_path, index, listed):
    source, shim, gate = Path(__file__).with_name("stall.c"), tmp_path / "s.so", tmp_path / "gate"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    build(VECTORS, slow := tmp_path / "slow", keys=KEYS, live=True)
    env = {"LD_PRELOAD": str(shim), "STALLED_FOLDER": f"{slow}/versions", "STALLED_GATE": str(gate)}
    options = "--memory", "2MB", "--max-wait", 60, *HTTP
    with Server(slow, listed, index, *options, env=env) as server, ExitStack() as stack:
        hung, other, small = (
            stack.enter_context(Client(server.address, it)) for it in ("slow", "listed", "shop")
        )
        assert [it.info().on_disk for it in (hung, other, small)] == [True, True, False]
        hung.replace_set("seen", ["k9"])
        pool = stack.enter_context(ThreadPoolExecutor(20))
        gate.touch()
        stack.callback(gate.unlink, missing_ok=True)
        pages = [pool.submit(hung.most_similar, "k0") for _ in range(THREADS_ON_DISK + 2)]
        pages.append(pool.submit(hung.most_similar, "k0", exclude_sets=["seen"]))
        batch = pool.submit(hung.most_similar_batch, [Query("k0", topn=1_000, exact=True)] * 8)
        wait_for(lambda: gate.stat().st_size >= THREADS_ON_DISK + 2)

        for address in (server.grpc, server.url):
            with probes.channel(address) as connection:
                assert probes.health(connection, timeout=20) == "SERVING"
        for it in (other, small):
            it.replace_set("seen", ["k1"])
            assert len(it.most_similar("k0", exclude_sets=["seen"])) == 10
            assert len(it.most_similar_batch([Query("k0", topn=1_000, exact=True)] * 8)) == 8
        assert keys_of(other.most_similar("k0", exact=True)) == NEAREST
        assert not any(it.done() for it in (*pages, batch))

        gate.unlink()
        assert keys_of(pages[0].result()) == keys_of(batch.result()[-1])[:10] == NEAREST


def test_damage_is_reported_through_every_door(tmp_path, listed):
    shutil.copytree(listed, path := tmp_path / "listed")
    flip_last_row(next(path.rglob("vectors.npy")))
    with Server(path, "--memory", "1MB", "--grpc-stack", "native", *HTTP) as server:
        with Client(server.grpc) as by_grpc, Client(server.url) as by_http:
            for client in (by_grpc, by_http, JsonClient(server.url, "listed")):
                assert client.info().on_disk
                with pytest.raises(DamagedIndexError, match=r"vectors\.npy is damaged"):
                    client.most_similar(KEYS[-1])
                with pytest.raises(DamagedIndexError):
                    client.most_similar_batch([Query("k0", exact=True)] * 8)
                np.testing.assert_allclose(client.get_vector("k0"), VECTORS[0], atol=1e-5)
        assert "vectors.npy is damaged" in refusal("query", server.grpc, KEYS[-1])
        assert server.log.count("vectors.npy is damaged") == 1
    assert "vectors.npy is damaged" in refusal("query", path, KEYS[-1], "--memory", "1MB")


def test_a_router_passes_damage_on_unless_a_replica_is_whole(tmp_path):
    build(VECTORS, whole := tmp_path / "shop", keys=KEYS, shards=2)
    shutil.copytree(whole, spoilt := tmp_path / "spoilt" / "shop")
    flip_last_row(next(spoilt.rglob("shard-1/vectors.npy")))
    commands = (
        [whole, "--shard", 0],
        [whole, "--shard", 1],
        [spoilt, "--shard", 1, "--memory", "0.3MB"],
    )
    with (
        fleet.replicas(*commands) as (first, second, damaged),
        fleet.route(first, [damaged, second]) as router,
        Client(router.address) as client,
    ):
        assert client.info().on_disk
        # A vector needs no look-up, so the replicas take turns at the search itself.
        pages = [client.most_similar([UNIT[0]], exclude=["k0"]) for _ in range(4)]
        assert list(map(keys_of, pages)) == [NEAREST] * 4
        batches = [client.most_similar_batch([Query([UNIT[0]], exclude=["k0"])]) for _ in range(4)]
        assert [keys_of(page) for [page] in batches] == [NEAREST] * 4
        assert "is damaged" in damaged.server.log
        second.kill()
        with pytest.raises(DamagedIndexError, match=r"Shard 1 .*vectors\.npy is damaged"):
            client.most_similar("k0")


def test_an_index_gives_way_when_another_grows(tmp_path):
    build(VECTORS, large := tmp_path / "large", keys=KEYS)
    build(VECTORS[:100], small := tmp_path / "small", keys=KEYS[:100])
    assert "too little for 'large', 'small'" in refusal("serve", large, small, "--memory", "50kB")
    with Server(large, small, "--memory", "3MB") as server, ExitStack() as stack:
        first, second = (
            stack.enter_context(Client(server.address, it.name)) for it in (large, small)
        )
        assert not first.info().on_disk
        build(VECTORS[:3_000], small, keys=KEYS[:3_000])
        wait_for(lambda: first.info().on_disk)
        assert (second.info().count, second.info().on_disk) == (3_000, False)
        assert keys_of(first.most_similar("k0")) == NEAREST
        maps = Path(f"/proc/{server.process.pid}/maps")
        wait_for(lambda: f"{next(large.rglob('vectors.npy'))}\n" not in maps.read_text())


def test_the_gauge_judges_many_queries_by_one_pass_and_rests(listed):
    with lists_at_no_cost():
        backend = Index.open(listed, memory="1MB")._backend
    judged, rests, clock = [], [], iter(range(10**6))
    # Each look at this clock finds that a second has been spent.
    slow = mock.Mock(monotonic=lambda: next(clock), sleep=rests.append)
    with (
        mock.patch.object(disk_samples, "time", slow),
        mock.patch.object(disk_samples, "threading"),
        mock.patch.object(backend, "answer", wraps=backend.answer) as answer,
    ):
        samples = disk_samples.DiskSamples(0.02, lambda *it: judged.append(it))
        for key in KEYS[:100]:
            samples.offer(
                backend, query := CheckedQuery([(key, 1.0)], [], 10), backend.search(query)
            )
        with ThreadPoolExecutor(1) as pool:
            pool.submit(samples._pass, *samples._gather()).result()
    assert (answer.call_count, len(judged)) == (1, disk_samples.MAX_QUERIES)
    assert keys_of(judged[0][3]) == NEAREST
    assert len(rests) > disk_samples.MAX_QUERIES
    assert set(rests[1:]) == {49}


def test_a_server_measures_its_recall_on_disk(listed):
    options = "--memory", "1MB", "--recall-cpu", 1, *probes.METRICS
    with Server(listed, *options) as server, Client(server.address) as client:
        pages = [keys_of(client.most_similar("k0")) for _ in range(3)]
        wait_for(lambda: probes.metric(server, "tonari_live_recall_samples"))
        found = probes.metric(server, "tonari_live_recall")
        assert found == pytest.approx(len({*pages[0]} & {*NEAREST}) / 10)


def test_validation_on_disk_adds_up_its_rounds(listed):
    with mock.patch.multiple("tonari_index.recall.validation", MIN_IN_ROUND=2, ROWS_PER_ROUND=1):
        validation = Validation(Index.open(listed, memory="1MB"), seed=0)
        measured = {it.workload: it for it in validation.measure_all(5, lambda *_: None)}
    assert measured["plain"].queries == sum(measured["plain"].plans.values()) == 5
    assert not any(it.broken_pages for it in measured.values())
    assert np.mean([it.recall for it in measured.values()]) > 0.9
