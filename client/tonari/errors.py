"""Tonari's errors. A call raises the same class in process and over the wire."""

from collections.abc import Sequence
from typing import ClassVar

# gRPC allows an error about 8 KB, so a message never echoes a whole key list, or a whole long key.
_EXAMPLES = 5
_EXAMPLE_LENGTH = 60


class TonariError(Exception):
    """The base of every error that Tonari raises on purpose."""

    code: ClassVar[str] = "INTERNAL"
    """The name of its gRPC status code."""
    reason: ClassVar[str] = "INTERNAL"
    """The reason in its `google.rpc.ErrorInfo`."""


class InvalidQueryError(TonariError, ValueError):
    """A request cannot mean anything as it stands."""

    code, reason = "INVALID_ARGUMENT", "INVALID_QUERY"


class LimitError(InvalidQueryError):
    """A request is past one of the server's limits. The message names it."""

    reason = "LIMIT_EXCEEDED"


class UnknownKeyError(TonariError, KeyError):
    """An input key is not in the index."""

    code, reason = "NOT_FOUND", "UNKNOWN_KEY"

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class UnknownIndexError(TonariError):
    """The directory holds no index, or the server has none of that name."""

    code, reason = "NOT_FOUND", "UNKNOWN_INDEX"


class UnknownSetError(TonariError):
    """There is no key set of that name."""

    code, reason = "NOT_FOUND", "UNKNOWN_SET"


class UnknownVersionError(TonariError):
    """The index version that a query asked for is not open."""

    code, reason = "FAILED_PRECONDITION", "UNKNOWN_VERSION"


class DamagedIndexError(TonariError):
    """A file of the index is missing or is not what was published. The message names it."""

    code, reason = "DATA_LOSS", "DAMAGED_INDEX"


class NewerFormatError(TonariError):
    """A later release of Tonari wrote what was to be opened."""

    code, reason = "FAILED_PRECONDITION", "NEWER_FORMAT"


class SetStoreError(TonariError):
    """The key sets cannot be read or written."""

    code, reason = "FAILED_PRECONDITION", "SET_STORE"


class UnavailableError(TonariError, ConnectionError):
    """No server could be reached."""

    code, reason = "UNAVAILABLE", "UNAVAILABLE"


class DeadlineExceededError(TonariError, TimeoutError):
    """The answer did not come within the client's timeout."""

    code, reason = "DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED"


class OverloadedError(TonariError):
    """The server shed the call unanswered. Try again later."""

    code, reason = "RESOURCE_EXHAUSTED", "OVERLOADED"


class AuthenticationError(TonariError):
    """The token is missing or wrong."""

    code, reason = "UNAUTHENTICATED", "BAD_TOKEN"


class PermissionDeniedError(TonariError):
    """The token may read, but the call writes."""

    code, reason = "PERMISSION_DENIED", "READ_ONLY_TOKEN"


class SettingsError(TonariError, ValueError):
    """A client or a server cannot start with the settings given."""

    code, reason = "INVALID_ARGUMENT", "INVALID_SETTINGS"


def quote(value: object) -> str:
    """Shows a user's value in a message: short, and with any control character escaped."""
    text = repr(value[: _EXAMPLE_LENGTH + 1] if isinstance(value, str) else value)
    return text if len(text) <= _EXAMPLE_LENGTH else text[:_EXAMPLE_LENGTH] + "..."


def quote_some(values: Sequence[object], most: int = _EXAMPLES) -> str:
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quote, values[:most])) + rest


def unknown_keys(keys: Sequence[str], remedy: str = "") -> UnknownKeyError:
    subject = "Key {} is" if len(keys) == 1 else "Keys {} are"
    return UnknownKeyError(f"{subject.format(quote_some(keys))} not in the index.{remedy}")


def zero_row(key: str) -> InvalidQueryError:
    return InvalidQueryError(
        f"The vector of {quote(key)} is all zeros, so it has no direction to compare."
    )


def wrong_dimensions(given: int, dimensions: int) -> InvalidQueryError:
    return InvalidQueryError(
        f"A vector of {given:,} dimensions was given, but the index has {dimensions:,}. If those "
        f"are ids that pandas made floats of, pass them as ints."
    )


def unknown_version(asked: str, name: str, current: str) -> UnknownVersionError:
    return UnknownVersionError(
        f"Version {quote(asked)} of {quote(name)} is not open. The current one is {current}."
    )
