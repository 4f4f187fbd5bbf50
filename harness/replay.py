"""This load generator is cheaper than any server: it sends ready bytes, and compares replies.

A client library spends more on a call than a fast server does, so it would measure itself.
"""

import itertools
import json
import select
import socket
import struct
import time
from collections import deque
from contextlib import ExitStack, closing
from typing import NamedTuple

import ngh2
from google.protobuf.json_format import MessageToDict

from harness import probes
from tonari.v1 import search_pb2 as pb

BYTES_PER_READ = 1 << 18
MAX_SECONDS = 120


def dial(address):
    host, _, port = address.rpartition("/")[2].rpartition(":")
    connected = socket.create_connection((host, int(port)), MAX_SECONDS)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # With a timeout, Python would poll before each read and write.
    connected.settimeout(None)
    return connected


class RawCaller:
    """This caller's conversations are lists of what to send, and what must then come back."""

    def __init__(self, address, greeting=()):
        """The greeting's replies may differ from connection to connection, but not in length."""
        self.socket = dial(address)
        for request, reply in greeting:
            self.socket.sendall(request)
            if reply:
                self.socket.recv(len(reply), socket.MSG_WAITALL)

    def begin(self, conversation):
        self._turns, self._got = iter(conversation), b""
        request, self._wanted = next(self._turns)
        self.socket.sendall(request)

    def read(self):
        """Read what has arrived, and return whether the conversation is over."""
        data = self.socket.recv(BYTES_PER_READ)
        assert data, "the server hung up"
        self._got += data
        while len(self._got) >= len(self._wanted):
            assert self._got.startswith(self._wanted), f"another reply: {self._got[:500]}"
            self._got, turn = self._got[len(self._wanted) :], next(self._turns, None)
            if turn is None:
                return True
            request, self._wanted = turn
            self.socket.sendall(request)
        assert self._wanted.startswith(self._got), f"another reply: {self._got[:500]}"
        return False


def grpc_connection(address):
    connected, http = dial(address), ngh2.Connection(ngh2.Role.CLIENT)
    http.initiate_connection({ngh2.Setting.INITIAL_WINDOW_SIZE: 1 << 24})
    http.set_local_window_size(1 << 26)
    return connected, http


def grpc_head(address, rpc, timeout=b"30S"):
    path = f"/{probes.SERVICE.full_name}/{rpc}".encode()
    head = [(b":method", b"POST"), (b":scheme", b"http"), (b":path", path)]
    head += [(b":authority", address.encode()), (b"content-type", b"application/grpc")]
    return [*head, (b"te", b"trailers"), (b"grpc-timeout", timeout)]


def framed(message):
    return struct.pack(">BI", 0, len(message)) + message


class GrpcCaller:
    """Each of this caller's conversations is one request and its reply, each framed."""

    def __init__(self, address, rpc):
        self.socket, self._http = grpc_connection(address)
        self._head = grpc_head(address, rpc)

    def begin(self, conversation):
        (request, self._wanted), self._got = conversation, b""
        self._http.send_data(self._http.send_request(self._head), request, end_stream=True)
        self.socket.sendall(self._http.data_to_send())

    def read(self):
        data, is_over = self.socket.recv(BYTES_PER_READ), False
        assert data, "the server hung up"
        self._http.receive_data(data)
        for event in self._http.events():
            if type(event) is ngh2.DataReceived:
                self._got += event.data
            elif type(event) is ngh2.StreamClosed:
                assert self._got == self._wanted, f"another reply: {self._got[:500]}"
                is_over = True
        if data := self._http.data_to_send():
            self.socket.sendall(data)
        return is_over


class Script(NamedTuple):
    """A script has the conversations to replay, and `connect`, which gives a caller."""

    connect: object
    conversations: list


def http_request(address, rpc, body, kind="proto", timeout=30_000):
    head = f"POST /{probes.SERVICE.full_name}/{rpc} HTTP/1.1\r\nhost: {address.rpartition('/')[2]}"
    head += f"\r\ncontent-type: application/{kind}\r\nconnect-protocol-version: 1"
    head += f"\r\nconnect-timeout-ms: {timeout}\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


def query_message(positive, negative=(), allow=None, strategy=None, **options):
    """Write the arguments of `most_similar` as a message. Every input must be a key."""
    return pb.Query(
        positive=[{"key": key} for key in positive],
        negative=[{"key": key} for key in negative],
        allow=None if allow is None else {"keys": allow},
        strategy=strategy and f"STRATEGY_{strategy.upper()}",
        **options,
    )


def tonari_script(address, rpc, messages, as_json=False):
    """Make a script of those messages. Each is sent once, to learn its reply."""
    if "://" not in address:
        with probes.channel(address) as channel:
            call, requests = (
                probes.method(channel, rpc),
                (it.SerializeToString() for it in messages),
            )
            conversations = [(framed(it), framed(call(it, timeout=60))) for it in requests]
        return Script(lambda: GrpcCaller(address, rpc), conversations)
    conversations = []
    with dial(address) as connected, connected.makefile("rb") as replies:
        for message in messages:
            body = (
                json.dumps(MessageToDict(message)).encode()
                if as_json
                else message.SerializeToString()
            )
            connected.sendall(
                request := http_request(address, rpc, body, "json" if as_json else "proto")
            )
            head = b"".join(iter(replies.readline, b"\r\n"))
            assert head.startswith(b"HTTP/1.1 200"), head
            length = int(head.partition(b"content-length:")[2].split()[0])
            conversations.append([(request, head + b"\r\n" + replies.read(length))])
    return Script(lambda: RawCaller(address), conversations)


class Throughput(NamedTuple):
    calls: int
    seconds: float
    busy: float
    """The generator worked for this share of the time. Near 1, it was the bottleneck."""

    @property
    def per_second(self):
        return self.calls / self.seconds


class Callers(ExitStack):
    """These connections are open and warm. Each has one conversation at a time."""

    def __init__(self, script, count):
        super().__init__()
        self._next = itertools.cycle(script.conversations).__next__
        self._poll, self._callers = self.enter_context(select.epoll()), {}
        for _ in range(count):
            self.enter_context(closing((caller := script.connect()).socket))
            self._poll.register(caller.socket, select.EPOLLIN)
            self._callers[caller.socket.fileno()] = caller
        self.closed_loop(0)

    def closed_loop(self, seconds):
        """Each caller begins again as soon as it is answered."""
        start, used = time.perf_counter(), time.thread_time()
        calls = left = len(self._callers)
        for caller in self._callers.values():
            caller.begin(self._next())
        while left:
            ready = self._poll.poll(MAX_SECONDS)
            assert ready, "the server is silent"
            goes_on = time.perf_counter() < start + seconds
            for number, _ in ready:
                if (caller := self._callers[number]).read():
                    if goes_on:
                        caller.begin(self._next())
                        calls += 1
                    else:
                        left -= 1
        spent = time.perf_counter() - start
        return Throughput(calls, spent, (time.thread_time() - used) / spent)

    def open_loop(self, due):
        """Time each call from when it was due, sent or not, so that a stall hides no waiting."""
        start, waits, began = time.perf_counter(), [], {}
        due, idle = deque(due), deque(self._callers)
        while due or began:
            if due and idle and time.perf_counter() >= start + due[0]:
                began[number := idle.popleft()] = start + due.popleft()
                self._callers[number].begin(self._next())
            # It never sleeps, since a timer would be late by more than a call takes.
            for number, _ in self._poll.poll(0):
                if self._callers[number].read():
                    waits.append(time.perf_counter() - began.pop(number))
                    idle.append(number)
        return waits
