"""Many indexes, shards and attributes, under a hard limit on open files."""

import gc
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness import programs
from harness.programs import Server
from tests.oracle import keys_of
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import Client
from tonari_builder import build
from tonari_index import Index
from tonari_index.format.files import Files

KEYS, VECTORS = names(40), clustered(40, 4)
COSINES = VECTORS @ VECTORS[0] / np.linalg.norm(VECTORS, axis=1)
NEAREST = [KEYS[row] for row in np.argsort(-COSINES)[1:]]
LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({0}, {0}))\n"


def printed_under(limit, code, folder):
    command = [sys.executable, "-c", LIMIT.format(limit) + code]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_server_of_60_live_indexes_with_key_sets(tmp_path, monkeypatch):
    build(
        VECTORS,
        tmp_path / "shop0",
        keys=KEYS,
        live=True,
        items=pd.DataFrame({"key": KEYS, "a": KEYS}),
    )
    for number in range(1, 60):
        shutil.copytree(tmp_path / "shop0", tmp_path / f"shop{number}")
    main = LIMIT.format(1_024) + "from tonari_cli.main import main; main()"
    monkeypatch.setattr(programs, "TONARI", [sys.executable, "-c", main])
    with Server(*tmp_path.iterdir()) as server:
        for number in range(60):
            with Client(server.address, f"shop{number}") as client:
                client.replace_set("seen", NEAREST[:2])
                client.delete(NEAREST[2])
                page = client.most_similar("k0", topn=3, exclude_sets=["seen"])
                assert keys_of(page) == NEAREST[3:6]


def test_300_text_attributes_are_built_opened_and_compacted(tmp_path):
    columns = {f"a{number}": [f"{key}/{number}" for key in KEYS] for number in range(300)}
    pd.DataFrame({"key": KEYS, **columns}).to_parquet(tmp_path / "items.parquet")
    np.save(tmp_path / "v.npy", VECTORS)
    code = f"""
import os
from tonari_builder import build, compact
from tonari_index import Index
os.fsync = lambda file: None
build("v.npy", "shop", keys={KEYS}, items="items.parquet", live=True, shards=2)
index = Index.open("shop")
index.update_attributes(["k9"], [{{"a299": "k7/299"}}])
compact("shop")
print(*(key for key, _ in index.most_similar("k0", where={{"a299": "k7/299"}})))
"""
    assert printed_under(1_024, code, tmp_path) == [it for it in NEAREST if it in ("k7", "k9")]


def test_idle_connections_to_key_sets_make_room_for_others(tmp_path):
    build(VECTORS, tmp_path / "shop", keys=KEYS)
    code = """
from concurrent.futures import ThreadPoolExecutor
from shutil import copytree
from tonari_index import Index
indexes = [Index.open(copytree("shop", f"{it}/shop"), sets=f"{it}.sqlite") for it in range(12)]
threads = [ThreadPoolExecutor(1) for _ in range(6)]
def add(number):
    return [index.update_set("seen", [f"k{number}"]) for index in indexes]
for added in [thread.submit(add, number) for number, thread in enumerate(threads)]:
    added.result()
for index in indexes:
    print(",".join(sorted(index.get_set("seen"))))
"""
    assert printed_under(128, code, tmp_path) == [",".join(KEYS[:6])] * 12


def test_indexes_share_their_connections_to_redis(tmp_path):
    build(VECTORS, tmp_path / "shop", keys=KEYS)
    with RedisServer() as redis:
        indexes = [Index.open(tmp_path / "shop", sets=redis.url) for _ in range(20)]
        for index, key in zip(indexes, KEYS, strict=False):
            index.update_set("seen", [key])
        assert indexes[0].get_set("seen") == KEYS[:20]
        assert len(redis.client.client_list()) < 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapping_lasts_as_long_as_what_reads_it(tmp_path):
    def is_mapped():
        gc.collect()
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    build(VECTORS, tmp_path / "shop", keys=KEYS)
    with Index.open(tmp_path / "shop") as index:
        shutil.rmtree(tmp_path / "shop")
        assert is_mapped()
        assert keys_of(index.most_similar("k0")) == NEAREST[:10]
    assert not is_mapped()
    np.save(tmp_path / "v.npy", VECTORS)
    row = Files(tmp_path).array("v.npy")[7]
    assert is_mapped()
    assert (row.tolist(), row.flags.writeable) == (VECTORS[7].tolist(), False)
    del row
    assert not is_mapped()
