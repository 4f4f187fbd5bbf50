"""What a request's head asks for, and what a reply's head says: Connect's rules, and CORS."""

import functools
import re
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from tonari._wire import connect
from tonari._wire.connect import HEALTH_PATH, HTTP_STATUSES, JSON, PROTO
from tonari._wire.rpc import RPCS, SERVICE
from tonari.errors import InvalidQueryError, PermissionDeniedError, TonariError, quote
from tonari_server.admission.origins import Origins
from tonari_server.dispatch import Dispatch
from tonari_server.transport.calls import SocketCall, TooLargeError, UnimplementedError, too_large
from tonari_server.transport.codings import decompressor
from tonari_server.transport.http import console_files
from tonari_server.transport.http.json_coding import Json

CLOSE = b"connection: close\r\n"

_PREFLIGHT = (
    b"access-control-allow-methods: POST\r\naccess-control-max-age: 600\r\n"
    b"access-control-allow-headers: %b\r\nvary: access-control-request-headers\r\n"
)
_USUAL_HEADERS = (
    b"authorization, connect-protocol-version, connect-timeout-ms, content-encoding, content-type, "
    b"x-user-agent"
)
_ABSOLUTE_URL = re.compile(rb"https?://([^/?]*)/?(.*)", re.IGNORECASE)
_HEADS = {
    it.value: b"HTTP/1.1 %d %b\r\ncontent-type: %%b\r\ncontent-length: %%d\r\n%%b\r\n%%b"
    % (it.value, it.phrase.encode())
    for it in HTTPStatus
}


class Response(NamedTuple):
    """A reply that no RPC gave."""

    status: int
    body: bytes
    headers: bytes = b""
    content_type: bytes = JSON


class HttpCall(SocketCall):
    """One request. It has either an `rpc` or, from the start, its `response`."""

    response: Response | None = None
    content_type = PROTO
    headers = b""
    """These go in its reply."""
    credited = 0
    """The bytes of its body that have earned it more time."""
    is_head = False
    is_last = False
    """Whether the connection ends with its reply."""

    def __init__(self, finish: Callable[["HttpCall", bytes | TonariError], None]) -> None:
        self._finish = finish

    def reply(self, outcome: bytes | TonariError) -> None:
        self._finish(self, outcome)

    def render(self, outcome: bytes | TonariError | Response) -> bytes:
        headers = self.headers + CLOSE if self.is_last else self.headers
        if isinstance(outcome, bytes):
            return _HEADS[200] % (self.content_type, len(outcome), headers, outcome)
        status, body, more, kind = outcome if isinstance(outcome, Response) else failure(outcome)
        return _HEADS[status] % (kind, len(body), headers + more, b"" if self.is_head else body)


def failure(error: TonariError, status: int = 0, headers: bytes = b"") -> Response:
    if error.code == "UNAUTHENTICATED":
        headers = b"www-authenticate: Bearer\r\n"
    status = status or (413 if isinstance(error, TooLargeError) else HTTP_STATUSES[error.code])
    kind: Any = type(error)
    return Response(status, _error_body(kind, str(error)), headers)


@functools.lru_cache(16)
def _error_body(kind: type[TonariError], text: str) -> bytes:
    """The result is kept, since a flood is refused in the same words again and again."""
    return connect.write_error(kind(text))


