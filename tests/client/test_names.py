"""Names that move, stand for several servers or do not resolve; and proxies.

No look-up leaves the test: the name is localhost, under a resolver of the test's own, or else the
address names the test's own DNS server.
"""

import socket
import socketserver
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest
import trustme

from harness import probes
from harness.programs import wait_for
from tonari import Client, Tls, UnavailableError
from tonari._wire import addresses, connections, remote
from tonari._wire.channels import grpc_channel
from tonari.v1 import search_pb2 as pb

LOOPBACK = "127.0.0.1"
PROXIES = ("http_proxy", "https_proxy", "grpc_proxy")


class Stand:
    """Answers GetInfo. Connections go to its workers in turn, and it says whose a call was."""

    def __init__(self, workers=1, credentials=None, port=0):
        self._workers, self._peers, self._lost = workers, {}, set()
        methods = {"GetInfo": grpc.unary_unary_rpc_method_handler(self._answer)}
        service = grpc.method_handlers_generic_handler(probes.SERVICE.full_name, methods)
        self._server, listen = grpc.server(ThreadPoolExecutor(1), [service]), f"{LOOPBACK}:{port}"
        if credentials:
            self.port = self._server.add_secure_port(listen, credentials)
        else:
            self.port = self._server.add_insecure_port(listen)
        self._server.start()

    def lose_second_worker(self):
        """Its connections fail once, and then lead to the first."""
        self._lost = {peer for peer, worker in self._peers.items() if worker == 1}
        self._peers |= dict.fromkeys(self._lost, 0)

    def _answer(self, _, context):
        if context.peer() in self._lost:
            self._lost.remove(context.peer())
            context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")
        worker = self._peers.setdefault(context.peer(), len(self._peers) % self._workers)
        info = pb.IndexInfo(count=self.port, dimensions=worker)
        reply = pb.GetInfoResponse(info=info, workers=self._workers, worker=worker)
        return reply.SerializeToString()

    def close(self):
        self._server.stop(0).wait()


@pytest.fixture
def stand():
    def start(*arguments, **options):
        stack.callback((started := Stand(*arguments, **options)).close)
        return started

    with ExitStack() as stack:
        yield start


