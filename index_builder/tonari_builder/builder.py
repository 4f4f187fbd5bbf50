"""A build, from a source to a published version."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict, Unpack

import faiss

from tonari.errors import quote, quote_some
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.aliases import Aliases, read_aliases, resolve
from tonari_builder.errors import BuildError
from tonari_builder.ingest import ingest
from tonari_builder.items import Items, source_columns
from tonari_builder.progress import Progress, silently
from tonari_builder.sources import ReadOptions
from tonari_builder.sources.formats import takes_encoding
from tonari_builder.tuning import tune
from tonari_index.attributes import write_attributes
from tonari_index.directory import Directory
from tonari_index.files import Files
from tonari_index.keys import ItemKeys, write_key_table
from tonari_index.manifest import Manifest

LOWEST_RECALL = 0.5
MOST_PRECOMPUTED = 2_000


class Reading(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    keys: str | os.PathLike[str] | Iterable[str | int] | None
    format: str | None
    encoding: str | None
    limit: int | None
    drop_invalid: bool
    escape_bad_keys: bool
    doc2vec_words: bool
    key_column: str | None
    vector_columns: str | Sequence[str] | None


def build(
    source: object,
    index_dir: str | os.PathLike[str],
    *,
    recall: float = 0.95,
    items: str | os.PathLike[str] | None = None,
    items_key: str | None = None,
    aliases: Aliases | None = None,
    precompute: int = 0,
    keep: int = publish.KEPT_VERSIONS,
    allow_low_recall: bool = False,
    progress: Progress = silently,
    **reading: Unpack[Reading],
) -> IndexInfo:
    """Adds a version to `index_dir`, and makes it the current one. On failure nothing changes.

    `source` is a path, a gensim model or KeyedVectors, or an array with `keys`. The keywords are
    the options of `tonari build`.
    """
    _check(recall, precompute, keep)
    if items_key is not None and items is None:
        raise BuildError("--items-key names a column of --items, which was not given.")
    options, directory = ReadOptions(**reading), Directory(index_dir)
    own_aliases = read_aliases(aliases, options.encoding)
    table = None if items is None else Items(items, items_key or "key", options.encoding)
    has_tables = table or isinstance(aliases, str | os.PathLike)
    if options.encoding and has_tables and not takes_encoding(source, options):
        options = replace(options, encoding=None)
    with publish.staging(directory) as folder:
        staged = _stage(source, options, own_aliases, table, folder, progress)
        tuned = tune(folder, recall, precompute, allow_low_recall, progress)
        manifest = replace(
            staged,
            recall_target=float(recall),
            recall=tuned.recall,
            stop_rule=tuned.rule,
            precomputed=tuned.precomputed,
            notes=[*staged.notes, *tuned.notes],
        )
        progress("Publishing", 0, None)
        return manifest.info(directory.name, publish.publish(directory, folder, manifest, keep))


def _check(recall: float, precompute: int, keep: int) -> None:
    if not isinstance(recall, int | float) or not LOWEST_RECALL <= recall <= 1:
        raise BuildError(f"--recall must be from {LOWEST_RECALL} to 1, not {quote(recall)}.")
    if not isinstance(precompute, int) or not 0 <= precompute <= MOST_PRECOMPUTED:
        raise BuildError(
            f"--precompute must be from 0 to {MOST_PRECOMPUTED:,}, not {quote(precompute)}."
        )
    if not isinstance(keep, int) or keep < 1:
        raise BuildError(f"--keep must be 1 or more, not {quote(keep)}.")


def _stage(
    source: object,
    options: ReadOptions,
    own_aliases: list[tuple[str, str]],
    items: Items | None,
    folder: Path,
    progress: Progress,
) -> Manifest:
    """Writes the vectors, keys and attributes. Returns a flat index's manifest for them.

    The keys are Python strings only in here, so their memory is free again before training.
    """
    progress("Reading", 0, None)
    read = ingest(source, options, folder, lambda rows: progress("Reading", rows, None))
    alias_rows, notes = resolve(read.keys, own_aliases, read.aliases)
    write_key_table(folder, "keys", read.keys, alias_rows)
    columns = source_columns(read.attributes)
    if items:
        joined, more_notes = items.join(ItemKeys(Files(folder), "keys"))
        notes += more_notes
        if replaced := [name for name in joined if name in columns]:
            notes.append(f"The items' {quote_some(replaced)} replaced the source's own.")
        columns |= joined
    settings = {name: it for name, it in vars(options).items() if it and name != "keys"}
    return Manifest(
        faiss_version=faiss.__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        source=read.source.encode(errors="replace").decode(),
        settings=settings | {"format": read.format},
        count=len(read.keys),
        dimensions=read.dimensions,
        attributes=write_attributes(folder, columns),
        aliases=len(alias_rows),
        notes=[*read.notes, *notes],
    )
