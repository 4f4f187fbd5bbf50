"""The steps of a sharded build that any worker can run.

Each sends on a new parcel of files, so that running one twice, even at once, does no harm.
"""

import pickle
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tonari_builder.sharding.exchange import Exchange, Parcel
from tonari_builder.threads import within_quota
from tonari_builder.training.drawing import Samples
from tonari_builder.training.tuning import Goal, Tuned, Tuner
from tonari_index.format.attributes.columns import Column
from tonari_index.format.keys import write_key_table
from tonari_index.format.layout import owner
from tonari_index.format.units import NORMS, matrix_file
from tonari_sources.errors import BuildError
from tonari_sources.formats import Source, open_source
from tonari_sources.ingest import check_rows, ingest
from tonari_sources.items import source_columns
from tonari_sources.progress import silently
from tonari_sources.reader import Chunk, Chunks, Findings, ReadOptions

_ROW = " row"
"""While a shard is gathered, this attribute carries the number of each row in the source."""


@dataclass(frozen=True)
class Piece:
    """A source, or one part of it, split by shard."""

    parcel: Parcel
    rows: int
    dimensions: int
    name: str
    format: str
    findings: Findings
    rows_by_shard: list[int]
    key_bytes: int


@dataclass(frozen=True)
class Gathered:
    """One shard's vectors and keys."""

    parcel: Parcel
    kept: NDArray[np.int64]
    """For each of its rows, how many were read before it, dropped or not."""
    dropped: NDArray[np.int64]
    columns: dict[str, Column]
    notes: tuple[str, ...]


def split(work: Exchange, options: ReadOptions, shards: int, source: object) -> Piece:
    rows, dimensions, key_bytes, counts = 0, 0, 0, [0] * shards
    with work.scratch() as folder, ExitStack() as stack:
        opened = open_source(source, options)
        # These pickles pass between this build's own tasks, and are gone before it is published.
        files = [stack.enter_context((folder / str(it)).open("wb")) for it in range(shards)]
        for chunk in stack.enter_context(closing(opened.chunks)):
            check_rows(opened.name, rows, chunk, options.drop_invalid)
            owners = np.array([owner(key, shards) for key in chunk.keys])
            for shard in np.unique(owners).tolist():
                own = np.flatnonzero(owners == shard)
                attributes = {name: values[own] for name, values in chunk.attributes.items()}
                keys = [chunk.keys[at] for at in own.tolist()]
                part = Chunk(keys, chunk.vectors[own], attributes | {_ROW: own + rows})
                pickle.dump(part, files[shard], pickle.HIGHEST_PROTOCOL)
                counts[shard] += len(own)
            key_bytes += len("".join(chunk.keys).encode())
            rows, dimensions = rows + len(chunk.keys), chunk.vectors.shape[1]
        stack.close()
        parcel = work.send(folder)
    about = opened.name, opened.format, opened.findings
    return Piece(parcel, rows, dimensions, *about, counts, key_bytes)


def gather(
    work: Exchange,
    name: str,
    options: ReadOptions,
    as_given: bool,
    pieces: Sequence[Piece],
    shard: int,
) -> Gathered:
    """Writes one shard's vectors and keys. A repeated key is in one shard, so it is found here."""
    read_rows = []

    def chunks(folder: Path) -> Chunks:
        before, path = 0, folder / str(shard)
        for piece in pieces:
            work.borrow(piece.parcel, [path.name], folder)
            with path.open("rb") as file:
                while file.peek(1):
                    chunk: Chunk = pickle.load(file)
                    read_rows.append(chunk.attributes[_ROW] + before)
                    yield replace(chunk, attributes={**chunk.attributes, _ROW: read_rows[-1]})
            path.unlink()
            before += piece.rows

    rows = sum(piece.rows_by_shard[shard] for piece in pieces)
    findings = replace(pieces[0].findings, notes=[], aliases=[])
    if not rows:
        raise BuildError(f"{name} has too few rows: shard {shard} gets none. Use fewer --shards.")
    with work.scratch() as folder:
        source = Source(f"Shard {shard} of {name}", pieces[0].format, chunks(folder), findings)
        read = ingest(source, replace(options, limit=None), folder, as_given=as_given)
        write_key_table(folder, "keys", read.keys)
        parcel = work.send(folder)
    kept = read.attributes.pop(_ROW)
    dropped = np.setdiff1d(np.concatenate(read_rows), kept, assume_unique=True)
    return Gathered(parcel, kept, dropped, source_columns(read.attributes), read.notes)


def make_search(
    work: Exchange, goal: Goal, samples: Samples, gathered: Parcel
) -> tuple[Parcel, Tuned]:
    """Makes the files that search a shard's vectors."""
    with work.scratch() as folder, within_quota():
        work.borrow(gathered, vectors := (matrix_file(goal.as_given), NORMS), folder)
        tuned = Tuner(folder, goal, samples, silently).tune()
        return work.send(folder, but=vectors), tuned