@pytest.fixture(autouse=True)
def records(monkeypatch):
    """What any name resolves to. Each has a port, so that all the servers can be on 127.0.0.1."""

    def resolve(*_, **__):
        if not found:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", it) for it in found]

    found = []
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for name in (*PROXIES, "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    # A loaded machine must not cut a look-up or a search for workers short.
    monkeypatch.setattr(connections, "LOOK_UP_WAIT", 60)
    monkeypatch.setattr(connections, "SPREAD_TIMEOUT", 60)
    return found


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(addresses, "LOOK_UP_EVERY", 0.05)


@pytest.fixture
def connect(describer):
    """Gives a function that makes one call, and returns the port and the worker that answered."""

    def open_client(address, **options):
        describe = describer(address, **options)
        return lambda: ((info := describe()).count, info.dimensions)

    return open_client


def at(*servers):
    return [(LOOPBACK, it.port) for it in servers]


def ports(ask):
    return {ask()[0] for _ in range(12)}


def test_every_worker_behind_a_name_gets_an_equal_share(stand, records, connect):
    servers = [stand(workers=4) for _ in range(5)]
    records += at(*servers)
    ask = connect(f"localhost:{servers[0].port}")
    ports(ask)
    shares = Counter(ask() for _ in range(40))
    assert shares == {(it.port, worker): 2 for it in servers for worker in range(4)}


def test_a_name_is_followed_while_its_servers_stay_up(stand, records, connect, hurried):
    first, second = stand(), stand()
    records += at(first)
    ask = connect(f"localhost:{first.port}")
    assert ports(ask) == {first.port}
    for servers in ([first, second], [second], [first]):
        records[:] = at(*servers)
        wait_for(lambda: ports(ask) == {it.port for it in servers}, 20)  # noqa: B023


def test_no_call_fails_when_a_name_moves_off_a_dead_server(stand, records, connect):
    first, second = stand(), stand()
    records += at(first)
    ask = connect(f"localhost:{first.port}")
    assert ports(ask) == {first.port}
    records[:] = at(second)
    first.close()
    assert ports(ask) == {second.port}


def test_a_name_that_did_not_resolve_is_looked_up_by_the_next_call(stand, records, connect):
    server = stand()
    ask = connect(f"localhost:{server.port}")
    for _ in range(2):
        with pytest.raises(UnavailableError, match=f"localhost:{server.port}.*did not resolve"):
            ask()
    records += at(server)
    assert ask()[0] == server.port


def test_calls_do_not_wait_for_a_resolver_that_fails_or_hangs(stand, records, hurried, monkeypatch):
    def hang(*_, **__):
        asked.append(None)
        if len(asked) > 1:
            released.wait()
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    server, asked, released = stand(), [], threading.Event()
    records += at(server)
    with Client(f"localhost:{server.port}") as client:
        client.info()
        monkeypatch.setattr(socket, "getaddrinfo", hang)
        try:
            wait_for(lambda: client.info() and len(asked) > 1, 20)
            assert ports(lambda: [client.info().count]) == {server.port}
            assert len(asked) == 2
        finally:
            released.set()


def test_a_slow_look_up_is_waited_for_if_the_other_replicas_are_down(stand, records, monkeypatch):
    def slowly(*arguments, resolve=socket.getaddrinfo, **options):
        time.sleep(0.5)
        return resolve(*arguments, **options)

    monkeypatch.setattr(connections, "LOOK_UP_WAIT", 0)
    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    down, server = stand(), stand()
    down.close()
    records += at(server)
    with Client([f"{LOOPBACK}:{down.port}", f"localhost:{server.port}"]) as client:
        assert client.info().count == server.port


@pytest.mark.parametrize("listed", [[LOOPBACK], ["::1"], ["::1", LOOPBACK]])
def test_localhost_is_both_loopbacks_whatever_the_hosts_file_lists(stand, records, connect, listed):
    server = stand(workers=2)
    records += [(it, server.port) for it in listed]
    ask = connect(f"localhost:{server.port}")
    assert {ask() for _ in range(12)} == {(server.port, 0), (server.port, 1)}


def test_a_spelling_that_only_grpc_knows_is_left_to_it(stand, connect):
    server = stand()
    assert connect(f"dns:///{LOOPBACK}%3A{server.port}")()[0] == server.port


def test_a_name_under_localhost_is_left_to_grpc_which_reads_the_hosts_file():
    endpoint = addresses.Destination("shard.localhost:50051").endpoint
    target, options = grpc_channel._target_and_options(endpoint)
    assert (target, dict(options)["grpc.enable_http_proxy"]) == ("shard.localhost:50051", 0)


def test_a_dead_address_does_not_put_off_the_search_for_a_lost_worker(stand, records, monkeypatch):
    def workers():
        return {client.info().dimensions for _ in range(12)}

    monkeypatch.setattr(connections, "SPREAD_EVERY", 0)
    server = stand(workers=2)
    records += [*at(server), ("::1", server.port)]
    with Client(f"localhost:{server.port}") as client:
        # As after many searches that found nothing at the dead address.
        assert workers() == {0, 1}
        monkeypatch.setattr(connections, "SPREAD_EVERY", 3_600)
        monkeypatch.setattr(connections, "SPREAD_AGAIN", 0.01)
        client._backend._pool._spread_again = 3_600
        assert workers() == {0, 1}
        server.lose_second_worker()
        wait_for(lambda: workers() == {0, 1}, 20)


def test_a_dead_address_of_a_name_costs_no_try_but_is_not_forgotten(stand, records, monkeypatch):
    monkeypatch.setattr(connections, "SPREAD_AGAIN", 3_600)
    with socket.socket() as holder:
        holder.bind((LOOPBACK, 0))
        live, port = stand(), holder.getsockname()[1]
        # As with a name that has both kinds of record, and a server that listens for one.
        records += [*at(live), (f"::ffff:{LOOPBACK}", port)]
        client = Client(f"localhost:{live.port}")
        assert ports(lambda: [client.info().count]) == {live.port}
        with monkeypatch.context() as patch:
            patch.setattr(remote, "from_status", lambda *_: pytest.fail("a try failed"))
            assert ports(lambda: [client.info().count]) == {live.port}
    with client:
        stand(port=port)
        live.close()
        assert client.info().count == port


@pytest.mark.parametrize("certified", ["localhost", LOOPBACK])
def test_tls_verifies_the_name_and_not_its_address(stand, records, tmp_path, certified):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert(certified)
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    server = stand(2, grpc.ssl_server_credentials([pair]))
    records += at(server)
    with Client(f"localhost:{server.port}", tls=Tls(ca=tmp_path / "ca.pem")) as client:
        if certified == "localhost":
            assert {client.info().dimensions for _ in range(8)} == {0, 1}
        else:
            with pytest.raises(UnavailableError, match="TLS"):
                client.info()


@contextmanager
def serving(kind, handle):
    handler = type("Handler", (socketserver.BaseRequestHandler,), {"handle": handle})
    with kind((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture
def proxy():
    """Its URL, and the targets that it was asked for. It passes nothing on."""
    asked = []

    def note(handler):
        asked.extend(handler.request.recv(4_096).decode().split()[1:2])

    with serving(socketserver.TCPServer, note) as port:
        yield f"http://{LOOPBACK}:{port}", asked


@pytest.mark.parametrize("variable", PROXIES)
def test_a_proxy_does_not_capture_loopback(stand, records, proxy, monkeypatch, variable):
    (url, asked), server = proxy, stand()
    monkeypatch.setenv(variable, url)
    records += at(server)
    hosts = [LOOPBACK, f"[::ffff:{LOOPBACK}]", f"ipv4:{LOOPBACK}", "localhost", "dns:///LOCALHOST"]
    for host in [*hosts, "an-alias-of-loopback.test"]:
        with Client(f"{host}:{server.port}") as client:
            assert client.info().count == server.port
    assert asked == []


def test_another_name_goes_to_the_proxy_even_if_it_does_not_resolve_here(proxy, monkeypatch):
    url, asked = proxy
    monkeypatch.setenv("https_proxy", url)
    monkeypatch.setenv("no_proxy", "other.test")
    with Client("search.test:50051") as client, pytest.raises(UnavailableError):
        client.info()
    assert set(asked) == {"search.test:50051"}


def test_a_name_in_no_proxy_is_looked_up_here(stand, records, proxy, monkeypatch):
    (url, asked), server = proxy, stand()
    monkeypatch.setenv("https_proxy", url)
    monkeypatch.setenv("no_proxy", "other.test, .inside.test")
    # So that it is not spared as loopback.
    monkeypatch.setattr(addresses, "is_local", lambda _: False)
    records += at(server)
    with Client(f"search.inside.test:{server.port}") as client:
        assert client.info().count == server.port
    assert asked == []


def test_a_name_under_a_dns_server_of_its_own_is_left_to_grpc(stand, monkeypatch):
    def answer(handler):
        query, sender = handler.request
        question = query[12 : query.index(0, 12) + 5]
        found = bool(published) and question[-4:-2] == b"\0\1"
        head = query[:2] + struct.pack(">5H", 0x8180 if published else 0x8183, 1, found, 0, 0)
        record = struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(LOOPBACK)
        sender.sendto(head + question + record * found, handler.client_address)

    monkeypatch.setattr(connections, "SPREAD_EVERY", 0)
    monkeypatch.setattr(connections, "SPREAD_AGAIN", 0)
    server, published = stand(), True
    with (
        serving(socketserver.UDPServer, answer) as port,
        Client(f"dns://{LOOPBACK}:{port}/search.test.:{server.port}") as client,
    ):
        assert client.info().count == server.port
        published = False
        assert ports(lambda: [client.info().count]) == {server.port}