class Site:
    """Every path that is served."""

    def __init__(self, origins: Origins, dispatch: Dispatch) -> None:
        self._origins, self.health = origins, dispatch.health
        self.max_bytes = dispatch.settings.limits.max_message_mb << 20
        self._rpcs = {rpc.path.encode(): rpc for rpc in RPCS.values()}
        self._json = Json(self.max_bytes)
        self._sound_host: bytes | None = None
        # Read now, so that an upgrade on disk cannot mix two releases' files.
        self._files = console_files.files()

    def prepare(
        self, call: HttpCall, method: bytes, url: bytes, headers: dict[bytes, bytes]
    ) -> None:
        """Gives the call its RPC or its response. The names of `headers` are in lower case."""
        call.is_head, host = method == b"HEAD", headers.get(b"host")
        try:
            if not url.startswith(b"/") and (absolute := _ABSOLUTE_URL.fullmatch(url)):
                # A proxy may send the whole URL, whose host then counts in place of the header's.
                host, url = absolute[1], b"/" + absolute[2]
            # Only a probe leaves Host out. A browser never does.
            if host != self._sound_host and host is not None:
                self._origins.check_host(host.decode("latin-1"))
                self._sound_host = host
            if (origin := headers.get(b"origin")) is not None:
                name = (host or b"").decode("latin-1")
                self._origins.check_origin(origin.decode("latin-1"), name)
                call.headers = b"access-control-allow-origin: %b\r\nvary: origin\r\n" % origin
            rpc = self._rpcs.get(url) or self._rpcs.get(url := url.partition(b"?")[0])
            if rpc and method == b"POST":
                call.rpc = rpc
                call.response = self._read_options(call, headers)
            elif rpc and method == b"OPTIONS":
                call.response = _preflight(headers)
            else:
                call.response = self._other(method, url, rpc is not None)
        except (PermissionDeniedError, InvalidQueryError, UnimplementedError) as error:
            call.response = failure(error)

    def _read_options(self, call: HttpCall, headers: dict[bytes, bytes]) -> Response | None:
        kind = headers.get(b"content-type", b"")
        if kind not in (PROTO, JSON) and (kind := _plain_type(given := kind)) not in (PROTO, JSON):
            # A page needs no leave to post a form or plain text, so those are never taken for JSON.
            error = InvalidQueryError(
                f"The content-type must be {JSON.decode()}, in UTF-8, or {PROTO.decode()}, not "
                f"{quote(given.decode('latin-1'))}."
            )
            return failure(error, 415, b"accept-post: %b, %b\r\n" % (JSON, PROTO))
        call.content_type, call.request_headers = kind, headers
        if kind == JSON:
            call.decoders, call.encoder = [self._json.decode], self._json.encode
        if (name := headers.get(b"content-encoding")) and name.lower() != b"identity":
            call.decoders = [decompressor(name.lower(), self.max_bytes), *call.decoders]
        if headers.get(b"connect-protocol-version", b"1") != b"1":
            raise InvalidQueryError("connect-protocol-version must be 1.")
        if (timeout := headers.get(b"connect-timeout-ms")) is not None:
            if not timeout.isdigit() or len(timeout) > 10:
                raise InvalidQueryError(
                    "connect-timeout-ms must be a whole number of 1 to 10 digits."
                )
            call.deadline = time.monotonic() + int(timeout) / 1e3
        # The parser has checked that it is a number. int() would refuse thousands of zeros.
        if float(headers.get(b"content-length", 0)) > self.max_bytes:
            call.refuse(too_large(self.max_bytes))
        return None

    def _other(self, method: bytes, path: bytes, is_rpc: bool) -> Response:
        if not (is_rpc or path == HEALTH_PATH.encode() or path in self._files):
            error = UnimplementedError(
                f"There is nothing at {quote(path.decode('latin-1'))}: it is misspelt, or this "
                f"server is an older release. An RPC's path is like /{SERVICE}/MostSimilar."
            )
            return failure(error, 404)
        if is_rpc or method not in (b"GET", b"HEAD"):
            rule = "An RPC is called with POST." if is_rpc else "This path is read with GET."
            allowed = b"POST" if is_rpc else b"GET, HEAD"
            return failure(InvalidQueryError(rule), 405, b"allow: %b\r\n" % allowed)
        if file := self._files.get(path):
            return Response(200, file[0], console_files.HEADERS, file[1])
        status, word = (200, b"SERVING") if self.health.serving else (503, b"NOT_SERVING")
        return Response(status, b'{"status":"%b"}' % word, b"cache-control: no-store\r\n")


def _preflight(headers: dict[bytes, bytes]) -> Response:
    """Lets a page whose origin is allowed send any header, such as those that tracing adds."""
    asked = headers.get(b"access-control-request-headers") or _USUAL_HEADERS
    return Response(200, b"{}", _PREFLIGHT % asked)


def _plain_type(content_type: bytes) -> bytes:
    kind, *options = (it.strip() for it in content_type.lower().split(b";"))
    is_utf8 = all(it.replace(b'"', b"") in (b"", b"charset=utf-8") for it in options)
    return kind if is_utf8 else content_type
