"""Giving a build its directory's identity, and telling the directory of the build's store."""

import os
from dataclasses import replace

from tonari.errors import SetStoreError
from tonari_index.format.directory import Directory
from tonari_index.format.manifest import Manifest
from tonari_index.sets import open_store
from tonari_index.sets.binding import OtherStoreError
from tonari_index.sets.identity import is_name
from tonari_index.sets.store import SetStore


def store_for_build(
    directory: Directory, sets: str | os.PathLike[str] | None, is_live: bool
) -> SetStore:
    """Refuses a store that the build may not use. One that is not live needs none."""
    store = open_store(directory, sets)
    if is_live:
        store.check_durable()
        store.binding.refuse_copy()
    elif not store.binding.is_beside:
        try:
            store.binding.check()
        except OtherStoreError:
            raise
        except SetStoreError:
            pass
    return store


def claimed_for_build(manifest: Manifest, store: SetStore) -> Manifest:
    if not (binding := store.binding).is_beside:
        binding.claim_if_reachable()
    # The copies of a directory that goes by its name may go by other names.
    return manifest if is_name(binding.identity) else replace(manifest, identity=binding.identity)
