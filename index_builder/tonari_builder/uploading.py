"""Changing an index in a bucket: its files first, and then the pointer, by a conditional write."""

import secrets
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tonari.errors import TonariError, quote_some
from tonari_builder import leases
from tonari_index.buckets import BucketDirectory
from tonari_index.buckets.pointer import FILES, SCRATCH, WORK, Pointer, content_name, is_own
from tonari_index.format.directory import Directory, version_number
from tonari_index.format.files import fingerprint
from tonari_index.format.manifest import MANIFEST, Manifest
from tonari_index.storage.bucket import ABSENT, for_each_file
from tonari_index.storage.faults import ConflictError
from tonari_sources.errors import BuildError


def overtaken(directory: Directory) -> BuildError:
    return BuildError(
        f"Another build or a rollback has changed {directory} meanwhile, so this one is refused, "
        f"and nothing of it is published. Run it again if it is still wanted."
    )


def prepare(directory: BucketDirectory) -> None:
    """Refuses at once a place where the build would be refused at its end, or not be safe."""
    bucket = directory.bucket
    if not directory.is_published():
        foreign = (it.name for it in bucket.listing() if it.size and not is_own(it.name))
        if others := sorted({it.partition("/")[0] for it in foreign}):
            raise BuildError(
                f"{directory} is not an index, and holds {quote_some(others)}. Name a new address."
            )
    bucket.write(trial := f"{FILES}/{next_turn(directory)}/{secrets.token_hex(8)}-1", b"1", ABSENT)
    try:
        with suppress(ConflictError):
            bucket.write(trial, b"2", ABSENT)
            raise BuildError(
                f"The service that holds {directory} ignores conditional writes, so one build "
                f"could undo another. Upgrade it, or use another."
            )
    finally:
        with suppress(TonariError):
            bucket.delete([trial])


def next_turn(directory: Directory) -> int:
    return (directory.began_at or 0) + 1


def upload(directory: BucketDirectory, versions: Sequence[str]) -> dict[str, list[str]]:
    """Writes the objects of new versions that are in the cache, and gives their names."""
    origin, written, objects = str(next_turn(directory)), dict[str, str](), {}
    for version in versions:
        objects[version] = _upload(directory, directory.folder(version), version, origin, written)
        written |= {it.partition("/")[2]: it for it in objects[version]}
    return objects


def take_turn(
    directory: BucketDirectory,
    history: Callable[[list[str]], list[str]],
    uploaded: Mapping[str, list[str]],
) -> None:
    """Changes the history, unless a build or a rollback has done so since this one began."""
    token = secrets.token_hex(8)

    def taken(old: Pointer) -> Pointer | None:
        if old.taken_by == token:
            return None
        if old.turn != directory.began_at:
            raise overtaken(directory)
        new, objects = history(old.history), {**old.objects, **uploaded}
        return replace(
            old,
            history=new,
            # What a rollback leaves stays until the next build, for calls that are held to it.
            objects={it: objects[it] for it in new} if uploaded else objects,
            turn=max(old.turn + 1, *map(version_number, new)),
            taken_by=token,
            taken_at=time.time(),
        )

    directory.change(taken)
    directory.began_at = directory.turn()


def forestall(directory: BucketDirectory, turn: int) -> bool:
    """Takes the turn after that one and changes nothing, so that whoever wanted it is refused."""
    if not directory.change(lambda it: replace(it, turn=turn + 1) if it.turn == turn else None):
        return False
    if directory.began_at == turn:
        directory.began_at += 1
    return True


def substitute(directory: BucketDirectory, old: str, new: str, folder: Path) -> None:
    """Puts a compaction in the place of the files that it replaces, if those are still kept."""

    def replaced(before: Pointer) -> Pointer | None:
        leases.check_sole_compactor(directory, before)
        if old not in before.history:
            return None
        others = {name: it for name, it in before.objects.items() if name != old}
        history = [new if it == old else it for it in before.history]
        return replace(before, history=history, objects=others | {new: objects})

    if not (known := directory.pointer.by_content(old)):
        return
    objects = _upload(directory, folder, new, old, known)
    # No server that shares the cache starts to download what is here already.
    with directory.cache.locked():
        directory.change(replaced)
        if new in directory.pointer.history and not directory.folder(new).exists():
            folder.rename(directory.folder(new))
    clear(directory)


def clear(directory: BucketDirectory, is_builder: bool = False) -> None:
    """Removes what no version needs from the bucket and the cache. The next writer does too."""
    try:
        current = next(iter(directory.pointer.history), "")
        is_here = current and not directory.cache.lacking(
            current, directory.manifest(current).files
        )
        directory.tidy(current if is_here else "", is_builder)
        # Listed first, so that the pointer knows the origin of each.
        names = [it.name.removeprefix(f"{FILES}/") for it in directory.bucket.listing(FILES)]
        garbage = directory.peek().pointer.garbage(names)
        directory.bucket.delete([f"{FILES}/{it}" for it in garbage])
        if is_builder:
            _clear_work(directory)
    except TonariError as error:
        warnings.warn(f"Old files may be left. {error}", RuntimeWarning, stacklevel=1)


def _clear_work(directory: BucketDirectory) -> None:
    """Removes what the clusters of killed builds left, once those builds' turns are past."""
    found = (SCRATCH.fullmatch(it.name) for it in directory.bucket.listing(WORK))
    directory.bucket.delete([it[0] for it in found if it and int(it["turn"]) <= directory.turn()])


def _upload(
    directory: BucketDirectory, folder: Path, version: str, origin: str, known: Mapping[str, str]
) -> list[str]:
    """Writes the files that are not `known` by their contents. Gives all, from the manifest on."""
    manifest = Manifest.read(folder, version.partition("-")[2])
    files = {MANIFEST: fingerprint(folder / MANIFEST)} | manifest.files
    names = {content_name(it): name for name, it in files.items()}
    sizes = {it: files[name]["size"] for it, name in names.items() if it not in known}
    for_each_file(
        lambda it: directory.bucket.upload(f"{FILES}/{origin}/{it}", folder / names[it]), sizes
    )
    return [known.get(it, f"{origin}/{it}") for it in names]
