"""A table and a model, as a source of vectors."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from tonari.errors import quote, quote_some
from tonari_builder.embedding.journal import (
    DIGEST,
    RECEIPT,
    Digests,
    Journal,
    take_over,
    vector_digests,
)
from tonari_builder.embedding.staging import StagedModel, stage_model
from tonari_builder.embedding.typed import typed_queries, vocabulary
from tonari_builder.publish import JOURNAL
from tonari_builder.query_samples import SAMPLED
from tonari_builder.spec import BuildSpec
from tonari_builder.text.keywords import check_names
from tonari_cluster.cores import core_count
from tonari_index.format.directory import Directory
from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys, write_key_table
from tonari_index.format.layout import EMBEDDED
from tonari_index.format.residency import format_size, parse_size
from tonari_index.machine import give_back_memory
from tonari_index.text.documents import KEY
from tonari_sources.errors import BuildError, SourceError, counted
from tonari_sources.formats import Source
from tonari_sources.ingest import Extent, check_rows
from tonari_sources.items import Items
from tonari_sources.reader import Chunk, Chunks, Findings, Names, spans
from tonari_sources.texts.table import ItemTexts, TextTable, as_names, find_text_columns

# For each core. So many make batches of one length, and are all that an interruption loses.
TEXTS_AT_ONCE = 128
# A spreadsheet, or a block of Markdown, may end with such a row.
_LAST_LINES = ("total", "totals", "grand total", "sum", "```")
# Loading a model takes about this many times its files' size, and the libraries take the rest.
MODEL_COPIES, LIBRARY_BYTES = 3, 300_000_000


class TextSource:
    """What `--embed` was given. The names are checked first, so that a mistake costs no wait."""

    def __init__(
        self, model: str | os.PathLike[str], columns: Names, table: TextTable, items: Items | None
    ) -> None:
        self._model, self._table = model, table
        self._names = find_text_columns(as_names(columns), table, items.attributes if items else [])

    @contextmanager
    def embedded(
        self, spec: BuildSpec, directory: Directory, folder: Path, metric: str | None
    ) -> Iterator[BuildSpec]:
        """Yields the spec with vectors as its source. They are kept if the build then fails."""
        table = self._table
        texts, wordy = self._texts(spec, table, folder)
        spec.progress("Fetching the model", 0, None)
        model = stage_model(self._model, directory, folder)
        model = replace(model, embedding=replace(model.embedding, text_columns=self._names))
        goal = replace(spec.goal, metric=metric or model.metric or spec.goal.metric)
        wording = spec.wording.or_else(wordy)
        spec = replace(spec, goal=goal, embedding=model.embedding, wording=wording)
        _check_memory(spec, model, texts.keys)
        seed, rows = model.embedding.digest.encode(), range(len(texts.keys))
        digests = np.fromiter((xxh3_128_digest(seed + texts[it].encode()) for it in rows), DIGEST)
        findings = Findings([*model.notes, *_notes_on_blanks(texts, table.name)], rows=len(rows))
        distinct, firsts = np.unique(digests, return_index=True)
        with (directory.path / JOURNAL).open("a+b") as file:
            journal = Journal(file, seed, model.embedding.dimensions, distinct)
            take_over(journal, directory)
            missing = np.sort(firsts[journal.lacking()])
            if len(missing) < len(distinct):
                findings.notes.append(
                    f"Embedded {counted(len(missing), 'text')}, and kept the vectors of "
                    f"{len(distinct) - len(missing):,} from an earlier build."
                )
            samples = _embed(spec, model, texts, digests, missing, journal)
            chunks = _chunks(spec, texts.keys, digests, journal, findings, folder)
            del texts
            give_back_memory()
            yield replace(
                spec,
                source=Source(table.name, table.format, chunks, findings),
                queries=replace(spec.queries, sample_queries=samples),
            )

    def _texts(
        self, spec: BuildSpec, table: TextTable, folder: Path
    ) -> tuple[ItemTexts, list[str]]:
        """Also names the key and those text columns that can have keywords."""
        keys = table.keys()
        check_rows(table.name, 0, Chunk(keys, np.empty((0, 0))), drop_invalid=True)
        keys = list(dict.fromkeys(keys))
        with tempfile.TemporaryDirectory(dir=folder) as name:
            write_key_table(Path(name), "keys", keys)
            lookup = ItemKeys(Files(Path(name)), "keys")
            columns = {a: b for it in spec.tables for a, b in it.join(lookup)[0].items()}
        check_names(spec.wording.names, {name: it.type for name, it in columns.items()})
        texts = ItemTexts(keys, columns, self._names)
        wordy = [it for it in self._names if it != KEY and columns[it].type != "boolean"]
        return texts, [KEY, *wordy]


def _check_memory(spec: BuildSpec, model: StagedModel, keys: list[str]) -> None:
    """Refuses now what would be refused after all the embedding."""
    needs = spec.needs()
    need = MODEL_COPIES * model.size() + LIBRARY_BYTES + 2 * needs.item_bytes
    if needs.memory is not None and need > parse_size(needs.memory):
        raise BuildError(
            f"The model and the table need {format_size(need)}. Give --memory at least that, or "
            f"use a smaller model."
        )
    if not spec.goal.is_sharded:
        key_bytes = sum(len(it.encode()) for it in keys) / len(keys)
        needs.check(Extent(len(keys), True, model.embedding.dimensions, key_bytes))


def _notes_on_blanks(texts: ItemTexts, source: str) -> list[str]:
    blank = [key for row, key in enumerate(texts.keys) if not texts.own(row)]
    if len(blank) == len(texts.keys):
        raise SourceError(f"No row of {source} has any text in --text-columns. Name other columns.")
    if blank[-1:] == texts.keys[-1:] and blank[-1].casefold() in _LAST_LINES:
        raise SourceError(f"{source} ends with the row {quote(blank[-1])}, not an item. Remove it.")
    note = f"Items with no text, whose keys were embedded ({len(blank):,}): {quote_some(blank, 3)}."
    return [note] if blank else []


def _embed(
    spec: BuildSpec,
    model: StagedModel,
    texts: ItemTexts,
    digests: Digests,
    missing: NDArray[np.intp],
    journal: Journal,
) -> object:
    """Adds the `missing` rows to the journal. Returns the queries to calibrate on, if any."""
    cores, embedder, embedding = core_count(), model.embedder(), model.embedding
    with ThreadPoolExecutor(cores) as pool:
        for start in range(0, len(missing), step := TEXTS_AT_ONCE * cores):
            spec.progress("Embedding", start, len(missing))
            rows = missing[start : start + step]
            some = [texts[it] for it in rows]
            journal.add(digests[rows], *embedder.embed(some, embedding.document_prompt, pool.map))
        spec.progress("Embedding", len(missing), len(missing))
        is_small = len(digests) < SAMPLED
        if spec.queries.sample_queries is not None or (is_small and not spec.is_live):
            return spec.queries.sample_queries
        if is_small:
            return typed_queries(embedder, vocabulary(model), pool.map)
        rows = np.random.default_rng(0).choice(len(digests), SAMPLED, replace=False)
        return typed_queries(embedder, (texts[it] for it in rows), pool.map)


def _chunks(
    spec: BuildSpec,
    keys: list[str],
    digests: Digests,
    journal: Journal,
    findings: Findings,
    folder: Path,
) -> Chunks:
    """Yields the vectors in the table's order, and then writes what the next build needs."""
    assert spec.embedding
    receipts = np.zeros(len(keys), RECEIPT)
    receipts["text"] = digests
    for span in spans(len(keys), spec.embedding.dimensions):
        vectors, receipts["is_cut"][span] = journal.get(digests[span])
        receipts["vector"][span] = vector_digests(vectors, spec.goal.as_given)
        yield Chunk(keys[span], vectors)
    if cut := [keys[it] for it in np.flatnonzero(receipts["is_cut"])]:
        findings.notes.append(
            f"Texts cut to the model's {spec.embedding.max_tokens:,} tokens ({len(cut):,}): "
            f"{quote_some(cut, 3)}."
        )
    (folder / EMBEDDED).parent.mkdir()
    np.save(folder / EMBEDDED, receipts[np.unique(digests, return_index=True)[1]])
