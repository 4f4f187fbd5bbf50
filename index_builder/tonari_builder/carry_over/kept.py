"""The live builds that a directory keeps, as a later build or a rollback sees them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tonari.errors import DamagedIndexError, TonariError
from tonari_index.changes.backend import LiveBackend
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Live, Manifest
from tonari_index.format.residency import Budget
from tonari_index.opening import live_parts, open_version
from tonari_index.sets.store import SetStore


@dataclass
class KeptBuild:
    """One build, which is opened only if its items are needed."""

    directory: Directory
    store: SetStore
    name: str
    """Its folder's name, which a compactor may change at any time."""
    manifest: Manifest

    @property
    def live(self) -> Live:
        assert self.manifest.live
        return self.manifest.live

    @property
    def version(self) -> str:
        return self.manifest.version_in(self.name)

    @property
    def space_names(self) -> list[str]:
        return self.live.space_names(self.version)

    @cached_property
    def parts(self) -> list[LiveBackend]:
        """This is the index, or each of its shards, following the log."""

        def opened(name: str) -> list[LiveBackend]:
            # Few of its rows are read, so all that can stay on disk does.
            least = Budget(1, may_overrun=True)
            parts = live_parts(open_version(self.directory, name, self.store, budget=least))
            for part in parts:
                part.stack.first.files.release()
            return parts

        with suppress(DamagedIndexError):
            return opened(self.name)
        return self.directory.with_version(self.version, opened)


def kept_builds(directory: Directory, store: SetStore) -> list[KeptBuild]:
    """Lists those whose manifests can be read, from the current one back."""

    def read(name: str) -> Iterator[KeptBuild]:
        with suppress(TonariError):
            if (manifest := directory.manifest(name)).live:
                yield KeptBuild(directory, store, name, manifest)

    with suppress(TonariError):
        while True:
            history = directory.history()
            found = [it for name in history for it in read(name)]
            if directory.history() == history:
                return found
    return []
