"""As many quick calls as one core can send, however few of them have been answered."""

import json
import re
import select
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from functools import partial

import ngh2
import numpy as np

from harness import probes, replay
from harness.call_cost import on_separate_cores
from harness.programs import Server
from tests.faults.load import Load
from tests.samples import names
from tonari import Client
from tonari_builder import build

CALLS_PER_WRITE = 250
MAX_GROWTH_MB = 100
# The deadline of each call. None may miss it.
SECONDS = 30


class HttpFlooder:
    """Pipelines its requests."""

    _REPLY = re.compile(rb"HTTP/1.1 (\d+) [^\r]*\r\n.*?content-length: (\d+)\r\n\r\n", re.DOTALL)

    def __init__(self, address, request):
        self.socket, self._unread = replay.dial(address), b""
        self._burst = replay.http_request(address, "MostSimilar", request) * CALLS_PER_WRITE

    def more(self, open_calls):
        return CALLS_PER_WRITE, self._burst

    def rest(self):
        return b""

    def read(self, data):
        data, at = self._unread + data, 0
        while (head := self._REPLY.match(data, at)) and len(data) >= head.end() + int(head[2]):
            at = head.end() + int(head[2])
            body = data[head.end() : at]
            if head[1] == b"200":
                yield "OK"
            else:
                yield (
                    "OVERLOADED" if b'"reason": "OVERLOADED"' in body else json.loads(body)["code"]
                )
        self._unread = data[at:]


class GrpcFlooder:
    """Opens as many streams as the server allows."""

    def __init__(self, address, request):
        self.socket, self._http = replay.grpc_connection(address)
        self._head, self._request = replay.grpc_head(address, "MostSimilar"), replay.framed(request)

    def more(self, open_calls):
        most = self._http.remote_settings[ngh2.Setting.MAX_CONCURRENT_STREAMS]
        count = CALLS_PER_WRITE if open_calls < most else 0
        for _ in range(count):
            stream = self._http.send_request(self._head)
            self._http.send_data(stream, self._request, end_stream=True)
        return count, self.rest()

    def rest(self):
        return self._http.data_to_send()

    def read(self, data):
        self._http.receive_data(data)
        for event in self._http.events():
            if type(event) is ngh2.TrailersReceived:
                yield "OK" if event.headers == ((b"grpc-status", b"0"),) else str(event.headers)
            elif type(event) is ngh2.ResponseReceived and event.end_stream:
                text = dict(event.headers)[b"grpc-message"].decode()
                yield "OVERLOADED" if text.startswith("The server is overloaded") else text
            elif type(event) is ngh2.StreamReset:
                yield "reset"


def _flood(flooders, seconds):
    outcomes, open_calls, end = Counter(), Counter(), time.monotonic() + seconds
    by_socket, unsent = {it.socket: it for it in flooders}, dict.fromkeys(flooders, b"")
    for it in by_socket:
        it.setblocking(False)
    while (goes_on := time.monotonic() < end) or open_calls.total():
        assert time.monotonic() < end + SECONDS, f"{open_calls.total()} calls got no answer"
        for it in flooders:
            if not unsent[it]:
                count, unsent[it] = it.more(open_calls[it]) if goes_on else (0, it.rest())
                open_calls[it] += count
        sending = [it.socket for it in flooders if unsent[it]]
        readable, writable, _ = select.select(list(by_socket), sending, [], 0.1)
        for it in map(by_socket.get, writable):
            unsent[it] = unsent[it][it.socket.send(unsent[it]) :]
        for it in map(by_socket.get, readable):
            data = it.socket.recv(1 << 20)
            assert data, "the server hung up"
            outcomes.update(ended := list(it.read(data)))
            open_calls[it] -= len(ended)
    return outcomes


def run(folder, rng, full, transport):
    vectors = np.random.default_rng(rng.randrange(2**32)).standard_normal((10_000, 64), np.float32)
    build(vectors, folder / "index", keys=names(len(vectors)), recall=1)
    kind, seconds = HttpFlooder if transport == "http" else GrpcFlooder, 60 if full else 0.5
    with Server(folder / "index", transport=transport) as server, ExitStack() as stack:
        pid, watcher = server.process.pid, stack.enter_context(probes.channel(server.address))
        client = stack.enter_context(Client(server.address))
        page, before, memory = client.most_similar("k1"), probes.megabytes(pid), []
        flooders = [kind(server.address, probes.one_query("k1")) for _ in range(8 if full else 2)]
        for it in flooders:
            stack.enter_context(it.socket)

        def check_health(timeout):
            assert probes.health(watcher, timeout=timeout) == "SERVING"
            memory.append(probes.megabytes(pid))

        def connect_many():
            # A busy loop must not let new callers in one at a time.
            with ExitStack() as new:
                for _ in range(200 if full else 20):
                    new.enter_context(replay.dial(server.address))
                with probes.channel(server.address) as last:
                    assert probes.health(last, timeout=5 if full else 60) == "SERVING"

        newcomers = Load(connect_many, pause=2 if full else 0.1)
        checks = Load(partial(check_health, 2 if full else 60), pause=0.1)
        with on_separate_cores(pid) if full else nullcontext(), checks, newcomers:
            outcomes = _flood(flooders, seconds)
        yield f"{outcomes.total() / seconds:,.0f} calls a second for {seconds} s: {dict(outcomes)}"
        assert set(outcomes) == {"OK", "OVERLOADED"}, outcomes
        checks.assert_no_failure()
        newcomers.assert_no_failure()
        assert client.most_similar("k1") == page
        assert all(" info [" in line for line in server.log.splitlines()), server.log
    if full:
        yield f"the slowest health check took {max(checks.seconds):.2f} s"
        yield f"memory grew by {max(memory) - before:.0f} MB"
        assert max(memory) - before < MAX_GROWTH_MB
