"""What file locks do for a directory on disk, done by leases in the pointer of one in a bucket."""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import xxhash

from tonari.errors import TonariError
from tonari_index.buckets import BucketDirectory
from tonari_index.buckets.pointer import COMPACTOR, LOG, Pointer
from tonari_index.format.directory import Directory
from tonari_index.storage.faults import BucketError
from tonari_sources.errors import BuildError

# Clocks that differ can only waste work: the conditional write decides who publishes.
LEASE_SECONDS, RENEWED_AFTER, LOOK_SECONDS = 30.0, 10.0, 1.0


class LostLeaseError(BuildError):
    """Another compactor has taken over."""


@contextmanager
def sole_compactor(directory: Directory, waits: Callable[[], bool] | None = None) -> Iterator[bool]:
    """Makes this the one compactor of all machines, and keeps the directory up to date meanwhile.

    It takes over from any other, unless it `waits`. If that gives up, this yields `False`.
    """
    if not isinstance(directory, BucketDirectory):
        yield True
        return
    # Whoever had it here has ended, since this holds the cache's lock of compaction.
    here = xxhash.xxh3_64_hexdigest(f"{socket.gethostname()} {directory.path}".encode())
    name = f"{COMPACTOR}.{here}.{secrets.token_hex(8)}"

    def taken(old: Pointer) -> Pointer | None:
        if waits and any(here not in it for it in old.holders(COMPACTOR)):
            return None
        others = {it: end for it, end in old.leases.items() if not it.startswith(COMPACTOR)}
        return _extended(replace(old, leases=others), name)

    while not directory.change(taken):
        if not (waits and waits()):
            yield False
            return
    directory.lease = name
    try:
        with _renewing(directory, name):
            yield True
    finally:
        directory.lease = ""


def check_sole_compactor(directory: BucketDirectory, pointer: Pointer) -> None:
    if directory.lease and directory.lease not in pointer.leases:
        raise LostLeaseError(f"Another compaction of {directory} has taken over from this one.")


@contextmanager
def holding_log(directory: Directory) -> Iterator[None]:
    """Keeps other machines' compactors from trimming the log, if this one may write."""
    name = f"{LOG}.{secrets.token_hex(8)}"

    def taken(old: Pointer) -> Pointer:
        kept = {*old.holders(LOG), *(it for it in old.leases if not it.startswith(LOG))}
        return _extended(replace(old, leases={it: old.leases[it] for it in kept}), name)

    if isinstance(directory, BucketDirectory) and directory.is_published():
        try:
            directory.change(taken)
        except BucketError:
            pass
        else:
            with _renewing(directory, name):
                yield
            return
    yield


def may_trim(directory: Directory, turn: int | None) -> bool:
    """Says that no other machine holds the log, or has published a build since that turn."""
    if not isinstance(directory, BucketDirectory):
        return True
    directory.look()
    return directory.turn() == turn and not directory.pointer.holders(LOG)


def _extended(pointer: Pointer, name: str) -> Pointer:
    return replace(pointer, leases=pointer.leases | {name: time.time() + LEASE_SECONDS})


@contextmanager
def _renewing(directory: BucketDirectory, name: str) -> Iterator[None]:
    ended = threading.Event()

    def renewed(old: Pointer) -> Pointer | None:
        is_due = name in old.leases and (
            time.time() > old.leases[name] - LEASE_SECONDS + RENEWED_AFTER
        )
        return _extended(old, name) if is_due else None

    def released(old: Pointer) -> Pointer | None:
        others = {it: end for it, end in old.leases.items() if it != name}
        return replace(old, leases=others) if name in old.leases else None

    def keep() -> None:
        while not ended.wait(LOOK_SECONDS):
            with suppress(TonariError):
                directory.change(renewed, is_patient=False)

    (keeper := threading.Thread(target=keep, name="lease", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()
        with suppress(TonariError):
            directory.change(released, is_patient=False)
