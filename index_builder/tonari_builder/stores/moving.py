"""Copying what an index has in its store: to another store, or for a copy of the index."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tonari.errors import SetStoreError, TonariError
from tonari_builder import publish
from tonari_builder.live.compaction import awaiting_turn
from tonari_builder.stores.recovering import Location
from tonari_index.buckets import directory_at
from tonari_index.changes.log import open_log
from tonari_index.changes.log.fit import RETIRED, check_fit
from tonari_index.changes.log.note import checked_head, retire
from tonari_index.changes.log.records import BYTES_PER_READ, END, Head
from tonari_index.dumps import open_dumper
from tonari_index.dumps.chain import chained
from tonari_index.dumps.dump import Dump, Dumper, has_users, load_sets, load_users
from tonari_index.format.directory import POINTER_LOCK, Directory, version_number
from tonari_index.sets import open_store
from tonari_index.sets.binding import ARRIVING, MOVED
from tonari_index.sets.identity import new_identity
from tonari_index.sets.store import SetStore
from tonari_sources.errors import BuildError


def move(path: Location, to: Location, *, sets: Location | None = None) -> list[str]:
    """Moves an index's key sets, histories and log from `sets` to `to`, and returns notes.

    Whatever still uses the old store is refused from then on. If cut short, it may be run again.
    """
    directory = directory_at(path)
    directory.history()
    old, new = open_store(directory, sets), open_store(directory, to)
    if old.place == new.place:
        raise _same_store(directory, old)
    old_log, arriving = open_log(old), ARRIVING + old.place
    if new.mark() != arriving or old.mark() != MOVED + new.place:
        old.binding.refuse_copy()
        _check(directory, old, new)
        _refuse_occupied(new)
    before = "" if (mark := old.mark()).startswith(MOVED) else mark
    with publish.staging(directory), publish.holding_log(directory):
        new.mark(arriving)
        if old.mark() == arriving:
            old.mark(before)
            raise _same_store(directory, old)
        try:
            # From here on the old store takes no change to a set or a history.
            old.mark(MOVED + new.place)
            if old_log.read(END)[0].id != RETIRED:
                _move_contents(old, new)
        except TonariError:
            with suppress(SetStoreError):
                if old_log.read(END)[0].id != RETIRED:
                    old.mark(before)
            raise
        new.binding.rebind()
        # No later `forget` would reach them there.
        open_dumper(old).erase_histories()
    cure = "without --sets" if new.binding.is_beside else f"with --sets {new.place}"
    return [f"{directory.name} has moved to {new.place}. Restart its servers {cure}."]


def fork(path: Location, *, sets: Location | None = None, to: Location | None = None) -> list[str]:
    """Makes a copy of a directory an index of its own, and returns notes.

    It starts with the original's key sets, histories and changes, which are read from `sets` and
    kept in `to` or, by default, in the same store. The original is not touched.
    """
    directory = directory_at(path)
    directory.history()
    old, identity = open_store(directory, sets), new_identity()
    new = open_store(directory, sets if to is None else to, identity)
    old.binding.check()
    _check(directory, old, new)
    with publish.staging(directory) as staged, awaiting_turn(directory):
        history = directory.history()
        if not (old.binding.is_beside and new.binding.is_beside):
            _refuse_occupied(new)
            (target := open_dumper(new)).clear()
            with open_dumper(old).dumping() as dump:
                _copy(dump, target)
        with FileLock(directory.path / POINTER_LOCK):
            if directory.history() != history:
                raise BuildError(f"{directory} was rolled back meanwhile. Try again.")
            kept = [it for it in history if it in directory.stored()]
            publish.point_to(directory, [_renamed(directory, it, staged, identity) for it in kept])
        new.binding.rebind()
    return [f"{directory.name} is now an index of its own, in {new.place}."]


def _same_store(directory: Directory, old: SetStore) -> BuildError:
    return BuildError(f"{directory.name} would stay in {old.place}. Give another store as --to.")


def _check(directory: Directory, old: SetStore, new: SetStore) -> None:
    def check_version(name: str) -> None:
        if (manifest := directory.manifest(name)).live:
            new.check_durable()
            checked_head(directory, log := open_log(old), manifest)
            check_fit(directory, manifest, log)

    directory.with_current(check_version)
    if old.check_forgets():
        new.check_durable()


def _refuse_occupied(store: SetStore) -> None:
    if store.mark().startswith((MOVED, ARRIVING)):
        return
    with open_dumper(store).dumping() as dump:
        if (head := dump.freeze()).id == RETIRED:
            head = Head()
        if head.position or next(dump.sets(), None) or has_users(dump):
            raise BuildError(
                f"{store.place} already holds key sets or changes under this index's identity. "
                f"Name another store or, if this directory is a copy, use `tonari store fork`."
            )


def _move_contents(old: SetStore, new: SetStore) -> None:
    (target := open_dumper(new)).clear()
    new.mark(ARRIVING + old.place)
    with open_dumper(old).dumping() as dump:
        head = _copy(dump, target)
        # Items may be written until the very moment at which the log is retired.
        while head.id and not retire(open_log(old), head, new.place):
            head = _copy_log(dump, target, head.position)


def _copy(dump: Dump, target: Dumper) -> Head:
    head = _copy_log(dump, target, None)
    load_sets(target, dump.sets())
    load_users(target, dump.histories(), dump.marks())
    return head


def _copy_log(dump: Dump, target: Dumper, position: int | None) -> Head:
    head, some, size = dump.freeze(), [], 0
    start = head.trimmed if position is None else position
    for entry, record in chained(dump.entries, start, None, head.position):
        some.append(entry)
        if (size := size + len(entry.data)) > BYTES_PER_READ or record.end >= head.position:
            target.add_entries(some)
            some, size = [], 0
    if head.id:
        target.set_head(head)
    return head


def _renamed(directory: Directory, name: str, staged: Path, identity: str) -> str:
    """Stores a version again under another identity, and gives its new folder's name."""
    manifest, folder = directory.manifest(name), directory.fetch(name)
    for file in manifest.files:
        (staged / file).parent.mkdir(parents=True, exist_ok=True)
        publish.link([folder / file], (staged / file).parent)
    checksum = manifest.identified(identity, name).write(staged)
    new = f"{version_number(name)}-{checksum}"
    for path in (*staged.rglob("*"), staged):
        publish.sync(path)
    staged.rename(directory.folder(new))
    publish.sync(staged.parent)
    return new
