"""Has whichever release is imported store an index, key sets and a log, and pins its answers.

PYTHONPATH=.releases/COMMIT python tests/releases/store_example.py tests/stored/COMMIT REDIS_URL
"""

import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import redis

from tonari_builder import build
from tonari_index import Index

KEYS = [f"k{row}" for row in range(30)]
# Release 97e66fc has no times to live, no order in its sets, and no live index.
HAS_LOG = hasattr(Index, "upsert")


def answers(index):
    sizes, keys = index.list_sets(), index.list_keys()
    asked = [{"exclude_sets": name} for name in sizes] + [{"where": {"price": {"lt": 9}}}]
    pages = [index.most_similar("old", topn=4, with_attributes=True, **it) for it in asked]
    return {
        "keys": keys,
        "vectors": index.get_vectors(keys[-2:]).tolist(),
        "sizes": sizes,
        "members": {it: sorted(dict(index.most_similar("k0", allow_sets=it))) for it in sizes},
        "pages": [
            {"query": query, "page": page, "attributes": page.attributes}
            for query, page in zip(asked, pages, strict=True)
        ],
        "oldest first": {it: index.get_set(it) for it in sizes if HAS_LOG},
    }


def write(index):
    index.replace_set("seen", ["k9", "old", "k3", "not-yet"])
    index.update_set("seen", add=["k5", "くまモン"], remove="k3")
    index.replace_set("empty", [])
    if HAS_LOG:
        index.upsert(["not-yet", "k2"], np.eye(2, 4), [{"price": 1, "tags": ["red"]}, None])
        index.update_attributes("k4", {"price": 2, "name": "mug"})
        index.delete("k5")
        index.update_set("recent", ["k8", "k7", "k6"], ttl=1e10, keep_last=2)
        index.update_set("recent", "k1", ttl=1e-6)


def commands_to_restore(client):
    """Unlike a dump, these do not depend on the version of Redis. Bytes are as in Latin-1."""
    for key in sorted(client.keys()):
        kind = client.type(key)
        if kind == b"hash":
            yield "HSET", key, *(it for pair in client.hgetall(key).items() for it in pair)
        elif kind == b"set":
            yield "SADD", key, *sorted(client.smembers(key))
        elif kind == b"zset":
            scored = client.zrange(key, 0, -1, withscores=True)
            yield "ZADD", key, *(it for member, score in scored for it in (score, member))
        elif kind == b"list":
            yield "RPUSH", key, *client.lrange(key, 0, -1)
        elif kind == b"stream":
            yield from (("XADD", key, at, "entry", it[b"entry"]) for at, it in client.xrange(key))
        else:
            yield "SET", key, client.get(key)


def store(folder, url):
    assert f".releases/{folder.name}/" in inspect.getfile(Index)
    vectors = np.random.default_rng(0).standard_normal((len(KEYS), 4), np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        items, aliases = Path(scratch, "items.csv"), Path(scratch, "aliases.csv")
        items.write_text("key,price\n" + "".join(f"{it},{at}\n" for at, it in enumerate(KEYS)))
        aliases.write_text("alias,key\nold,k1\n")
        options = {"items": items, "aliases": aliases} | ({"live": True} if HAS_LOG else {})
        build(vectors, folder / "sqlite" / "shop", keys=KEYS, **options)
    shutil.copytree(folder / "sqlite", folder / "redis")
    pinned = []
    for name, sets in (("sqlite", None), ("redis", url)):
        with Index.open(folder / name / "shop", sets=sets) as index:
            write(index)
            pinned.append(answers(index))
    for lock in folder.glob("*/shop/.*lock"):
        lock.unlink()
    # The place of a log is only for messages.
    for note in folder.glob("*/shop/CHANGES"):
        note.write_text(f"{note.read_text().split()[0]} {note.parts[-3]}\n")
    assert pinned[0] == pinned[1]
    (folder / "answers.json").write_text(json.dumps(pinned[0]) + "\n")
    commands = list(commands_to_restore(redis.Redis.from_url(url)))
    text = json.dumps(commands, default=lambda it: it.decode("latin-1"))
    (folder / "redis" / "commands.json").write_text(text + "\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]), sys.argv[2])
