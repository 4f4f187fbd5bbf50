"""Errors as statuses: a canonical code, a text, and Tonari's reason among the details."""

from http import HTTPStatus
from typing import Any

from google.rpc import code_pb2, error_details_pb2, status_pb2

from tonari import errors
from tonari.errors import TonariError
from tonari.v1 import search_pb2 as pb

DOMAIN = "tonari"
STATUS_DETAILS = "grpc-status-details-bin"
# A status travels in headers, where clients allow about 8 KB: twice this, once percent-encoded.
_LONGEST_MESSAGE = 1_500

_BY_REASON = {
    kind.reason: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, TonariError)
}
_BY_CODE = {
    "UNAUTHENTICATED": errors.AuthenticationError,
    "PERMISSION_DENIED": errors.PermissionDeniedError,
}


class CallError(Exception):
    """A call failed, whatever carried it. `info` is `None` unless Tonari itself failed it.

    `proxy_status` is the HTTP status of a reply that was neither gRPC's nor Connect's.
    """

    def __init__(self, code: str, text: str, info: Any = None, proxy_status: int = 0) -> None:
        self.code, self.text, self.info, self.proxy_status = code, text, info, proxy_status


def write_error(error: TonariError, message: pb.Error) -> None:
    message.code = code_pb2.Code.Value(error.code)
    message.reason, message.message = error.reason, str(error)


def read_error(message: pb.Error) -> TonariError:
    return _BY_REASON.get(message.reason, TonariError)(message.message)


def short_text(error: TonariError) -> str:
    return str(error).encode(errors="replace")[:_LONGEST_MESSAGE].decode(errors="ignore")


def error_info(error: TonariError) -> Any:
    # Without this metadata, some released clients report any error as "the server is too old".
    metadata = {"all_fields_known": "true"}
    return error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN, metadata=metadata)


def to_status(error: TonariError) -> Any:
    """Gives the error as a google.rpc.Status."""
    status = status_pb2.Status(code=code_pb2.Code.Value(error.code), message=short_text(error))
    status.details.add().Pack(error_info(error))
    return status


def info_in_status(data: bytes) -> Any:
    for detail in status_pb2.Status.FromString(data).details:
        info = error_details_pb2.ErrorInfo()
        if detail.Unpack(info) and info.domain == DOMAIN:
            return info
    return None


def from_status(failure: CallError, address: str, timeout: float) -> TonariError:
    """Gives the error that the server raised, or one that says what the transport ran into."""
    code, text = failure.code, failure.text
    if info := failure.info:
        return _BY_REASON.get(info.reason, _BY_CODE.get(code, TonariError))(text)
    if failure.proxy_status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return errors.LimitError(
            f"A proxy at {address} refused the request as too large (HTTP 413). Raise the proxy's "
            f"limit, which in nginx is client_max_body_size, or ask for less at a time."
        )
    if code == "DEADLINE_EXCEEDED":
        return errors.DeadlineExceededError(
            f"{address} did not answer within {timeout:g} s. Raise the timeout, or ask for less."
        )
    if code == "CANCELLED":
        return errors.OverloadedError(
            f"{address} is overloaded: it dropped the call unread. Try again later."
        )
    if code == "UNAVAILABLE" and "backend unhealthy" in text:
        return errors.UnavailableError(
            f"{address} is not serving: it is stopping, has lost its place in a log of changes, "
            f"or is a router that reaches no shard. Its log says why."
        )
    if code == "UNAVAILABLE":
        return errors.UnavailableError(
            f"Cannot reach a Tonari server at {address}. Check that it is running, and that both "
            f"ends agree on TLS. {text}"
        )
    if code == "RESOURCE_EXHAUSTED" and "larger than max" in text:
        return errors.LimitError(
            f"A message to or from {address} is past the size limit (a server's is "
            f"--max-message-mb): {text}"
        )
    if code == "RESOURCE_EXHAUSTED":
        return errors.OverloadedError(f"{address} is overloaded: {text}")
    if code == "UNIMPLEMENTED":
        text += " (it may be an older release of Tonari, or another service)"
    # A proxy in front of the server sends no ErrorInfo.
    kind = _BY_CODE.get(code, TonariError)
    return kind(f"{address} failed the call with {code}: {text}")
