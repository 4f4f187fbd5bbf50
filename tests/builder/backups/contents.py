"""All that an index or a folder holds, to compare."""

import zlib
from pathlib import Path

from tonari_index import Index

STORED = Path(__file__).parents[2] / "stored"


def held_by(path, sets=None):
    index = Index.open(path, sets=sets)
    keys, info = index.list_keys(), index.info()
    return {
        "version": [info.version, info.position],
        "keys": keys,
        "vectors": index.get_vectors(keys).round(4).tolist(),
        "attributes": index.get_attributes(keys),
        "sets": {name: index.get_set(name) for name in index.list_sets()},
    }


def users_in(path, sets, users):
    """Each user's history and, unless that is all that an unknown user gets, their page."""
    index = Index.open(path, sets=sets)
    pages = {it: [key for key, _ in index.recommend(it, 5)] for it in (*users, None)}
    return {it: [index.get_history(it), pages[it] != pages[None] and pages[it]] for it in users}


def text_in(backup_folder):
    found = b""
    for data in files_in(backup_folder).values():
        found += zlib.decompress(data) if data.startswith((b"\x78\x9c", b"\x78\x01")) else data
    return found


def files_in(folder):
    found = (it for it in folder.rglob("*") if it.is_file() and it.name[0] != ".")
    return {str(it.relative_to(folder)): it.read_bytes() for it in found}
