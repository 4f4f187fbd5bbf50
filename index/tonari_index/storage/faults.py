"""What can go wrong with a bucket, in words that name the cause and hold no secret."""

import os
import re

from tonari.errors import TonariError

_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_TOKEN_SERVICE = re.compile(r"169\.254\.|metadata\.google|/latest/api/token|(?i:token request)")
_SECRET_NAME = re.compile(r"(AWS|AZURE|GOOGLE|SERVICE|IDENTITY)_.*(KEY|SECRET|TOKEN).*", re.I)


class BucketError(TonariError):
    """A bucket is out of reach, does not exist, or refuses what was asked of it."""

    code, reason = "UNAVAILABLE", "UNAVAILABLE"


class BucketAwayError(BucketError):
    """The bucket is out of reach or failing, which may pass."""


class MissingObjectError(BucketError):
    """The bucket answers, and has no such object."""


class ConflictError(BucketError):
    """The object is no longer the one that a read or a write was meant for."""


def explained(error: Exception, address: str, verb: str) -> BucketError:
    """Words obstore's error. Its own text may quote a signed URL, or a reply that echoes a key."""
    kind, text = type(error).__name__, str(error)
    scheme, _, bucket, *_ = address.split("/")
    start, variables = f"Cannot {verb} {address}", _CREDENTIALS[scheme[:-1]]
    status, code = _found(r"status code: (\d{3})", text), _found(r"<Code>(\w+)</Code>", text)
    said = code or f"status {status}"
    if _TOKEN_SERVICE.search(text):
        return BucketError(f"{start}: no credentials were found. Set {variables}.")
    if code in _NO_BUCKET:
        return BucketError(f"{start}: there is no bucket {bucket}. Make it, or check the address.")
    if kind in ("PreconditionError", "AlreadyExistsError") or status == "416":
        return ConflictError(f"{start}: it has been changed meanwhile.")
    if isinstance(error, FileNotFoundError):
        return MissingObjectError(f"{address} does not exist.")
    if code == "AccessDenied":
        return BucketError(
            f"{start}: access is denied. Check what the credentials in {variables} may do."
        )
    if status in ("401", "403") or re.search("Token|AccessKey", code):
        return BucketError(f"{start}: the credentials were refused ({said}). Check {variables}.")
    if "without LOCATION" in text or code == "AuthorizationHeaderMalformed":
        return BucketError(f"{start}: the bucket is in another region. Set AWS_REGION.")
    if status:
        may_pass = status >= "500" or status in ("408", "429")
        fault = BucketAwayError if may_pass else BucketError
        return fault(f"{start}: the service answered {said}.")
    if "BadScheme" in text:
        variable = variables.partition("_")[0] + "_ALLOW_HTTP"
        return BucketError(f"{start}: its endpoint is plain HTTP, which needs {variable}=true.")
    if "HTTP error" in text:
        host = _found(r"https?://(?:[^/\s]*@)?([^/\s?]+)", text) or "the bucket"
        causes = r"(?i)(connection refused|timed ?out|dns error|certificate)"
        cause = _found(causes, text).lower() or "the connection failed"
        return BucketAwayError(f"{start}: {host} is out of reach ({cause}).")
    return BucketError(f"{start}: {_without_secrets(text)}.")


def _found(pattern: str, text: str) -> str:
    return match[1] if (match := re.search(pattern, text)) else ""


def _without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if value and _SECRET_NAME.fullmatch(name):
            text = text.replace(value, f"${name}")
    return re.sub(r'https?://\S+|"[^"]*"', "...", text.partition("\n")[0]).rstrip(". ")
