"""Each request to a bucket, made by obstore. No other module imports it."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tonari.errors import SettingsError
from tonari_index.storage.faults import BucketError, explained

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta, PutMode
    from obstore.store import ObjectStore

PART_BYTES, PARTS_AT_ONCE = 8 << 20, 4
# S3 takes 10,000.
MAX_PARTS = 9_000
# Retries, and the seconds that one try may take. The pauses between tries add up to about 8 s.
PATIENT, BRIEF = (8, 120), (1, 5)
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_CLIENT_OPTIONS = {
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "timeout"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
}
# These go into a header, and obstore panics if one cannot.
_SENT = re.compile(r".*(KEY_ID|ACCESS_KEY|ACCOUNT_(NAME|KEY)|TOKEN|REGION|ENDPOINT(_URL)?)")


class ObjectInfo(NamedTuple):
    """What a bucket says of one object."""

    name: str
    size: int
    tag: str
    """This changes when its contents do. A conditional read or write names it."""
    modified: float
    """In seconds since the epoch, by the service's clock."""


class Requests(NamedTuple):
    """The requests under one address. Names are paths from there, and an empty one is itself."""

    address: str
    is_patient: bool

    def get(self, name: str, span: tuple[int, int] | None, tag: str) -> tuple[bytes, ObjectInfo]:
        options: GetOptions = {"range": span} if span else {}
        if tag:
            options["if_match"] = _condition(tag)["e_tag"]
        with self._store(name, "read") as (store, key):
            result = store.get(key, options=options)
            info = _info(name, result.meta)
            return bytes(result.bytes()), info

    def head(self, name: str) -> ObjectInfo:
        with self._store(name, "read") as (store, key):
            return _info(name, store.head(key))

    def put(self, name: str, data: bytes, tag: str | None) -> str:
        mode: PutMode = "overwrite" if tag is None else _condition(tag) if tag else "create"
        with self._store(name, "write") as (store, key):
            return _tag(store.put(key, data, mode=mode, use_multipart=False))

    def upload(self, name: str, source: Path | Iterable[Any], size: int) -> None:
        part = max(PART_BYTES, size // MAX_PARTS)
        with self._store(name, "write") as (store, key):
            store.put(key, source, chunk_size=part, max_concurrency=PARTS_AT_ONCE)

    def listing(self, folder: str) -> list[ObjectInfo]:
        start = len(own) + 1 if (own := self._key("")) else 0
        with self._store(folder, "list") as (store, key):
            pages = store.list(key or None, chunk_size=1_000)
            return [_info(it["path"][start:], it) for page in pages for it in page]

    def delete(self, names: Sequence[str]) -> None:
        with self._store("", "delete from") as (store, _):
            store.delete([self._key(it) for it in names])

    def _key(self, name: str) -> str:
        return "/".join(filter(None, (*self.address.split("/")[3:], name)))

    @contextmanager
    def _store(self, name: str, verb: str) -> Iterator[tuple["ObjectStore", str]]:
        try:
            from obstore.exceptions import BaseError
        except ImportError:
            raise SettingsError(
                f"{self.address} is in a bucket, which needs obstore, and that is not installed. "
                'In a clone of Tonari, run: pip install ".[buckets]"'
            ) from None
        root = "/".join(self.address.split("/")[:3])
        prefix = _PREFIXES[root[:2]]
        settings = tuple((it, os.environ[it]) for it in os.environ if it.startswith(prefix))
        try:
            yield _connect(root, self.is_patient, settings), self._key(name)
        except (BaseError, FileNotFoundError, ValueError) as error:
            raise explained(error, f"{self.address}/{name}".rstrip("/"), verb) from None


# None is ever dropped: in a forked child, that would close its parent's connections.
@functools.cache
def _connect(root: str, is_patient: bool, settings: tuple[tuple[str, str], ...]) -> "ObjectStore":
    from obstore.store import from_url

    for name, value in settings:
        if _SENT.fullmatch(name) and not value.isprintable():
            raise BucketError(f"{name} holds a line break or another control character. Remove it.")
    retries, seconds = PATIENT if is_patient else BRIEF
    # Any options that are given displace all those that obstore would read from the environment.
    own = {name.removeprefix(_PREFIXES[root[:2]]).lower(): it for name, it in settings}
    options: Any = {"timeout": f"{seconds}s"} | {it: own[it] for it in own.keys() & _CLIENT_OPTIONS}
    return from_url(
        root,
        client_options=options,
        retry_config={"max_retries": retries, "backoff": {"max_backoff": timedelta(seconds=3)}},
    )


def _info(name: str, meta: "ObjectMeta") -> ObjectInfo:
    return ObjectInfo(name, meta["size"], _tag(meta), meta["last_modified"].timestamp())


def _tag(meta: Any) -> str:
    """Google's conditions go by an object's version, and the others' by its ETag."""
    return f"{meta['e_tag'] or ''} {meta['version'] or ''}"


def _condition(tag: str) -> Any:
    e_tag, _, version = tag.rpartition(" ")
    return {"e_tag": e_tag} | ({"version": version} if version else {})
