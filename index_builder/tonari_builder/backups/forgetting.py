"""Taking the forgotten users out of the versions that a backup stores."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.backups.pins import Pins
from tonari_builder.publish import fingerprints
from tonari_builder.query_samples import ROWS_PER_WRITE, SAMPLED, SAMPLES, USERS_NOTE, usable_rows
from tonari_builder.threads import batches
from tonari_index.format.files import Files, write_array
from tonari_index.format.keys import write_key_table
from tonari_index.format.layout import SOURCE_ROWS, USERS, prefix_of
from tonari_index.format.manifest import features_of
from tonari_index.format.units import NORMS, matrix_file
from tonari_index.format.users.histories import (
    HISTORIES,
    UserHistories,
    read_histories,
    write_histories,
)
from tonari_index.format.users.recipe import MAX_INPUTS
from tonari_index.native.kernel import Rows
from tonari_index.search.keyed import StoredRows, read_rows
from tonari_index.search.vectors import Vectors
from tonari_index.sets.histories.recorded import digest_of
from tonari_sources.errors import BuildError

Mask = NDArray[np.bool_]


def leave_out_users(pins: Pins, name: str, forgotten: Collection[str]) -> None:
    """Puts in a pinned version's place one that lacks the users with these digests.

    The same users give the same files, so a later backup copies none of them again.
    """
    manifest = pins.manifests[name]
    if not forgotten or not (manifest.users or manifest.histories):
        return
    try:
        with tempfile.TemporaryDirectory(prefix="tonari-") as folder:
            new = _Rewriting(pins, name, Path(folder), forgotten).manifest
            if new != manifest:
                new = replace(new, built_as=manifest.version_in(name), requires=features_of(new))
                pins.substitute(name, new, Path(folder))
    except OSError as error:
        raise BuildError(
            f"Cannot write the users' files, without the forgotten users, in "
            f"{tempfile.gettempdir()}: {error.strerror or error}. Make room there, or set TMPDIR."
        ) from None


class _Rewriting:
    """Writes into `folder` the files that differ, and describes the result in `manifest`."""

    def __init__(self, pins: Pins, name: str, folder: Path, forgotten: Collection[str]) -> None:
        self.manifest, self._folder, self._forgotten = pins.manifests[name], folder, forgotten
        prefixes = [prefix_of(it) for it in range(len(self.manifest.shards)) or [None]]
        self._parts = [pins.files(name, it) for it in prefixes]
        self._places = [folder / it for it in prefixes]
        for place in self._places:
            place.mkdir(exist_ok=True)
        if self.manifest.users:
            self._rewrite_vectors(pins.files(name, ""))
        if self.manifest.histories:
            self._rewrite_histories()
        # A note on the users' source may name one, even one that the build dropped.
        notes = [it for it in self.manifest.notes if not it.startswith(USERS_NOTE)]
        files = self.manifest.files | fingerprints(folder, {})
        self.manifest = replace(self.manifest, notes=notes, files=files)

    def _rewrite_vectors(self, version: Files) -> None:
        shards = [read_rows(it, USERS) for it in self._parts]
        names = [it.keys.keys_of(it.all_rows()) for it in shards]
        kept = [*map(self._kept, names)]
        if all(it.all() for it in kept):
            return
        self._rewrite_samples(version, shards, kept)
        count = sum(int(it.sum()) for it in kept)
        # From the old mean and everyone else's vectors, a user's own could be worked out.
        usual = _mean([it.vectors for it in shards], kept)
        self.manifest = replace(self.manifest, users=count, usual_user=usual)
        self._drop(USERS, but=HISTORIES)
        numbers = _renumbered([it.source_rows for it in shards], kept)
        for at, place in enumerate(self._places if count else ()):
            vectors, rows = shards[at].vectors, _rows(kept[at])
            write_key_table(place, f"{USERS}keys", compress(names[at], kept[at].tolist()))
            np.save(place / (USERS + NORMS), vectors.norms[rows])
            parts = map(vectors.stored, batches(rows, ROWS_PER_WRITE))
            write_array(place / (USERS + matrix_file(vectors.as_given)), len(rows), parts)
            if (own := numbers[at]) is not None:
                np.save(place / (USERS + SOURCE_ROWS), own)

    def _rewrite_samples(self, version: Files, shards: list[StoredRows], kept: list[Mask]) -> None:
        """Samples have no names, so a user's is known by its values."""
        pairs = zip(shards, kept, strict=True)
        gone = {row.tobytes() for it, own in pairs for row in it.vectors.values(_rows(~own))}
        for name in (it for it in self.manifest.files if fnmatch(it, SAMPLES.format("*"))):
            samples = version.array(name)
            np.save(self._folder / name, samples[[it.tobytes() not in gone for it in samples]])

    def _rewrite_histories(self) -> None:
        shards = [*map(read_histories, self._parts)]
        kept = [self._kept(it.users) for it in shards]
        if all(it.all() for it in kept):
            return
        count = sum(int(it.sum()) for it in kept)
        self.manifest = replace(self.manifest, histories=count)
        self._drop(HISTORIES)
        numbers = _renumbered([it.source_rows for it in shards], kept)
        left = [it.only(own) for it, own in zip(shards, kept, strict=True)]
        for at, place in enumerate(self._places if count else ()):
            write_histories(place, replace(left[at], source_rows=numbers[at]))
        if (name := SAMPLES.format("vector")) in self.manifest.files:
            self._drop(name)
            if len(samples := self._queries_of(left)):
                np.save(self._folder / name, samples)

    def _queries_of(self, shards: list[UserHistories]) -> Floats:
        """Draws sample queries anew, since each of the old ones was made from some user's keys."""
        items, rng, queries = [*map(read_rows, self._parts)], np.random.default_rng(0), []
        for own in shards:
            for user in rng.permutation(len(own.users))[: SAMPLED // len(shards)]:
                places = own.items[own.starts[user] : own.starts[user + 1]][-MAX_INPUTS:]
                keys = [own.keys[it] for it in places]
                weights = self.manifest.recipe.weights(len(keys), 0)
                found = ((it.vectors, it.keys.find(keys)[0]) for it in items)
                total = sum(weights[rows >= 0] @ it.values(rows[rows >= 0]) for it, rows in found)
                queries += [total / weights.sum()] if np.any(total) else []
        return np.array(queries, np.float32)

    def _kept(self, users: Sequence[str]) -> Mask:
        return np.fromiter((digest_of(it) not in self._forgotten for it in users), bool, len(users))

    def _drop(self, start: str, but: str = "/") -> None:
        """Takes out of the manifest the files whose names start so, in any shard."""
        files = {
            name: it
            for name, it in self.manifest.files.items()
            if not (own := name.rpartition("/")[2]).startswith(start) or own.startswith(but)
        }
        self.manifest = replace(self.manifest, files=files)


def _rows(mask: Mask) -> Rows:
    return np.flatnonzero(mask).astype(np.int32)


def _renumbered(
    source_rows: list[NDArray[np.int64] | None], kept: list[Mask]
) -> list[NDArray[np.int64] | None]:
    """Gives each shard's users their places among all who are left."""
    left = [it[own] for it, own in zip(source_rows, kept, strict=True) if it is not None]
    if not left:
        return [None]
    every = np.sort(np.concatenate(left))
    return [every.searchsorted(it) for it in left]


def _mean(shards: list[Vectors], kept: list[Mask]) -> list[float]:
    total, count = np.zeros(shards[0].dimensions), 0
    for vectors, own in zip(shards, kept, strict=True):
        for rows in batches(_rows(own & usable_rows(vectors)), ROWS_PER_WRITE):
            total, count = total + vectors.values(rows).sum(0, np.float64), count + len(rows)
    return (total / count).tolist() if count else []
