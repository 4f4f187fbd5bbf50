"""Writing over the files that a server has mapped."""

import os
import shutil
import signal
import subprocess

import grpc
import pytest

from harness import probes
from harness.programs import Server, wait_for
from tests.faults.load import Load
from tests.samples import clustered, names
from tonari.v1 import search_pb2 as pb
from tonari_builder import build
from tonari_index import Index

ROWS = 2_000


@pytest.fixture
def served(tmp_path):
    """With one worker, and an earlier version that must not be fallen back on."""
    path = tmp_path / "shop"
    for seed in range(2):
        version = build(clustered(ROWS, 16, seed), path, keys=names(ROWS), recall=1).version
    whole = shutil.copytree(path, tmp_path / "whole")
    expected = Index.open(whole).most_similar("k1", topn=ROWS)
    with Server(path, *probes.METRICS) as server:

        def answers():
            """Fails on anything but the right page, or none at all."""
            with probes.channel(server.address) as connection:
                try:
                    call = probes.method(connection, "MostSimilar")
                    reply = call(probes.one_query("k1", topn=ROWS), timeout=60)
                except grpc.RpcError as error:
                    code = error.code()
                else:
                    found = pb.MostSimilarResponse.FromString(reply).result.neighbors
                    assert [(it.key, it.score) for it in found] == expected
                    return True
            assert code is grpc.StatusCode.UNAVAILABLE
            return False

        def copy_back():
            subprocess.run(["cp", "-R", f"{whole}/.", path], check=True)
            wait_for(lambda: server.process.poll() is not None or answers())
            assert server.process.poll() is None, server.log

        yield server, path / "versions" / version / "vectors.npy", answers, copy_back


def test_a_server_comes_back_once_the_copy_is_whole(served):
    server, vectors, answers, copy_back = served
    with Load(answers, pause=0.01) as load:
        wait_for(lambda: load.seconds)
        os.truncate(vectors, 5_000)
        assert not answers()
        wait_for(lambda: "Waiting for a whole" in server.log or server.process.poll() is not None)
        copy_back()
    load.assert_no_failure()
    assert "SIGBUS" in server.log or f"{vectors} was written over" in server.log
    assert "vectors.npy has 5,000 bytes" in server.log
    assert probes.metric(server, "tonari_index_version") == 2

    # A second time, it is a supervised worker that ends.
    (worker,) = probes.workers(server)
    before = len(server.log)
    os.kill(worker, signal.SIGBUS)
    wait_for(lambda: not probes.is_running(worker) and answers())
    assert "cannot be read (SIGBUS)" in server.log[before:]
    (worker,) = probes.workers(server)
    assert server.stop() == 0
    assert not probes.is_running(worker)


def test_no_page_comes_from_a_file_that_is_half_written(served):
    server, vectors, answers, copy_back = served
    assert answers()
    # The size stays, as with `rsync --inplace`, so no read faults.
    with vectors.open("r+b") as file:
        file.seek(-1_000, os.SEEK_END)
        file.write(bytes(1_000))
    assert not answers()
    copy_back()
    assert f"{vectors} was written over" in server.log
