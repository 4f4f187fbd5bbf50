"""The keys that stay deleted. Only builds read them, so they are plain lists."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from tonari_index.format.files import Files
from tonari_index.format.keys import ItemKeys
from tonari_index.format.layout import DELETED, REVIVED, TOMBSTONES, read_ordinals
from tonari_index.native.kernel import KEY_END


def write_tombstones(folder: Path, keys: Collection[str]) -> int:
    """Keeps the keys deleted in a staged build, or one shard. Returns how many of them it has."""
    write_last_states(folder, dict.fromkeys(keys, True))
    rows, _ = ItemKeys(files := Files(folder), "keys").find(list(keys))
    if len(rows := np.unique(rows[rows >= 0]).astype(np.int64)):
        ordinals = read_ordinals(files)
        np.save(folder / DELETED, rows if ordinals is None else ordinals[rows])
    return len(rows)


def write_last_states(folder: Path, is_deleted: Mapping[str, bool]) -> None:
    """Records which keys were last deleted, and which were last upserted in another space."""
    for name, state in ((TOMBSTONES, True), (REVIVED, False)):
        if keys := [key for key, it in is_deleted.items() if it == state]:
            np.save(folder / name, np.frombuffer(KEY_END.join(map(str.encode, keys)), np.uint8))


def read_last_states(files: Files) -> dict[str, bool]:
    return {
        key.decode(): name == TOMBSTONES
        for name in filter(files.has, (TOMBSTONES, REVIVED))
        for key in files.array(name).tobytes().split(KEY_END)
    }
