"""Hands out the tasks of a sharded build, and assembles what they wrote into one version."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from tonari_builder.sharding import joins, tasks
from tonari_builder.sharding.exchange import Exchange, exchange_for
from tonari_builder.sharding.tasks import Gathered, Piece
from tonari_builder.spec import BuildSpec
from tonari_builder.training.tuning import with_searches
from tonari_cluster.executors import executor
from tonari_index.format.attributes.columns import write_attributes
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, write_key_table
from tonari_index.format.layout import SOURCE_ROWS, folder_name
from tonari_index.format.manifest import Manifest
from tonari_index.format.units import NORMS, matrix_file
from tonari_sources.errors import SourceError
from tonari_sources.formats import parts_of
from tonari_sources.ingest import Extent

T = TypeVar("T")
R = TypeVar("R")


def build_shards(
    spec: BuildSpec, directory: Directory, folder: Path, shards: int, scheduler: str | None
) -> Manifest:
    with exchange_for(directory, folder, scheduler is not None) as work:
        return _build(spec, work, folder, shards, scheduler)


def _build(
    spec: BuildSpec, work: Exchange, folder: Path, shards: int, scheduler: str | None
) -> Manifest:
    is_file, parts = isinstance(spec.source, str | os.PathLike), parts_of(spec.source, spec.options)
    places = [folder / folder_name(shard) for shard in range(shards)]
    for place in places:
        place.mkdir()
    # Without a cluster, one shard at a time: each already uses every core.
    with nullcontext() if scheduler is None else executor(scheduler) as pool:
        split = partial(tasks.split, work, spec.options, shards)
        # A single source is read here, as it may be an object, or a file that only we can see.
        pieces = _run(spec, "Splitting", split, parts, pool if len(parts) > 1 else None)
        name = Path(str(spec.source)).absolute().name if is_file else pieces[0].name
        dimensions = _dimensions(name, pieces)
        goal = replace(spec.goal, memory=_shard_memory(spec, pieces, dimensions, pool is None))
        # The workers need no aliases, of which there may be millions.
        light = [replace(it, findings=replace(it.findings, aliases=[])) for it in pieces]
        options = replace(spec.options, keys=None)
        gather = partial(tasks.gather, work, name, options, spec.goal.as_given, light)
        gathered = _run(spec, "Gathering", gather, range(shards), pool)
        for piece in pieces:
            work.discard(piece.parcel)
        for place, own in zip(places, gathered, strict=True):
            work.take(own.parcel, [it for it in own.parcel.sizes if it.startswith("keys.")], place)
        counts = [len(it.kept) for it in gathered]
        manifest = spec.manifest(name, pieces[0].format, sum(counts), dimensions)
        manifest = _join(spec, places, gathered, pieces, manifest)
        manifest, samples = spec.stage_queries(manifest, folder, places)
        make_search = partial(tasks.make_search, work, goal, samples)
        searches = _run(spec, "Building shards", make_search, [it.parcel for it in gathered], pool)
    dropped, shards_of = np.sort(np.concatenate([it.dropped for it in gathered])), defaultdict(list)
    for shard, (own, (search, tuned)) in enumerate(zip(gathered, searches, strict=True)):
        work.take(search, search.sizes, places[shard])
        work.take(own.parcel, (matrix_file(spec.goal.as_given), NORMS), places[shard])
        np.save(places[shard] / SOURCE_ROWS, own.kept - dropped.searchsorted(own.kept))
        for note in (*own.notes, *tuned.notes):
            shards_of[note].append(str(shard))
    notes = [f"Shard {', '.join(some)}: {note}" for note, some in shards_of.items()]
    manifest = replace(manifest, notes=[*manifest.notes, *notes])
    return with_searches(manifest, counts, [tuned for _, tuned in searches])


def _run(
    spec: BuildSpec, stage: str, task: Callable[[T], R], items: Sequence[T], pool: Executor | None
) -> list[R]:
    spec.progress(stage, 0, len(items))
    futures = [pool.submit(task, item) for item in items] if pool else []
    # As they finish, so that a failure ends the build at once.
    finished = (it.result() for it in as_completed(futures)) if pool else map(task, items)
    results = []
    for result in finished:
        results.append(result)
        spec.progress(stage, len(results), len(items))
    return [it.result() for it in futures] if pool else results


def _dimensions(name: str, pieces: Sequence[Piece]) -> int:
    sizes = {piece.dimensions: piece.name for piece in pieces if piece.rows}
    if not sizes:
        raise SourceError(f"{name} holds no rows, so there is nothing to index.")
    if len(sizes) > 1:
        listed = ", ".join(f"{size:,} in {part}" for size, part in list(sizes.items())[:3])
        raise SourceError(f"The parts of {name} differ in their dimensions: {listed}.")
    return next(iter(sizes))


def _shard_memory(
    spec: BuildSpec, pieces: Sequence[Piece], dimensions: int, is_here: bool
) -> int | None:
    rows = sum(it.rows for it in pieces)
    whole = Extent(rows, True, dimensions, sum(it.key_bytes for it in pieces) / rows)
    largest = int(np.sum([it.rows_by_shard for it in pieces], axis=0).max())
    return spec.needs().for_each_shard(whole, largest, spec.options.keys is not None, is_here)


def _join(
    spec: BuildSpec,
    places: list[Path],
    gathered: list[Gathered],
    pieces: list[Piece],
    manifest: Manifest,
) -> Manifest:
    """Adds the aliases to each shard's keys, and writes its attributes."""
    tables = [ItemKeys(Files(place), "keys") for place in places]
    pairs = spec.aliases + [pair for piece in pieces for pair in piece.findings.aliases]
    aliases, notes = joins.aliases_by_shard(joins.AllKeys(tables), pairs)
    for place, table, names in zip(places, tables, aliases, strict=True):
        if names:
            spelt = table.keys_of(np.arange(table.count, dtype=np.int32))
            # They are mapped, and so must not be written over.
            for path in list(place.glob("keys.*")):
                path.unlink()
            write_key_table(place, "keys", spelt, names)
    keys = joins.AllKeys([ItemKeys(Files(place), "keys") for place in places])
    joined, more_notes = spec.join_items(keys, gathered[0].columns)
    for place, own, (start, end) in zip(places, gathered, pairwise(keys.starts), strict=True):
        columns = {name: joins.part_of(it, start, end) for name, it in joined.items()}
        types = write_attributes(place, own.columns | columns)
    read_notes = dict.fromkeys(note for piece in pieces for note in piece.findings.notes)
    limit = spec.options.limit
    stopped = [f"Stopped at --limit {limit}."] if pieces[0].rows == limit else []
    notes = [*stopped, *read_notes, *notes, *more_notes]
    return replace(manifest, attributes=types, aliases=sum(map(len, aliases)), notes=notes)
