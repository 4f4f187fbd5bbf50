"""What Prometheus needs of the endpoint."""

import os
import shutil
import signal

import pytest

from harness import probes
from harness.programs import Server, wait_for
from tonari import Client, UnknownKeyError
from tonari_server.observe.metrics import Metrics
from tonari_server.observe.prometheus import AllWorkers
from tonari_server.observe.shared_memory import nameless_file
from tonari_server.settings import Settings


def test_counters_of_errors_are_there_before_the_first(server):
    samples = probes.scrape(server)

    def labels(name):
        return {
            tuple(it.labels[key] for key in sorted(it.labels)) for it in samples if it.name == name
        }

    reasons = ["INTERNAL", "OVERLOADED", "BAD_TOKEN", "SET_STORE", "CANCELLED", "LIMIT_EXCEEDED"]
    assert labels("tonari_errors_total") >= {(it,) for it in reasons}
    codes = ["OK", "INTERNAL", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "UNAUTHENTICATED"]
    calls = {(code, rpc.name) for code in codes for rpc in probes.SERVICE.methods}
    assert labels("tonari_calls_total") >= calls
    assert labels("tonari_unknown_keys_total") >= {("inputs", "large"), ("filters", "large")}
    assert probes.metric(server, "tonari_errors_total", reason="INTERNAL") == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_cleaner_of_the_temporary_folder_costs_no_count(index, tmp_path, workers):
    def fail_once():
        with Client(server.address) as client, pytest.raises(UnknownKeyError):
            client.most_similar("unknown")
        shutil.rmtree(scratch, ignore_errors=True)
        return probes.metric(server, "tonari_errors_total", reason="UNKNOWN_KEY")

    (scratch := tmp_path / "scratch").mkdir()
    options = "--workers", workers, *probes.METRICS
    with Server(index, *options, env={"TMPDIR": str(scratch)}) as server:
        assert [fail_once(), fail_once()] == [1, 2]
        if pids := probes.workers(server):
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            wait_for(lambda: server.log.count("took its place") == workers)
            assert not scratch.exists()
        assert fail_once() == 3
        assert probes.metric(server, "tonari_index_version") == 1
        # Nothing can be written there now.
        scratch.touch()
        timed = [it for it in probes.scrape(server) if it.labels.get("rpc") == "MostSimilar"]
        buckets = sorted((float(it.labels["le"]), it.value) for it in timed if "le" in it.labels)
        counts = [count for _, count in buckets]
        assert counts == sorted(counts)
        assert counts[-1] == 3 == probes.metric(server, "tonari_call_seconds_count")


def test_a_replaced_worker_leaves_its_counts_and_takes_its_gauges():
    def read():
        samples = (it for family in endpoint.collect() for it in family.samples)
        found = {it.name: it.value for it in samples if it.labels == {"index": "店/0/2"}}
        names = "index_version", "swaps_total", "pending_changes", "live_recall"
        return [found[f"tonari_{name}"] for name in names]

    settings = Settings(indexes=["店"], workers=2, metrics="0")
    with nameless_file() as file:
        endpoint = AllWorkers(settings, file.fileno())
        for worker, (version, changes, hits) in enumerate([(1, 9, 1), (2, 5, 3)]):
            metrics = Metrics(settings, worker, file.fileno())
            metrics.serving("店/0/2", f"{version}-abc", "2020-01-01T00:00:00+00:00")
            metrics.swapped("店/0/2")
            metrics.following("店/0/2", changes, 0)
            metrics.recall_sampled("店/0/2", hits, 4)
        assert read() == [1, 2, 9, 0.5]
        Metrics(settings, 0, file.fileno()).swapped("店/0/2")
        assert read() == [2, 3, 5, 0.75]
