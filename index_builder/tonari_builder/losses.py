"""What a build would take from the current version, which it may do only with `--force`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from tonari._core.steps import run
from tonari._wire.rpcs.items import COUNT_ROWS, RowBounds
from tonari.errors import DamagedIndexError, UnknownIndexError, quote
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest
from tonari_index.opening import each_part
from tonari_index.sets import open_store
from tonari_sources.errors import BuildError

SOURCE_ITEMS, SOURCE_ATTRIBUTES = "source_items", "source_attributes"
"""Settings of a live build, whose count and attributes a compaction changes."""


def with_source_noted(manifest: Manifest) -> Manifest:
    noted = {SOURCE_ITEMS: manifest.count, SOURCE_ATTRIBUTES: list(manifest.attributes)}
    return replace(manifest, settings=manifest.settings | noted)


@dataclass(frozen=True)
class LossGuard:
    """Keeps a trial build, or one that forgot an option, from replacing the current version."""

    directory: Directory
    sets: str | os.PathLike[str] | None
    force: bool

    def check(self, new: Manifest) -> None:
        """Raises an error that names every loss, since `--force` accepts them all."""
        if self.force:
            return
        try:
            losses = self.directory.with_current(lambda name: list(self._losses(name, new)))
        except (UnknownIndexError, DamagedIndexError):
            # Building again is the cure for a damaged index.
            return
        if losses:
            raise BuildError(
                f"This build would replace the current version of {self.directory} by one "
                f"{'; '.join(losses)}. Build into another folder, or pass --force to replace it."
            )

    def _losses(self, name: str, new: Manifest) -> Iterator[str]:
        old = self.directory.manifest(name)
        if new.metric != old.metric:
            yield f"with the metric {new.metric}, not {old.metric} (--metric)"
        if old.embedding and not new.embedding:
            yield f"without its model {quote(old.embedding.name)} (--embed)"
        if old.users and not (new.users or new.histories):
            yield "without its users (--users)"
        if old.histories and not new.histories:
            yield "without its users' histories (tonari train)"
        if old.aliases and not new.aliases:
            yield "without its aliases (--aliases)"
        if unindexed := [it for it in old.keywords if it not in new.keywords]:
            yield f"without the words of {', '.join(map(quote, unindexed))} (--keywords)"
        if old.language and new.keywords and not new.language:
            yield f"without its language {old.language} (--language)"
        # An index that `create` made had no source, and it alone has no settings.
        count, attributes = (old.count, list(old.attributes)) if old.settings else (0, [])
        count = old.settings.get(SOURCE_ITEMS, count)
        attributes = old.settings.get(SOURCE_ATTRIBUTES, attributes)
        if lost := [it for it in attributes if it not in new.attributes]:
            noun = "attribute" if len(lost) == 1 else "attributes"
            yield f"without its {noun} {', '.join(map(quote, lost))} (--items)"
        if old.live and 2 * new.count < count:
            with suppress(DamagedIndexError):
                count = min(count, self._living(name))
        if 2 * new.count < count:
            yield f"with only {new.count:,} of its {count:,} items"

    def _living(self, name: str) -> int:
        """Counts a live index's items. Those that were deleted are no loss."""
        parts = each_part(self.directory, name, open_store(self.directory, self.sets))
        return sum(run(part.answer(COUNT_ROWS, RowBounds([2**62]))).counts[0] for part in parts)
