"""A build, from a source to a published version."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from tonari.errors import quote
from tonari.result import IndexInfo
from tonari_builder import publish
from tonari_builder.aliases import Aliases, Frame, read_aliases, resolve
from tonari_builder.embedding.source import TextSource
from tonari_builder.live.replay import Publisher
from tonari_builder.losses import LossGuard, with_source_noted
from tonari_builder.query_samples import QuerySources
from tonari_builder.sharding.coordinator import build_shards
from tonari_builder.spec import BuildSpec, Trainer
from tonari_builder.text.keywords import checked_wording
from tonari_builder.threads import within_quota
from tonari_builder.training.tuning import Goal, Tuner, check_goal, with_searches
from tonari_index.buckets import directory_at
from tonari_index.format.attributes.columns import write_attributes
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, write_key_table
from tonari_index.format.manifest import Manifest
from tonari_index.format.residency import Size, parse_size
from tonari_sources.errors import BuildError
from tonari_sources.formats import stated_metric, without_unused_encoding
from tonari_sources.ingest import ingest
from tonari_sources.items import Items, source_columns
from tonari_sources.progress import Progress, silently
from tonari_sources.reader import ROW_NUMBERS, ItemOptions, KeySource, Names, ReadOptions, Types
from tonari_sources.texts.table import TextTable
from tonari_sources.vectors.implicit_models import is_implicit

# Splitting keeps a file open for each.
MAX_SHARDS = 200


class Reading(TypedDict, total=False):
    """The fields of `ReadOptions`."""

    keys: KeySource
    row_keys: bool
    format: str | None
    encoding: str | None
    limit: int | None
    drop_invalid: bool
    escape_bad_keys: bool
    doc2vec_words: bool
    key_column: str | None
    vector_columns: str | Sequence[str] | None
    array: str | None


def build(
    source: object,
    index_dir: str | os.PathLike[str],
    *,
    recall: float = 0.95,
    metric: Literal["cosine", "dot", "euclidean"] | None = None,
    embed: str | os.PathLike[str] | None = None,
    text_columns: str | Sequence[str] | None = None,
    users: object = None,
    user_keys: KeySource = None,
    sample_queries: object = None,
    items: str | os.PathLike[str] | Frame | None = None,
    items_key: str | None = None,
    items_columns: str | Sequence[str] | None = None,
    items_encoding: str | None = None,
    types: Types = None,
    aliases: Aliases | None = None,
    keywords: Names = None,
    language: str | None = None,
    precompute: int = 0,
    memory: Size | None = None,
    shards: int = 1,
    scheduler: str | None = None,
    keep: int = publish.KEPT_VERSIONS,
    force: bool = False,
    allow_low_recall: bool = False,
    live: bool = False,
    sets: str | os.PathLike[str] | None = None,
    drop_changes: bool = False,
    replay_since: str | datetime | None = None,
    same_space: bool = False,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress = silently,
    **reading: Unpack[Reading],
) -> IndexInfo:
    """Adds a version to `index_dir`, and makes it the current one. On failure nothing changes.

    `source` is a path, a model of gensim or implicit, a DataFrame, an Arrow table, or an array
    with `keys`. The keywords are the options of `tonari build`.

    With `embed`, which names a model on the Hugging Face hub or its folder, `source` is a table.
    The model makes the vectors from its `text_columns`, and its columns are the attributes.

    Without `force`, it is refused if the current version would lose its metric, its model, its
    keywords, its users, its aliases, an attribute of its source's, or over half of its items.

    `memory`, such as "3GB", bounds what the build holds at once. Rows that do not fit stay on disk.
    """
    check_goal(recall, metric, precompute)
    if not isinstance(keep, Integral) or int(keep) < 1:
        raise BuildError(f"--keep must be 1 or more, not {quote(keep)}.")
    _check_sharding(shards, scheduler, precompute)
    wording = checked_wording(keywords, language, embed is not None)
    memory = None if memory is None else parse_size(memory)
    if embed is None and text_columns is not None:
        raise BuildError("--text-columns says what --embed is to embed. Name a model with --embed.")
    options, directory = ReadOptions(**reading), directory_at(index_dir, cache)
    about_items = ItemOptions(items_key, items_encoding, items_columns, None if embed else types)
    about_items = about_items.checked(options.encoding, items is not None, aliases is not None)
    publisher = Publisher(
        directory,
        live=live,
        sets=sets,
        drop_changes=drop_changes,
        replay_since=replay_since,
        same_space=same_space,
    )
    with publisher:
        if options.array is None and is_implicit(source):
            metric = metric or "dot"
            # Such a model's own ids are its row numbers.
            options = options if options.gives_keys else replace(options, keys=ROW_NUMBERS)
            users = source if users is None else users
        elif users is None and user_keys is not None:
            raise BuildError("--user-keys names the rows of --users, which was not given.")
        notes: list[str] = []
        own_aliases = read_aliases(aliases, about_items.items_encoding, notes.append)
        texts = None if embed is None else TextTable(source, options, types, items is not None)
        about_items = replace(about_items, types=texts.spare_types) if texts else about_items
        table = None if items is None else Items(items, about_items)
        to_embed = texts and embed is not None and TextSource(embed, text_columns, texts, table)
        others = aliases, users, user_keys, sample_queries
        has_files = table or any(isinstance(it, str | os.PathLike) for it in others)
        encoding = options.encoding
        options = without_unused_encoding(source, options) if has_files and not texts else options
        ranked_by = metric or (None if texts else stated_metric(source, options)) or "cosine"
        goal = Goal(
            recall=float(recall),
            metric=ranked_by,
            table_width=int(precompute),
            allow_low_recall=allow_low_recall,
            is_live=publisher.is_live,
            is_sharded=shards > 1,
            memory=memory,
        )
        spec = BuildSpec(
            source=source,
            options=options,
            aliases=own_aliases,
            notes=notes,
            items=table,
            table=texts,
            queries=QuerySources(
                users=users,
                user_keys=ROW_NUMBERS if user_keys is None and options.row_keys else user_keys,
                sample_queries=sample_queries,
                encoding=encoding,
                drop_invalid=options.drop_invalid,
            ),
            wording=wording,
            goal=goal,
            is_live=publisher.is_live,
            guard=LossGuard(directory, sets, force),
            progress=progress,
        )
        with publish.staging(directory) as folder, within_quota(), ExitStack() as held:
            if to_embed:
                spec = held.enter_context(to_embed.embedded(spec, directory, folder, metric))
            spec = source.trained(spec) if isinstance(source, Trainer) else spec
            if shards > 1:
                manifest = build_shards(spec, directory, folder, int(shards), scheduler)
            else:
                manifest = _build_whole(spec, folder)
            progress("Publishing", 0, None)
            # Again, since a rollback need not wait for a build.
            spec.guard.check(manifest)
            manifest = with_source_noted(manifest) if spec.is_live else manifest
            declared = {name: kind for it in spec.tables for name, kind in it.declared.items()}
            return publisher.publish(folder, manifest, keep, spec.goal, declared)


def _check_sharding(shards: Any, scheduler: str | None, precompute: int) -> None:
    if not isinstance(shards, Integral) or not 1 <= int(shards) <= MAX_SHARDS:
        raise BuildError(f"--shards must be from 1 to {MAX_SHARDS}, not {quote(shards)}.")
    if scheduler is not None and shards == 1:
        raise BuildError("A cluster builds one shard on each worker. Pass --shards too.")
    if precompute and int(shards) > 1:
        raise BuildError("A shard knows only its own keys, so --precompute needs a plain index.")


def _build_whole(spec: BuildSpec, folder: Path) -> Manifest:
    manifest, samples = spec.stage_queries(_stage(spec, folder), folder, [folder])
    tuned = Tuner(folder, spec.goal, samples, spec.progress).tune()
    manifest = replace(manifest, notes=[*manifest.notes, *tuned.notes])
    return with_searches(manifest, [manifest.count], [tuned])


def _stage(spec: BuildSpec, folder: Path) -> Manifest:
    """Writes the vectors, keys and attributes. Returns a flat index's manifest for them."""
    spec.progress("Reading", 0, None)
    read = ingest(
        spec.source,
        spec.options,
        folder,
        lambda rows: spec.progress("Reading", rows, None),
        as_given=spec.goal.as_given,
        check=spec.needs().check,
    )
    alias_rows, alias_notes = resolve(read.keys, spec.aliases + read.aliases)
    write_key_table(folder, "keys", read.keys, alias_rows)
    manifest = spec.manifest(read.source, read.format, len(read.keys), read.dimensions)
    # As Python strings, the keys take several times the memory of their table.
    read.keys.clear()
    columns = source_columns(read.attributes)
    joined, item_notes = spec.join_items(ItemKeys(Files(folder), "keys"), columns)
    return replace(
        manifest,
        attributes=write_attributes(folder, columns | joined),
        aliases=len(alias_rows),
        notes=[*read.notes, *alias_notes, *item_notes],
    )
