"""What a build was asked for, whether it makes one index or shards."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import faiss

from tonari.errors import quote_some
from tonari_builder.aliases import Pair
from tonari_builder.losses import LossGuard
from tonari_builder.query_samples import QuerySources, write_samples
from tonari_builder.text.keywords import with_postings
from tonari_builder.training.allowance import Needs
from tonari_builder.training.drawing import Samples
from tonari_builder.training.tuning import Goal
from tonari_index.format.attributes.columns import Column
from tonari_index.format.keys import KeyLookup
from tonari_index.format.manifest import Manifest
from tonari_index.text.documents import Wording
from tonari_index.text.embedding import Embedding
from tonari_sources.items import Items
from tonari_sources.progress import Progress
from tonari_sources.reader import ReadOptions


@dataclass(frozen=True, kw_only=True)
class BuildSpec:
    """The arguments of `build`, checked and grouped."""

    source: object
    options: ReadOptions
    aliases: list[Pair]
    notes: list[str]
    """The notes on what was read before the source."""
    items: Items | None
    queries: QuerySources
    wording: Wording
    goal: Goal
    is_live: bool
    guard: LossGuard
    progress: Progress
    table: Items | None = None
    """The source, where that is a table of text to embed."""
    embedding: Embedding | None = None

    @property
    def tables(self) -> list[Items]:
        """These have the attributes. A later one's column replaces an earlier one's."""
        return [it for it in (self.table, self.items) if it]

    def needs(self) -> Needs:
        item_bytes = sum(it.nbytes for it in self.tables)
        return Needs(self.goal.memory, self.goal.metric, item_bytes, len(self.aliases))

    def join_items(
        self, keys: KeyLookup, own: Collection[str]
    ) -> tuple[dict[str, Column], list[str]]:
        """`own` names the attributes that the source had."""
        columns, notes = dict[str, Column](), list(dict.fromkeys(self.notes))
        for table in self.tables:
            joined, more = table.join(keys)
            table.close()
            notes += more
            if replaced := [name for name in joined if name in own or name in columns]:
                notes.append(f"The items' {quote_some(replaced)} replaced the source's own.")
            columns |= joined
        return columns, notes

    def stage_queries(
        self, manifest: Manifest, folder: Path, places: list[Path]
    ) -> tuple[Manifest, Samples]:
        """Ends the reading, and refuses a build that would lose something before it is trained."""
        manifest, samples = self.queries.stage(manifest, places)
        wording = self.wording
        self.guard.check(replace(manifest, keywords=list(wording.names), language=wording.language))
        manifest = with_postings(manifest, wording, places, self.progress)
        if self.is_live:
            write_samples(folder, samples)
        return manifest, samples

    def manifest(self, source: str, format: str, count: int, dimensions: int) -> Manifest:
        settings = {name: it for name, it in vars(self.options).items() if name != "keys" and it}
        new = new_manifest(self.goal, source, settings | {"format": format}, count, dimensions)
        return replace(new, embedding=self.embedding)


class Trainer(ABC):
    """A source that takes long to make, and so waits until the build has passed its checks."""

    @abstractmethod
    def trained(self, spec: BuildSpec) -> BuildSpec:
        """Puts the vectors, and the users and queries that go with them, into the spec."""


def new_manifest(
    goal: Goal, source: str, settings: dict[str, Any], count: int, dimensions: int
) -> Manifest:
    return Manifest(
        faiss_version=faiss.__version__,
        # With no rows to checksum, only the time tells one empty index from another.
        created=datetime.now(UTC).isoformat(timespec="seconds" if count else "microseconds"),
        source=source.encode(errors="replace").decode(),
        settings=settings,
        count=count,
        dimensions=dimensions,
        recall_target=goal.recall,
        metric=goal.metric,
    )
