"""A router calls its shards over HTTP where that works, and over gRPC where it does not."""

import socket
from contextlib import ExitStack

import pytest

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


def test_the_way_follows_what_is_offered_and_answers(fleet):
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
        router = stack.enter_context(route(relay, second, env={"TONARI_TOKEN": "secret"}))
        client = stack.enter_context(Client(router.address))
        wait_for(lambda: not goes_by_grpc())
        assert f"Calling {relay.address} at {first.server.url}" in router.log

        vacant = stack.enter_context(socket.socket())
        vacant.bind(("127.0.0.1", 0))
        others = port_of(stack.enter_context(stranger(refuse))), port_of(second.server.url)
        for count, relay.port in enumerate([vacant.getsockname()[1], *others], 1):
            wait_for(lambda: router.log.count("Staying on gRPC") == count)  # noqa: B023
            assert goes_by_grpc()
            relay.port = None
            wait_for(lambda: not goes_by_grpc())
        assert set(tokens) == {None}
