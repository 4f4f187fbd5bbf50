"""Call over HTTP by the standard library, in grpcio's shape, so that one test serves for both."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import grpc

# More than a server's lanes hold, so that it is the server that sheds.
MAX_AT_ONCE = 600


class HttpError(grpc.RpcError):
    def __init__(self, code, text, status=None):
        super().__init__(code, text)
        self._code, self._text, self.status = grpc.StatusCode[code.upper()], text, status

    def code(self):
        return self._code

    def details(self):
        return self._text


def request(url, method, path, body=None, headers=None, timeout=60, tls=None):
    """Send a request on a new connection, and return the reply with its `data` read."""
    where = urlsplit(url).netloc
    if tls:
        connection = http.client.HTTPSConnection(where, timeout=timeout, context=tls)
    else:
        connection = http.client.HTTPConnection(where, timeout=timeout)
    with closing(connection):
        # A server may refuse a request before it has all been sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path, body, headers or {})
        if not connection.sock:
            raise ConnectionResetError
        reply = connection.getresponse()
        reply.data = reply.read()
    return reply


class HttpChannel(ExitStack):
    def __init__(self, url, tls=None):
        super().__init__()
        self.url, self.tls = url, tls
        self.pool = self.enter_context(ThreadPoolExecutor(MAX_AT_ONCE))

    def unary_unary(self, path):
        return _Method(self, path)

    def health(self, timeout):
        reply = request(self.url, "GET", "/healthz", timeout=timeout, tls=self.tls)
        return json.loads(reply.data)["status"]


class _Method:
    def __init__(self, channel, path):
        self._channel, self._path = channel, path

    def __call__(self, data, timeout=600, metadata=(), kind="proto"):
        headers = {"content-type": f"application/{kind}", **dict(metadata)}
        headers["connect-timeout-ms"] = str(round(1e3 * timeout))
        url, tls = self._channel.url, self._channel.tls
        try:
            reply = request(url, "POST", self._path, data, headers, timeout + 5, tls)
        except (OSError, http.client.HTTPException) as error:
            raise HttpError("UNAVAILABLE", repr(error)) from None
        if reply.status != 200:
            error = json.loads(reply.data)
            raise HttpError(error["code"], error["message"], reply.status)
        return reply.data

    def future(self, *arguments, **options):
        return _Call(self._channel.pool.submit(self, *arguments, **options))


class _Call:
    def __init__(self, future):
        self._future, self.result, self.done = future, future.result, future.done

    def add_done_callback(self, callback):
        self._future.add_done_callback(lambda _: callback(self))

    def code(self):
        return error.code() if (error := self._future.exception()) else grpc.StatusCode.OK
