"""A router calls its shards over HTTP where that works, and over gRPC where it does not."""

import signal
import socket
from contextlib import ExitStack

import pytest

from harness import probes
from harness.fleet import route, shard_servers
from harness.programs import HTTP, wait_for
from tests.client.test_http import stranger
from tests.samples import clustered, names
from tests.server.backends.relay import Relay
from tonari import Client
from tonari._wire.rpcs.lookups import GET_INFO
from tonari_builder import build
from tonari_index import Index


class Offering(Relay):
    """Passes gRPC on, and offers whichever port it is told to."""

    port = None

    def _pass_on(self, rpc, data, context):
        reply = super()._pass_on(rpc, data, context)
        if rpc is not GET_INFO or self.port is None:
            return reply
        return reply + rpc.response(http_port=self.port).SerializeToString()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    path = tmp_path_factory.mktemp("shortcuts") / "shop"
    build(clustered(100, 8), path, keys=names(100), shards=2)
    with shard_servers(path, [0, 1], *HTTP, env={"TONARI_READ_TOKEN": "secret"}) as shards:
        yield shards, Index.open(path).most_similar("k1")


def port_of(url):
    return int(url.rpartition(":")[2])


@pytest.mark.parametrize("there", ["nothing", "another service", "another shard"])
def test_http_is_used_only_where_the_shard_itself_answers(fleet, there):
    def goes_by_grpc():
        relay.calls.clear()
        assert client.most_similar("k1") == page
        return bool(relay.calls)

    def refuse(handler):
        tokens.append(handler.headers["authorization"])
        return 401, "text/html", b""

    (first, second), page = fleet
    with ExitStack() as stack:
        relay, tokens = stack.enter_context(Offering(first.address)), []
        (vacant := stack.enter_context(socket.socket())).bind(("127.0.0.1", 0))
        relay.port = {
            "nothing": vacant.getsockname()[1],
            "another service": port_of(stack.enter_context(stranger(refuse))),
            "another shard": port_of(second.server.url),
        }[there]
        router = stack.enter_context(route(relay, second, env={"TONARI_TOKEN": "secret"}))
        client = stack.enter_context(Client(router.address))
        wait_for(lambda: f"Staying on gRPC to {relay.address}" in router.log)
        assert goes_by_grpc()
        assert set(tokens) == ({None} if there == "another service" else set())
        relay.port = None
        wait_for(lambda: not goes_by_grpc())
        assert f"Calling {relay.address} at {first.server.url}" in router.log


def test_a_burst_leaves_the_router_files_for_new_callers(fleet, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))"
    (tmp_path / "sitecustomize.py").write_text(limit)
    shards, page = fleet
    variables = {"TONARI_TOKEN": "secret", "PYTHONPATH": str(tmp_path)}
    with (
        route(*(it.server.url for it in shards), "--max-wait", 60, env=variables) as router,
        probes.channel(router.address) as connection,
    ):
        call, data = probes.method(connection, "MostSimilar"), probes.one_query("k1")
        shards[0].server.process.send_signal(signal.SIGSTOP)
        try:
            calls = [call.future(data, timeout=120) for _ in range(120)]
            assert (
                probes.status(probes.method(connection, "MostSimilar"), data, timeout=0.5) != "OK"
            )
            assert probes.open_files(router.process.pid) < 80
        finally:
            shards[0].server.process.send_signal(signal.SIGCONT)
        assert {it.code().name for it in calls} == {"OK"}
        with Client(router.address) as client:
            assert client.most_similar("k1") == page
