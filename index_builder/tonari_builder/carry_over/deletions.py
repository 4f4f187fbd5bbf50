"""Keeping deleted, in a new build, whatever is deleted in the live index."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tonari.errors import DamagedIndexError
from tonari_builder.carry_over.kept import KeptBuild
from tonari_builder.carry_over.likeness import SourceVectors
from tonari_builder.carry_over.logged_keys import last_deleted
from tonari_index.changes.log.records import Head, ItemLog
from tonari_index.changes.snapshot.ledger import Ledger
from tonari_index.changes.snapshot.tombstones import write_tombstones
from tonari_index.format.keys import KeyTable, write_key_table
from tonari_index.format.layout import by_owner
from tonari_sources.errors import BuildError


class Deletions(NamedTuple):
    """The keys that are deleted in an index, and the ledgers that know which others it has."""

    keys: set[str]
    ledgers: Sequence[Ledger] = ()

    def is_living(self, key: str) -> bool:
        return any(it.find([key])[0] >= 0 for it in self.ledgers)


class LeftOut(NamedTuple):
    """How many of a source's keys stay deleted, and how many of its aliases were dropped."""

    keys: int = 0
    aliases: int = 0

    @property
    def notes(self) -> list[str]:
        counts = {"Keys": self.keys, "Aliases": self.aliases}
        return [f"{it} of the source that stay deleted: {n:,}." for it, n in counts.items() if n]


def deletions_of(builds: Sequence[KeptBuild], log: ItemLog, head: Head) -> Deletions:
    """Asks the latest build that is not damaged, since each of them follows the whole log."""
    for build in builds:
        with suppress(DamagedIndexError):
            ledgers = [it.follower.ledger for it in build.parts]
            return Deletions({key for it in ledgers for key in it.deleted_keys()}, ledgers)
    if head.trimmed:
        raise BuildError(
            "No version of the index is whole, so it cannot tell which items are deleted. Restore "
            "it from a backup, or pass --drop-changes if the source holds no deleted item."
        )
    return Deletions(last_deleted(log, 0, head.position))


def keep_deleted(source: SourceVectors, deleted: Deletions, replayed: Collection[str]) -> LeftOut:
    """Writes the tombstones into a staged build, but for the keys that its replay will delete."""
    owned, count, dropped = by_owner(deleted.keys, len(source.parts)), 0, 0
    for shard, (folder, part) in enumerate(zip(source.folders, source.parts, strict=True)):
        # Any shard may hold an alias.
        asked = list(deleted.keys) if part.keys.has_aliases else owned[shard]
        rows, _ = part.keys.find(asked)
        found = zip(compress(asked, rows >= 0), part.keys.keys_of(rows[rows >= 0]), strict=True)
        items, aliases, tombstones = set[str](), set[str](), set(owned[shard])
        for key, own in found:
            if key != own and key not in replayed and deleted.is_living(own):
                # The source has merged a deleted item into a living one.
                aliases.add(key)
                continue
            items.add(own)
            if key not in replayed:
                tombstones.add(own)
        if aliases:
            _drop_aliases(folder, part.keys, aliases)
        write_tombstones(folder, [it for it in tombstones if it not in replayed])
        count, dropped = count + len(items), dropped + len(aliases)
    return LeftOut(count, dropped)


def _drop_aliases(folder: Path, table: KeyTable, unwanted: Collection[str]) -> None:
    keys = table.keys_of(np.arange(table.count, dtype=np.int32))
    aliases = {name: row for name, row in table.aliases().items() if name not in unwanted}
    # They are mapped, so they are replaced rather than overwritten.
    for path in list(folder.glob("keys.*.npy")):
        path.unlink()
    write_key_table(folder, "keys", keys, aliases)
