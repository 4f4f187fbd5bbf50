"""Errors as gRPC statuses."""

from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from tonari import errors
from tonari._wire.fields import UnknownFieldError, newer_field
from tonari.errors import TonariError
from tonari.v1 import search_pb2 as pb

DOMAIN = "tonari"
ALL_FIELDS_KNOWN = "all_fields_known"
_DETAILS = "grpc-status-details-bin"
# A status travels in headers, where clients allow about 8 KB: twice this, once percent-encoded.
_LONGEST_MESSAGE = 1_500

_BY_REASON = {
    kind.reason: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, TonariError)
}
_BY_CODE = {
    grpc.StatusCode.UNAUTHENTICATED: errors.AuthenticationError,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDeniedError,
}


def write_error(error: TonariError, message: pb.Error) -> None:
    message.code = grpc.StatusCode[error.code].value[0]
    message.reason, message.message = error.reason, str(error)


def read_error(message: pb.Error) -> TonariError:
    return _BY_REASON.get(message.reason, TonariError)(message.message)


def to_status(error: TonariError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes]]]:
    """The arguments of a server's `abort`."""
    code = grpc.StatusCode[error.code]
    text = str(error).encode(errors="replace")[:_LONGEST_MESSAGE].decode(errors="ignore")
    status = status_pb2.Status(code=code.value[0], message=text)
    info = error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN)
    info.metadata[ALL_FIELDS_KNOWN] = "false" if isinstance(error, UnknownFieldError) else "true"
    status.details.add().Pack(info)
    return code, text, ((_DETAILS, status.SerializeToString()),)


def error_info(failure: Any) -> Any:
    """`None` unless Tonari itself failed the call."""
    for name, value in failure.trailing_metadata() or ():
        if name == _DETAILS:
            for detail in status_pb2.Status.FromString(value).details:
                info = error_details_pb2.ErrorInfo()
                if detail.Unpack(info) and info.domain == DOMAIN:
                    return info
    return None


def from_status(failure: Any, address: str, timeout: float) -> TonariError:
    """The error that the server raised, or one that says what gRPC ran into."""
    code, text = failure.code(), failure.details() or ""
    if info := error_info(failure):
        return _BY_REASON.get(info.reason, TonariError)(text)
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return errors.DeadlineExceededError(
            f"{address} did not answer within {timeout:g} s. Raise the timeout, or ask for less."
        )
    if code is grpc.StatusCode.CANCELLED:
        return errors.OverloadedError(
            f"{address} is overloaded: it dropped the call unread. Try again later."
        )
    if code is grpc.StatusCode.UNAVAILABLE and "backend unhealthy" in text:
        return errors.UnavailableError(
            f"{address} is not serving: it is stopping, or is a router that reaches no shard. "
            f"Its log says why."
        )
    if code is grpc.StatusCode.UNAVAILABLE:
        return errors.UnavailableError(
            f"Cannot reach a Tonari server at {address}. Check that it is running, and that both "
            f"ends agree on TLS. gRPC says: {text}"
        )
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in text:
        return errors.LimitError(
            f"A message is past the size limit (a server's is --max-message-mb): {text}"
        )
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return errors.OverloadedError(f"{address} is overloaded: {text}")
    if code is grpc.StatusCode.UNIMPLEMENTED:
        text += " (it may be an older release of Tonari, or another service)"
    # A proxy in front of the server sends no ErrorInfo.
    kind = _BY_CODE.get(code, TonariError)
    return kind(f"{address} failed the call with {code.name}: {text}")


def too_old_error(
    failure: Any, error: TonariError, request: Any, address: str
) -> TonariError | None:
    """The error to raise if the server does not know a field, and nor do its replicas."""
    if not (info := error_info(failure)):
        return None
    if ALL_FIELDS_KNOWN not in info.metadata:
        return ignored_error(request, address)
    return error if info.metadata[ALL_FIELDS_KNOWN] == "false" else None


def ignored_error(request: Any, address: str) -> TonariError | None:
    """Of a call that the first release answered."""
    if not (field := newer_field(request)):
        return None
    return UnknownFieldError(
        f"The server at {address} is an older release, which ignores {field}. "
        f"Upgrade the server, or leave that option out."
    )
