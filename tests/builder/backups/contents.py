"""All that an index or a folder holds, to compare."""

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


def files_in(folder):
    found = (it for it in folder.rglob("*") if it.is_file() and it.name[0] != ".")
    return {str(it.relative_to(folder)): it.read_bytes() for it in found}
