"""The steps of a sharded build that any worker can run.

Each writes to a new folder and returns it, so that running one twice, even at once, does no harm.
"""

import pickle
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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

    folder: Path
    rows: int
    dimensions: int
    name: str
    format: str
    findings: Findings
    rows_by_shard: list[int]
    key_bytes: int


@dataclass(frozen=True)
class Gathered:
    """One shard's vectors and keys, staged in a folder."""

    folder: Path
    kept: NDArray[np.int64]
    """For each of its rows, how many were read before it, dropped or not."""
    dropped: NDArray[np.int64]
    columns: dict[str, Column]
    notes: tuple[str, ...]


def _new_folder(work: Path) -> Path:
    if not work.is_dir():
        raise BuildError(f"A worker cannot see {work}. All must share the index's file system.")
    return Path(tempfile.mkdtemp(dir=work))


def split(work: Path, options: ReadOptions, shards: int, source: object) -> Piece:
    folder, opened = _new_folder(work), open_source(source, options)
    rows, dimensions, key_bytes, counts = 0, 0, 0, [0] * shards
    with ExitStack() as stack:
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
    about = opened.name, opened.format, opened.findings
    return Piece(folder, rows, dimensions, *about, counts, key_bytes)


def gather(
    work: Path, name: str, options: ReadOptions, as_given: bool, pieces: Sequence[Piece], shard: int
) -> Gathered:
    """Writes one shard's vectors and keys. A repeated key is in one shard, so it is found here."""
    folder, read_rows = _new_folder(work), []

    def chunks() -> Chunks:
        before = 0
        for piece in pieces:
            with (piece.folder / str(shard)).open("rb") as file:
                while file.peek(1):
                    chunk: Chunk = pickle.load(file)
                    read_rows.append(chunk.attributes[_ROW] + before)
                    yield replace(chunk, attributes={**chunk.attributes, _ROW: read_rows[-1]})
            before += piece.rows

    findings = replace(pieces[0].findings, notes=[], aliases=[])
    source = Source(f"Shard {shard} of {name}", pieces[0].format, chunks(), findings)
    if not any((piece.folder / str(shard)).stat().st_size for piece in pieces):
        raise BuildError(f"{name} has too few rows: shard {shard} gets none. Use fewer --shards.")
    read = ingest(source, replace(options, limit=None), folder, as_given=as_given)
    kept = read.attributes.pop(_ROW)
    write_key_table(folder, "keys", read.keys)
    dropped = np.setdiff1d(np.concatenate(read_rows), kept, assume_unique=True)
    return Gathered(folder, kept, dropped, source_columns(read.attributes), read.notes)


def make_search(work: Path, goal: Goal, samples: Samples, gathered: Path) -> tuple[Path, Tuned]:
    """The folder holds the shard's search files, and links to its vectors."""
    folder = _new_folder(work)
    for name in (matrix_file(goal.as_given), NORMS):
        (folder / name).symlink_to(gathered / name)
    with within_quota():
        return folder, Tuner(folder, goal, samples, silently).tune()
