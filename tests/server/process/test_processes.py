"""Starting, stopping and workers."""

import asyncio
import os
import signal
import socket
import threading
import time

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import probes
from harness.programs import Server, refusal, wait_for
from tests.samples import clustered, names
from tonari import AsyncClient, Client
from tonari._core.steps import run_async
from tonari._wire.rpcs.lookups import GET_INFO
from tonari.errors import SettingsError
from tonari.v1 import search_pb2 as pb
from tonari_builder import build
from tonari_server.process import ports


def test_a_taken_port_is_refused(index):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address} is already in use" in refusal("serve", index, "--listen", address)
        assert "--metrics" in refusal("serve", index, "--listen", 0, "--metrics", address)


def test_a_port_that_a_connection_holds_is_refused_with_that_cause():
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        socket.create_connection(other.getsockname()) as outgoing,
        pytest.raises(SettingsError, match="an outgoing connection has the port"),
        ports.claimed(ports.Address(*outgoing.getsockname()), False, "--listen"),
    ):
        pass


@pytest.mark.parametrize("shared", [False, True])
def test_a_chosen_port_is_held_until_the_worker_listens(shared):
    with ports.claimed(ports.Address("127.0.0.1", 0), shared, "--listen") as address:
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(address)
        with socket.create_server(address, reuse_port=shared):
            socket.create_connection(address).close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--listen", "nowhere"], "HOST:PORT"),
        (["--listen", "0", "missing", "--workers", "2"], "missing does not exist"),
        (["--listen", "0", "elsewhere/shop"], "two are called 'shop'"),
    ],
)
def test_a_mistake_gets_one_message(index, options, message):
    assert message in refusal("serve", index, *options, cwd=index.parent)


@pytest.mark.parametrize("stack", ["grpcio", "native"])
def test_every_watcher_hears_of_a_stop(index, stack):
    with Server(index, transport=stack) as server, probes.channel(server.address) as connection:
        watch = health_pb2_grpc.HealthStub(connection).Watch
        leaving, staying = (watch(health_pb2.HealthCheckRequest(), timeout=60) for _ in range(2))
        assert next(leaving).status == next(staying).status == 1
        leaving.cancel()
        probes.health(connection)
        server.process.send_signal(signal.SIGINT)
        assert next(staying).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("stack", ["grpcio", "native"])
def test_a_request_that_is_still_arriving_gets_the_grace_too(index, stack):
    def slow_request():
        stopping.wait(60)
        # Longer than a server with nothing in flight takes to stop.
        time.sleep(2.5)
        yield probes.one_query("k1")

    with Server(index, transport=stack) as server, probes.channel(server.address) as connection:
        stopping, stream = (
            threading.Event(),
            connection.stream_unary(f"/{probes.SERVICE.full_name}/MostSimilar"),
        )
        call = stream.future(slow_request(), timeout=60)
        probes.health(connection)
        server.process.terminate()
        stopping.set()
        assert call.code().name == "OK"


async def _workers_reached(address):
    async with AsyncClient(address) as client:
        await asyncio.gather(*(client.most_similar("k1") for _ in range(8)))
        request, reached = pb.GetInfoRequest().SerializeToString(), set()
        await client.most_similar("k1")
        for connection in client._backend._pool.in_use:
            reply = await run_async(connection.call(GET_INFO, request, time.monotonic() + 60))
            reached.add(reply.worker)
        return reached


def test_workers(index, tmp_path):
    scratch = {"TMPDIR": str(tmp_path)}
    with Server(index, "--workers", 2, *probes.METRICS, env=scratch) as server:
        pids, address = probes.workers(server), server.address
        assert "in use" in refusal("serve", index, "--listen", address, "--workers", 2)
        wait_for(lambda: asyncio.run(_workers_reached(address)) == {0, 1})
        counted = probes.metric(server, "tonari_queries_total")
        assert counted > 0
        assert counted % 9 == 0

        # A replacement serves what the others do, even if the newest version is damaged.
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        version = build(clustered(100, 8, 1), index, keys=names(100)).version
        (index / "versions" / version / "norms.npy").unlink()
        os.kill(pids[0], signal.SIGKILL)
        os.kill(pids[1], signal.SIGCONT)
        wait_for(lambda: "took its place" in server.log)
        assert probes.metric(server, "tonari_queries_total") == counted
        with Client(address) as client:
            assert {client.most_similar("k1").version[:2] for _ in range(20)} == {"1-"}

        pids = probes.workers(server)
        assert len(pids) == 2
        server.process.kill()
        wait_for(lambda: not any(map(probes.is_running, pids)))
