"""Callers that are broken, slow or too many, on the ports that the event loop serves itself."""

import http.client
import json
import resource
import socket
from contextlib import ExitStack, contextmanager

import pytest

from harness import probes, replay
from harness.programs import HTTP, Server, wait_for
from tests.faults.load import Load
from tonari import Client
from tonari.v1 import search_pb2 as pb

HEAD = b"POST /tonari.v1.SearchService/MostSimilar HTTP/1.1\r\ncontent-type: application/proto\r\n"
SLOW = pb.Query(positive=[{"key": "k1"}] * 100, strategy="STRATEGY_COSMUL")
MINUTES_OF_WORK = pb.BatchMostSimilarRequest(queries=[SLOW] * 2_000).SerializeToString()


@pytest.fixture(scope="module")
def server(indexes):
    with Server(indexes / "large", *HTTP, *probes.METRICS, transport="native") as server:
        yield server
    assert "Traceback" not in server.log


@contextmanager
def undisturbed(server):
    with Client([server.url, server.grpc]) as client, Load(client.info, pause=0.02) as load:
        yield
        wait_for(lambda: len(load.seconds) > 2)
    load.assert_no_failure()


def sending(address, data):
    connected = replay.dial(address)
    connected.settimeout(60)
    connected.sendall(data)
    return connected


def replies(connected):
    """Each one's status and body, until the server hangs up."""
    with connected, connected.makefile("rb") as stream:
        while line := stream.readline():
            length = int(http.client.parse_headers(stream)["content-length"])
            yield int(line.split()[1]), stream.read(length)


def asking(server, key, **fields):
    return replay.http_request(server.url, "MostSimilar", probes.one_query(key, **fields))


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (HEAD + b"content-length: -1\r\n\r\n", 400),
        (HEAD + b"content-length: 1\r\ncontent-length: 2\r\n\r\nab", 400),
        (HEAD + b"content-length: 1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (HEAD + b"transfer-encoding: chunked\r\n\r\nzz\r\n", 400),
        (HEAD + b"transfer-encoding: chunked\r\n\r\nfffff\r\n" + bytes(0xFFFFF) + b"zz", 400),
        (HEAD + b"content-length: 99999999999\r\n\r\n", 413),
        (HEAD + b"endless: " + b"a" * 1_000_000, 431),
        (HEAD + b"transfer-encoding: chunked\r\n\r\n0\r\nendless: " + b"a" * 1_000_000, 431),
        (b"GET /" + b"a" * 1_000_000, 431),
    ],
    ids=range(12),
)
def test_a_broken_request_is_refused_after_those_before_it(server, data, status):
    with undisturbed(server):
        (first, _), (second, body) = replies(sending(server.url, asking(server, "k1") + data))
    assert (first, second) == (200, status)
    assert json.loads(body)["message"]


def test_slow_and_silent_callers_are_dropped_and_hold_nobody_up(server):
    parts = [b"PO", HEAD, HEAD + b"content-length: 9\r\n\r\na"] * 20
    parts += [HEAD + b"content-length: 900000\r\n\r\n" + bytes(100_000)] * 3
    with undisturbed(server):
        slow = [sending(server.url, it) for it in parts]
        silent = [sending(it, b"") for it in (server.url, server.grpc)]
        # A broken request is no reason to time the call before it.
        long = replay.http_request(server.url, "BatchMostSimilar", MINUTES_OF_WORK, timeout=8_000)
        assert [it for it, _ in replies(sending(server.url, long + b"POST \0"))] == [504, 400]
        for connected in slow:
            ((status, body),) = replies(connected)
            assert (status, json.loads(body)["code"]) == (408, "deadline_exceeded")
        for connected in silent:
            with connected, connected.makefile("rb") as stream:
                assert b"HTTP" not in stream.read()


def test_pipelined_calls_are_answered_in_order(server):
    # The long pages go to a lane, and the short ones would overtake them.
    sizes = [15_000, 1, 2, 9_000, 3]
    last = b"GET /healthz HTTP/1.0\r\n\r\n"
    data = b"".join(asking(server, "k1", topn=it) for it in sizes) + last + last
    *pages, health = (body for _, body in replies(sending(server.url, data)))
    assert [len(pb.MostSimilarResponse.FromString(it).result.neighbors) for it in pages] == sizes
    assert json.loads(health) == {"status": "SERVING"}


def test_pipelined_offers_of_an_upgrade_are_each_declined(server):
    offer = b"GET /healthz HTTP/1.1\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n"
    found = replies(sending(server.url, offer * 1_500 + b"GET /healthz HTTP/1.0\r\n\r\n"))
    statuses = [status for status, _ in found]
    assert (len(statuses), set(statuses) - {429}) == (1_501, {200})


def test_a_request_may_come_a_byte_at_a_time(server):
    with sending(server.url, b"") as connected:
        for byte in asking(server, "k1").replace(b"HTTP/1.1", b"HTTP/1.0"):
            connected.sendall(bytes([byte]))
        assert [status for status, _ in replies(connected)] == [200]


def test_work_stops_when_its_caller_hangs_up(server):
    def counted(code):
        return probes.metric(server, "tonari_calls_total", rpc="BatchMostSimilar", code=code)

    before, start = counted("CANCELLED"), probes.cpu_seconds(server.process.pid)
    with sending(server.url, replay.http_request(server.url, "BatchMostSimilar", MINUTES_OF_WORK)):
        wait_for(lambda: probes.cpu_seconds(server.process.pid) > start + 0.5)
    wait_for(lambda: counted("CANCELLED") == before + 1)
    assert not counted("OK")


def test_work_stops_at_the_deadline_that_the_header_gives(server):
    with probes.channel(server.url) as connection:
        call = probes.method(connection, "BatchMostSimilar")
        assert probes.status(call, MINUTES_OF_WORK, timeout=0.3) == "DEADLINE_EXCEEDED"
        assert probes.status(call, b"", timeout=0) == "DEADLINE_EXCEEDED"
    assert probes.metric(server, "tonari_calls_total", code="DEADLINE_EXCEEDED")


def test_a_caller_that_reads_nothing_is_given_no_more(server):
    def answered():
        return probes.metric(server, "tonari_calls_total", rpc="ListKeys", code="OK")

    data = pb.ListKeysRequest(limit=20_000).SerializeToString()
    with socket.socket() as deaf, undisturbed(server):
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        deaf.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
        deaf.sendall(replay.http_request(server.url, "ListKeys", data) * 120)
        wait_for(answered)
        # These share the lane, so they give it time to run ahead if it would.
        with Client(server.url) as client:
            for _ in range(150):
                client.list_keys(limit=20_000)
        assert answered() - 150 < 100


def test_bytes_that_are_no_grpc_end_only_their_connection(server):
    with undisturbed(server), sending(server.grpc, asking(server, "k1")) as connected:
        assert b"HTTP" not in connected.makefile("rb").read()


def test_idle_connections_make_way_and_leave_files_for_the_rest(indexes, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150))"
    (tmp_path / "sitecustomize.py").write_text(limit)
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 400
    options = {"transport": "http", "env": {"PYTHONPATH": str(tmp_path)}}
    with Server(indexes / "shop", **options) as server, ExitStack() as stack:
        regular = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
        stack.callback(regular.close)
        for _ in range(300):
            regular.request("GET", "/healthz")
            assert regular.getresponse().read()
            stack.enter_context(sending(server.url, b"POST"))
        with Client(server.url) as client:
            assert client.update_set("crowded", add=["king"]) == 1
            client.delete_set("crowded")
        assert probes.open_files(server.process.pid) < 120
