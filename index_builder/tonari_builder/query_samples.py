"""The vectors that will be asked with: the users', which are stored, and any sample queries."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tonari._core.values import Floats
from tonari_builder.paging import ROW_FILES
from tonari_builder.threads import batches
from tonari_builder.training.drawing import Samples
from tonari_index.format.files import Files, write_array
from tonari_index.format.keys import write_key_table
from tonari_index.format.layout import SOURCE_ROWS, USERS, owner
from tonari_index.format.manifest import Manifest
from tonari_index.format.units import NORMS, matrix_file
from tonari_index.format.users.histories import UserHistories, write_histories
from tonari_index.search.inputs import LONGEST, SHORTEST
from tonari_index.search.metrics import METRICS
from tonari_index.search.vectors import Vectors, read_vectors
from tonari_sources.errors import SourceError
from tonari_sources.formats import without_unused_encoding
from tonari_sources.ingest import Ingested, ingest
from tonari_sources.reader import ROW_NUMBERS, KeySource, ReadOptions
from tonari_sources.vectors.implicit_models import is_implicit, user_factors

# Of each kind: half to fit a rule on, and half to measure it.
SAMPLED = 1_000
# The mean of fewer users would show too much of one who is forgotten.
MIN_FOR_MEAN = 20
ROWS_PER_WRITE = 4_096
SAMPLES = "samples.{}.npy"
"""A live index keeps its samples in these files, to measure its compactions by."""
USERS_NOTE = "Users: "
"""Starts each of a manifest's notes on the source of its users."""
_ADVICE = {
    "--keys": "--user-keys",
    "Name the vectors' with --array": "Save one of them in a file of its own",
    "Name it with --key-column": "Rename it to 'key'",
    "Name them with --vector-columns.*?'dim_[*]'": "Save only the keys and the vectors",
}


@dataclass(frozen=True, kw_only=True)
class QuerySources:
    """Where users and sample queries are read from: any source of items, or `None`."""

    users: object
    user_keys: KeySource
    sample_queries: object
    encoding: str | None
    drop_invalid: bool

    def stage(self, manifest: Manifest, places: Sequence[Path]) -> tuple[Manifest, Samples]:
        """Writes the users into the index's folder, or divides them among its shards'."""
        samples = {}
        with tempfile.TemporaryDirectory(dir=places[0]) as name:
            folder = Path(name)
            if isinstance(self.users, UserHistories):
                _write_histories(self.users, places)
                count, recipe = len(self.users.users), self.users.recipe
                manifest = replace(manifest, histories=count, recipe=recipe)
            elif self.users is not None:
                read = self._read("--users", self.users, self.user_keys, folder, manifest)
                notes = [*manifest.notes, *(USERS_NOTE + it for it in read.notes)]
                samples["user"] = _sample(folder)
                is_crowd = len(samples["user"]) >= MIN_FOR_MEAN
                usual = samples["user"].mean(0, np.float64).tolist() if is_crowd else []
                manifest = replace(manifest, users=len(read.keys), usual_user=usual, notes=notes)
                _write_users(read.keys, folder, places)
            if self.sample_queries is not None:
                self._read("--sample-queries", self.sample_queries, ROW_NUMBERS, folder, manifest)
                samples["vector"] = _sample(folder)
        return manifest, samples

    def _read(
        self, flag: str, source: object, keys: KeySource, folder: Path, manifest: Manifest
    ) -> Ingested:
        dimensions, as_given = manifest.dimensions, METRICS[manifest.metric].is_distance
        try:
            if is_implicit(source):
                source, keys = user_factors(source), ROW_NUMBERS if keys is None else keys
            options = ReadOptions(keys=keys, encoding=self.encoding, drop_invalid=self.drop_invalid)
            options = without_unused_encoding(source, options)
            read = ingest(
                source, options, folder, zeros="which stand for no vector", as_given=as_given
            )
        except SourceError as error:
            raise SourceError(f"{flag}: {_advised(str(error))}") from error
        if read.dimensions != dimensions:
            remedy = "Both must come from one model."
            if read.dimensions == dimensions - 1 and read.format in ("csv", "glove"):
                remedy = "Its first column was read as keys. If it has none, save it as .npy."
            raise SourceError(
                f"{flag} has vectors of {read.dimensions:,} dimensions, and the items have "
                f"{dimensions:,}. {remedy}"
            )
        return read


def write_samples(folder: Path, samples: Samples) -> None:
    for name, vectors in samples.items():
        np.save(folder / SAMPLES.format(name), vectors)


def read_samples(folder: Path) -> Samples:
    return {it.name.split(".")[1]: np.load(it) for it in sorted(folder.glob(SAMPLES.format("*")))}


def _advised(message: str) -> str:
    """A reader's advice names the options of the items' source, which do not reach this one."""
    for old, new in _ADVICE.items():
        message = re.sub(old, new, message)
    return message


def usable_rows(vectors: Vectors) -> NDArray[np.bool_]:
    """Marks the rows that a query could be made of."""
    return (vectors.norms > SHORTEST) & (vectors.norms < LONGEST) | vectors.as_given


def _sample(folder: Path) -> Floats:
    vectors = read_vectors(Files(folder, None, ROW_FILES))
    usable = np.flatnonzero(usable_rows(vectors))
    rows = np.random.default_rng(0).choice(usable, min(SAMPLED, len(usable)), replace=False)
    return vectors.values(rows.astype(np.int32))


def _owners(users: Sequence[str], shards: int) -> NDArray[np.int32]:
    return np.fromiter((owner(user, shards) for user in users), np.int32, len(users))


def _write_histories(histories: UserHistories, places: Sequence[Path]) -> None:
    if histories.times is not None:
        # A file in local time may seem to reach past now, and what is recorded next must follow it.
        histories = replace(histories, times=histories.times.clip(max=int(time.time())))
    if len(places) == 1:
        write_histories(places[0], histories)
        return
    owners = _owners(histories.users, len(places))
    numbered = replace(histories, source_rows=np.arange(len(owners)))
    for shard, place in enumerate(places):
        write_histories(place, numbered.only(owners == shard))


def _write_users(keys: list[str], staged: Path, places: Sequence[Path]) -> None:
    vectors = read_vectors(Files(staged, None, ROW_FILES))
    matrix = matrix_file(vectors.as_given)
    if len(places) == 1:
        write_key_table(places[0], f"{USERS}keys", keys)
        for name in (matrix, NORMS):
            (staged / name).rename(places[0] / (USERS + name))
        return
    owners = _owners(keys, len(places))
    for shard, place in enumerate(places):
        rows = np.flatnonzero(owners == shard)
        write_key_table(place, f"{USERS}keys", [keys[row] for row in rows.tolist()])
        np.save(place / (USERS + SOURCE_ROWS), rows)
        np.save(place / (USERS + NORMS), vectors.norms[rows])
        parts = map(vectors.stored, batches(rows.astype(np.int32), ROWS_PER_WRITE))
        write_array(place / (USERS + matrix), len(rows), parts)
