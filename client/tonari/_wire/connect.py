"""What both ends need of the Connect protocol's unary calls: a request's head, and errors."""

import base64
import json
from typing import Any

from google.protobuf.message import DecodeError
from google.rpc import code_pb2, error_details_pb2

from tonari._wire.addresses import Url
from tonari._wire.status import DOMAIN, CallError, error_info, short_text
from tonari.errors import TonariError, quote

PROTO, JSON = b"application/proto", b"application/json"
HEALTH_PATH = "/healthz"
MAX_TIMEOUT_MS = 10**10 - 1

HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "DATA_LOSS": 500,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
"""The HTTP status for each code that a Tonari error has."""

_INFO_TYPE = "google.rpc.ErrorInfo"
# For a reply that holds no error of Connect's, such as a proxy's.
_CODES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "UNIMPLEMENTED"}
_CODES |= dict.fromkeys([408, 429, 502, 503, 504], "UNAVAILABLE")


def request_template(url: Url, path: str, authorization: str | None) -> bytes:
    """Makes a request that lacks its timeout in milliseconds, its body's length and its body."""
    lines = [f"POST {url.prefix}{path} HTTP/1.1", f"host: {url.authority}"]
    lines += [f"content-type: {PROTO.decode()}", "connect-protocol-version: 1"]
    if authorization:
        lines.append(f"authorization: {authorization}")
    fixed = "\r\n".join(lines).replace("%", "%%")
    return f"{fixed}\r\nconnect-timeout-ms: %d\r\ncontent-length: %d\r\n\r\n%b".encode()


def health_request(url: Url) -> bytes:
    return f"GET {url.prefix}{HEALTH_PATH} HTTP/1.1\r\nhost: {url.authority}\r\n\r\n".encode()


def write_error(error: TonariError) -> bytes:
    info = error_info(error)
    value = base64.b64encode(info.SerializeToString()).decode().rstrip("=")
    detail = {
        "type": _INFO_TYPE,
        "value": value,
        "debug": {"reason": info.reason, "domain": DOMAIN},
    }
    fields = {"code": error.code.lower(), "message": short_text(error), "details": [detail]}
    return json.dumps(fields, ensure_ascii=False).encode()


def read_error(status: int, body: bytes) -> CallError:
    try:
        fields = json.loads(body)
        code = fields["code"].upper().replace("CANCELED", "CANCELLED")
        code_pb2.Code.Value(code)
        return CallError(code, str(fields.get("message", "")), _info_in(fields.get("details", ())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, DecodeError):
        said = f"HTTP {status}, not from Tonari: {quote(body.decode(errors='replace'))}"
        return CallError(_CODES.get(status, "UNKNOWN"), said, proxy_status=status)


def _info_in(details: Any) -> Any:
    for detail in details:
        if detail["type"] == _INFO_TYPE:
            info = error_details_pb2.ErrorInfo.FromString(base64.b64decode(detail["value"] + "=="))
            if info.domain == DOMAIN:
                return info
    return None
