"""The clients over HTTP: addresses, lost connections, strangers, hangs, workers and forks."""

import http.server
import multiprocessing
import pickle
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import tonari
from harness import probes
from harness.programs import Server, wait_for
from harness.programs import tonari as command
from tests.faults.access import certificates
from tonari import Client, Tls
from tonari._core.steps import run
from tonari._wire import connections
from tonari._wire.channels import http_channel
from tonari.v1 import search_pb2 as pb

INFO = pb.GetInfoResponse(info={"count": 7}, workers=1).SerializeToString()


@pytest.fixture(scope="module")
def served(indexes):
    with Server(indexes / "shop", transport="http") as server:
        yield server


@contextmanager
def stranger(answer):
    """`answer` is given each request's handler, and returns a status, a content type and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            status, kind, body = answer(self)
            head = f"HTTP/1.1 {status} X\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
            self.wfile.write(head.encode() + b"\r\n\r\n" + body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "address",
    [
        "http://",
        "http://me:secret@a.test",
        "http://a.test/?q",
        "http://a.test:x",
        "http://a\r\nb: c",
    ],
)
def test_an_address_that_cannot_be_called_is_refused_and_not_shown(address):
    with pytest.raises(tonari.SettingsError, match="An HTTP address is like") as caught:
        Client(address)
    assert "secret" not in str(caught.value)


def test_tls_is_never_dropped_in_silence():
    with pytest.raises(tonari.SettingsError, match="Write https://"):
        Client("http://127.0.0.1:1", tls=True)


def test_https_checks_both_ends(indexes, tmp_path, describer):
    ours, theirs = certificates(tmp_path, "ours"), certificates(tmp_path, "theirs")
    options = "--tls-cert", ours["cert"], "--tls-key", ours["key"], "--tls-client-ca", ours["ca"]
    with Server(indexes / "shop", *options, transport="http") as server:
        assert describer(server.url, tls=Tls(**ours))().count == 100
        renamed = server.url.replace("127.0.0.1", "localhost")
        for address, tls, said in [
            (server.url, Tls(**ours | {"ca": theirs["ca"]}), "CERTIFICATE_VERIFY_FAILED"),
            (server.url, None, "CERTIFICATE_VERIFY_FAILED"),
            (renamed, Tls(**ours), "not valid for 'localhost'"),
            (server.url, Tls(ca=ours["ca"]), "agree on TLS"),
            (server.url.replace("https", "http"), None, "agree on TLS"),
        ]:
            with pytest.raises(tonari.UnavailableError, match=said):
                describer(address, tls=tls)()


def test_names_and_grpc_addresses_are_replicas_too(served, describer):
    with socket.socket() as vacant:
        vacant.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{vacant.getsockname()[1]}"
        for others in ([served.url.replace("127.0.0.1", "localhost") + "/"], [served.grpc]):
            info = describer([down, *others])
            assert [info().count for _ in range(12)] == [100] * 12
        with pytest.raises(tonari.UnavailableError, match=down):
            describer(down)()


def test_a_grpc_port_is_told_from_an_http_one(served, describer):
    with pytest.raises(tonari.UnavailableError, match="Cannot reach"):
        describer(f"http://{served.grpc}")()


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((200, "text/html", b""), tonari.TonariError),
        ((200, "application/proto", b"\xff"), tonari.TonariError),
        ((401, "text/html", b"<p>Sign in"), tonari.AuthenticationError),
        ((413, "text/html", b"<p>Too large"), tonari.LimitError),
        ((502, "application/json", b'{"code": 7}'), tonari.UnavailableError),
        ((429, "application/json", b'{"code": "resource_exhausted"}'), tonari.OverloadedError),
    ],
)
def test_what_a_proxy_says_is_never_taken_for_an_answer(describer, reply, error):
    with stranger(lambda _: reply) as url, pytest.raises(tonari.TonariError) as caught:
        describer(url)()
    assert type(caught.value) is error
    assert url in str(caught.value)


def test_a_connection_that_a_proxy_closed_costs_no_call(describer):
    seen = []

    def answer(handler):
        handler.close_connection = True
        seen.append((handler.path, handler.headers["authorization"]))
        return 200, "application/proto", INFO

    with stranger(answer) as url:
        info = describer(f"{url}/a%20b/", token="t%s")
        assert [info().count for _ in range(8)] == [7] * 8
    assert set(seen) == {("/a%20b/tonari.v1.SearchService/GetInfo", "Bearer t%s")}


def test_a_late_reply_is_not_given_to_the_next_call(describer):
    go, counts = threading.Event(), iter(range(1, 100))

    def answer(_):
        if (count := next(counts)) == 1:
            go.wait(60)
        return (
            200,
            "application/proto",
            pb.GetInfoResponse(info={"count": count}).SerializeToString(),
        )

    with stranger(answer) as url:
        info = describer(url, timeout=1)
        with pytest.raises(tonari.DeadlineExceededError, match="within 1 s"):
            info()
        go.set()
        assert info().count == 2


def test_a_hung_replica_is_passed_over_until_it_answers(indexes, served, describer, monkeypatch):
    monkeypatch.setattr(http_channel, "SILENCE_SECONDS", 0.6)
    monkeypatch.setattr(http_channel, "CHECK_SECONDS", 0.5)
    with Server(indexes / "large", transport="http") as other:
        info = describer([other.url, served.url], timeout=60)
        assert {info().name for _ in range(8)} == {"large", "shop"}
        other.process.send_signal(signal.SIGSTOP)
        try:
            assert {info().name for _ in range(40)} == {"shop"}
        finally:
            other.process.send_signal(signal.SIGCONT)
        wait_for(lambda: info().name == "large")


def test_calls_reach_every_worker(indexes, monkeypatch):
    monkeypatch.setattr(connections, "SPREAD_TIMEOUT", 60)
    monkeypatch.setattr(connections, "CONNECTIONS_PER_WORKER", 30)
    with Server(indexes / "shop", "--workers", 2, transport="http") as server:
        with Client(server.url) as client:
            exchange, rpc = client._backend.exchange, connections.GET_INFO
            reached = [run(exchange(rpc, b"", 60)).worker for _ in range(16)]
        assert sorted(reached[-8:]) == [0] * 4 + [1] * 4
        assert len(probes.workers(server)) == 2


def test_a_busy_channel_then_leads_to_the_worker_that_identified_it(served):
    with Client(served.url) as client:
        client.list_sets()
        [channel] = client._backend._pool.in_use
        busy = channel._take(0)
        run(channel.identify(connections.GET_INFO, client._backend._named, time.monotonic() + 60))
        [answered] = channel._idle
        channel._put_back(busy)
        assert channel._take(0) is answered


def test_closing_ends_another_threads_call():
    arrived, go = threading.Event(), threading.Event()

    def answer(_):
        arrived.set()
        go.wait(60)
        return 200, "application/proto", INFO

    with stranger(answer) as url, ThreadPoolExecutor(1) as pool:
        call = pool.submit((client := Client(url)).info)
        arrived.wait(60)
        client.close()
        with pytest.raises(tonari.TonariError, match="This client is closed"):
            call.result(60)
        go.set()


def _ask_often(client, key, page):
    assert all(client.most_similar(key) == page for _ in range(300))
    client.close()


def test_threads_children_and_pickles_each_get_their_own_answers(served):
    with Client(served.url) as client, ThreadPoolExecutor(4) as pool:
        pages = {key: client.most_similar(key) for key in ("k1", "k2", "k3", "king")}
        arguments = client, "king", pages["king"]
        (
            child := multiprocessing.get_context("fork").Process(target=_ask_often, args=arguments)
        ).start()
        keys = list(pages) * 100
        assert list(pool.map(client.most_similar, keys)) == [pages[it] for it in keys]
        child.join(60)
        assert child.exitcode == 0
        _ask_often(pickle.loads(pickle.dumps(client)), "k1", client.most_similar("k1"))


def test_a_command_takes_urls(served):
    over_http, over_grpc = (
        command("query", it, "king", "--json")
        for it in (f"{served.url},{served.url}/", served.grpc)
    )
    assert over_http.stdout == over_grpc.stdout != ""
