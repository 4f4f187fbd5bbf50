"""The addresses of buckets, and of what is in them."""

import os
import re

from tonari.errors import SettingsError

# A Path leaves one slash of the two, or none at the end.
_START = re.compile(r"\s*(s3|gs|az):(?:/+|$)", re.IGNORECASE)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def is_address(place: object) -> bool:
    return isinstance(place, str | os.PathLike) and bool(_START.match(str(os.fspath(place))))


def shown(place: str | os.PathLike[str]) -> str:
    """Gives a path or an address as a message should have it."""
    return spelled(place) if is_address(place) else os.fspath(place)


def spelled(address: str | os.PathLike[str]) -> str:
    """Gives an address's one spelling: `s3://bucket/path`, with no slash at its end."""
    start = _START.match(text := os.fspath(address).strip())
    assert start
    scheme, (bucket, *path) = start[1].lower(), text[start.end() :].split("/")
    is_plain = not re.search(r"[?\x00-\x1f\x7f]", text) and not {".", ".."} & set(path)
    if not (is_plain and _BUCKET.fullmatch(bucket)):
        # It is not shown, as it may hold a secret.
        raise SettingsError(
            f"An address is {scheme}://BUCKET/PATH, with no password, port, query or '..'. The "
            f"credentials and the endpoint are read from the environment."
        )
    return f"{scheme}://" + "/".join(filter(None, (bucket, *path)))
