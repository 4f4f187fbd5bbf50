"""How the client meets a server that is absent, slow, overloaded or not Tonari."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

import tonari
from harness import probes
from tonari import Client
from tonari._wire import connections, remote
from tonari.v1 import search_pb2 as pb


@contextmanager
def fake_server(handler):
    methods = {"GetInfo": grpc.unary_unary_rpc_method_handler(handler)}
    service = grpc.method_handlers_generic_handler(probes.SERVICE.full_name, methods)
    server = grpc.server(ThreadPoolExecutor(2), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with Client(f"127.0.0.1:{port}") as client:
            yield client
    finally:
        server.stop(0)


@pytest.fixture
def vacant():
    """An address that is ours, where nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_an_unreachable_server_is_named(vacant):
    with Client(vacant) as client, pytest.raises(tonari.UnavailableError, match=vacant):
        client.info()


def test_a_replica_that_is_down_is_passed_over(vacant, server):
    with Client([vacant, server.address], "shop") as client:
        assert [len(client.most_similar("king")) for _ in range(12)] == [10] * 12


def test_a_silent_server_meets_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2)
        with client, pytest.raises(tonari.DeadlineExceededError, match=r"within 0\.2 s"):
            client.info()


@pytest.mark.parametrize(
    ("code", "error", "tries"),
    [
        ("CANCELLED", tonari.OverloadedError, 2),
        ("RESOURCE_EXHAUSTED", tonari.OverloadedError, 1),
        ("UNAUTHENTICATED", tonari.AuthenticationError, 1),
        ("UNIMPLEMENTED", tonari.TonariError, 1),
    ],
)
def test_a_refusal_is_not_retried_into_a_storm(code, error, tries):
    calls = []

    def refuse(data, context):
        calls.append(data)
        context.abort(grpc.StatusCode[code], "no")

    with fake_server(refuse) as client, pytest.raises(tonari.TonariError) as caught:
        client.info()
    assert (type(caught.value), len(calls)) == (error, tries)


def test_workers_are_found_again_however_often_they_are_replaced(monkeypatch):
    monkeypatch.setattr(connections, "SPREAD_EVERY", 0)
    monkeypatch.setattr(connections, "SPREAD_TIMEOUT", 60)
    workers, answered = {}, []

    def answer(_, context):
        # A new connection lands on the second worker.
        answered.append(workers.setdefault(context.peer(), int(bool(workers))))
        return pb.GetInfoResponse(workers=2, worker=answered[-1]).SerializeToString()

    with fake_server(answer) as client:
        for _ in range(remote.CALLS_BEFORE_SPREADING):
            client.info()
        for _ in range(3 * connections.CONNECTIONS_PER_WORKER):
            # When that worker dies, its connections reconnect to the first.
            workers.update(dict.fromkeys(list(workers)[-3:], 0))
            answered.clear()
            client.info()
            assert 1 in answered
        assert len(client._backend._pool._opened) <= 4


def test_a_client_that_another_thread_closes_just_before_a_call_says_so(client, monkeypatch):
    def close_first(*arguments):
        monkeypatch.undo()
        client.close()
        return connections.FORKS.enter(*arguments)

    client.info()
    monkeypatch.setattr(connections.FORKS, "enter", close_first)
    with pytest.raises(tonari.TonariError, match="This client is closed"):
        client.info()


def test_a_closed_client_says_so(client):
    client.info()
    client.close()
    with pytest.raises(tonari.TonariError, match="closed"):
        client.info()
