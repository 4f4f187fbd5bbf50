"""Holding an index to one store, so that no change goes where its servers would not look."""

import fcntl
import os
import shlex
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from tonari.errors import SetStoreError
from tonari_index.format.directory import Directory
from tonari_index.sets.identity import (
    StoreNote,
    identity_of,
    original_of,
    read_store_note,
    write_store_note,
)

SETS_FILE = "sets.sqlite"
MOVED, ARRIVING = "moved to ", "moving from "
"""These start the marks of a store that the index has left, and of one that is being filled."""
# A query that names a set looks at the directory's note and the store's mark this seldom.
TRUSTED_SECONDS = 1.0
LOOKS_FOR_SERVER = 10


class OtherStoreError(SetStoreError):
    """The store works, but is not this index's."""


class Marked(Protocol):
    """A store that keeps, for each index, the place by which that index knows it."""

    place: str
    """Where it is, without any password."""
    is_remote: bool
    argument: str
    """What to type after --sets to name it."""

    def mark(self, new: str | None = None) -> str:
        """Sets the mark, if one is given, and returns it. It is empty if there is none."""


class Binding:
    """Checks each use of a store against the index's note, and writes that on the first change."""

    def __init__(self, directory: Directory, identity: str, store: Marked, is_beside: bool) -> None:
        self.directory, self.identity, self.is_beside = directory, identity, is_beside
        # The store holds this, and its connections close as soon as nothing else holds it.
        self._store: Marked = weakref.proxy(store)
        self._place = "" if is_beside else store.place
        self._accepted: tuple[StoreNote | None] | None = None
        self._claimed: tuple[StoreNote | None] | None = None
        self._trusted_until = 0.0

    def check_read(self, may_wait: bool = True) -> bool:
        """Says whether reading may go on, which it may not if the store has to be asked first."""
        if time.monotonic() >= self._trusted_until:
            self.refuse_cache()
            if self._place and not may_wait:
                return False
            note = self.check()
            self.refuse_mark(mark := self._store.mark() if self._place else "")
            if note and self._store.is_remote and not mark:
                # Redis has lost it, and machines that use another name for it would be refused.
                self._record(note)
            self._trusted_until = time.monotonic() + TRUSTED_SECONDS
        return True

    def refuse_cache(self) -> None:
        """Refuses the file beside a cached copy, which no other machine sees and any may remove."""
        if self.is_beside and self.directory.is_remote:
            raise OtherStoreError(
                f"{self.directory} is in a bucket, and so needs --sets (sets=) for key sets and "
                f"live changes: a Redis or, on one machine, an SQLite file."
            )

    def check_write(self) -> None:
        self.refuse_cache()
        if now := self.directory.as_it_is_now():
            if not now.is_published():
                raise OtherStoreError(f"{now} has been deleted, and so takes no more writes.")
            if identity_of(now) != self.identity:
                raise self._replaced()
        if self._claimed != (self.refuse_copy(),):
            self.claim()

    def refuse_copy(self) -> StoreNote | None:
        """Does what `check` does, and refuses a copy that would take itself for another index."""
        if (note := self.check()) and (original := self._original(note)):
            raise OtherStoreError(
                f"{self.directory} is a copy of {original}, and a change would reach both. "
                f"Write to that one, or make this one independent: `{self.command('fork')}`"
            )
        return note

    def check(self) -> StoreNote | None:
        """Refuses a store that is not the index's. Gives the index's note, if it has one."""
        note = read_store_note(self.directory)
        is_ours = note is not None and note.identity == self.identity
        if self._accepted != (note,):
            if note and not is_ours and self._place and self._was_replaced(note):
                raise self._replaced()
            self._refuse_other_store(note if is_ours else None)
            self._accepted = (note,)
        return note if is_ours else None

    def refuse_mark(self, mark: str) -> None:
        """Refuses a store that the index has left, or has not yet reached."""
        name, place = self.directory.name, self._store.place
        if mark.startswith(MOVED):
            raise OtherStoreError(f"{name} has left {place}: it has {mark}. Pass that as --sets.")
        if mark.startswith(ARRIVING):
            raise OtherStoreError(
                f"{name} is still {mark} to {place}. If `tonari store move` was cut short, run it "
                f"again."
            )

    def claim(self) -> bool:
        """Records that this is the index's store, and says whether the directory now knows it."""
        if (note := self.check()) and self._original(note):
            return True
        if not note:
            self.refuse_if_served()
        self._record(note)
        self._claimed = (note := self.check(),)
        return note is not None

    def claim_if_reachable(self) -> None:
        """Claims a store for an index that can answer without it, and so need not wait for it."""
        try:
            self.claim()
        except OtherStoreError:
            raise
        except SetStoreError:
            with suppress(OSError):
                write_store_note(self.directory, self._note(self._place), is_first=True)

    def rebind(self) -> None:
        """Makes this the index's store, whichever it had. Raises `OSError`."""
        self.refuse_cache()
        note, mark, known_as = read_store_note(self.directory), self._store.mark(), self._place
        is_read_only = not os.access(self.directory.path, os.W_OK)
        if self._store.is_remote and mark and not mark.startswith((MOVED, ARRIVING)):
            # Other machines know a Redis by its mark.
            known_as = mark
        elif self._store.is_remote and note and "://" in note.store and is_read_only:
            known_as = note.store
        if mark != known_as:
            self._store.mark(known_as)
        # A server's own volume may be read-only, and need not change.
        found = note[:2] if note else (identity_of(self.directory), known_as)
        if not is_read_only or found != (self.identity, known_as):
            write_store_note(self.directory, self._note(known_as))

    def serve(self) -> None:
        """Says that a server uses the store beside the index, for as long as this object lives.

        A lock leaves nothing behind, so an index that was only tried out may still go elsewhere.
        """
        with suppress(OSError):
            descriptor = os.open(self.directory.path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def refuse_if_served(self) -> None:
        if self._place and not self.directory.is_remote and self._is_served():
            raise OtherStoreError(
                f"A server keeps the key sets of {self.directory} beside it, and would never "
                f"look in {self._place}. Leave out --sets, or stop that server."
            )

    def command(self, action: str, *more: str) -> str:
        """Spells a command of `tonari store` for this directory and store."""
        sets = ["--sets", self._store.argument] if self._place else []
        return " ".join(["tonari store", action, shlex.quote(str(self.directory)), *sets, *more])

    def _note(self, store: str) -> StoreNote:
        return StoreNote(self.identity, store, str(self.directory))

    def _record(self, note: StoreNote | None) -> None:
        known_as = self._place
        if known_as:
            self.refuse_mark(mark := self._store.mark())
            # Each machine may reach one Redis by another name.
            if self._store.is_remote:
                known_as = note.store if note else mark or known_as
            if mark != known_as:
                with suppress(SetStoreError):
                    self._store.mark(known_as)
        new, is_link = self._note(known_as), self.directory.path.is_symlink()
        # A directory that is read-only goes without.
        with suppress(OSError):
            if note:
                if note != new and not (is_link and note.store == known_as):
                    write_store_note(self.directory, new)
            elif not (found := read_store_note(self.directory)):
                write_store_note(self.directory, new, is_first=True)
            elif found.identity != self.identity and not (is_link or self._was_replaced(found)):
                write_store_note(self.directory, new)

    def _replaced(self) -> OtherStoreError:
        return OtherStoreError(
            f"{self.directory} now holds another index than the one that was opened. Open it "
            f"again, or restart its server."
        )

    def _was_replaced(self, note: StoreNote) -> bool:
        """Says whether another identity in the note is the directory's, and not a leftover."""
        return identity_of(self.directory) == note.identity

    def _refuse_other_store(self, note: StoreNote | None) -> None:
        mark = self._store.mark() if self._place else ""
        self.refuse_mark(mark)
        if not note or note.store == self._place:
            return
        if mark and mark == note.store and not self._is_copy_of(note):
            return
        beside = f"{self.directory}/{SETS_FILE}"
        cure = f"Pass --sets {note.store}" if note.store else "Leave out --sets and TONARI_SETS"
        raise OtherStoreError(
            f"The key sets and changes of {self.directory.name} are kept in "
            f"{note.store or beside}, not in {self._place or beside}. {cure}, or change stores "
            f"with `tonari store move`. If that store is lost for good, go on without it: "
            f"`{self.command('recover')}`"
        )

    def _is_copy_of(self, note: StoreNote) -> bool:
        """Says whether this file was copied from the directory's own, which is still there."""
        with suppress(OSError):
            return (
                not self._store.is_remote
                and self.directory.path.samefile(note.directory)
                and not Path(note.store).samefile(self._place)
            )
        return False

    def _original(self, note: StoreNote) -> str | None:
        is_shared = self._store.is_remote or (self._place and note.store == self._place)
        return original_of(self.directory, note) if is_shared else None

    def _is_served(self) -> bool:
        with suppress(OSError):
            descriptor = os.open(self.directory.path, os.O_RDONLY)
            try:
                # Another process may hold the lock for a moment, to look as this one does.
                for _ in range(LOOKS_FOR_SERVER):
                    with suppress(BlockingIOError):
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        return False
                    time.sleep(0.02)
                return True
            finally:
                os.close(descriptor)
        return False
