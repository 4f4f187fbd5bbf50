"""Cutting the log back by size, and what that leaves on the disk."""

import shutil
import sqlite3
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import pytest

from tests.redis_server import RedisServer
from tonari_index.changes.log import open_log, sqlite
from tonari_index.changes.log.records import PendingWrite
from tonari_index.format.directory import Directory
from tonari_index.sets import open_store

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(params=["sqlite", "redis"])
def log(request, tmp_path):
    if request.param == "sqlite":
        yield log_in(tmp_path / "sets.sqlite", "shop")
    else:
        with RedisServer() as redis:
            yield log_in(redis.url, "shop")


def log_in(place, identity):
    return open_log(open_store(Directory("nowhere"), place, identity))


def append(log, entry, items=3):
    def prepare(read):
        head = read(2**62)[0]
        after = head._replace(id="log", position=head.position + items, stamp=f"s{head.position}")
        return PendingWrite(head, after, entry, head.position, items)

    return log.append("", prepare).position


def on_disk(log):
    return b"".join(it.read_bytes() for it in Path(log.place).parent.glob("sets.sqlite*"))


def test_the_first_record_within_a_size(log):
    assert log.first_within(1_000) == 0
    sizes = []
    for more in ([10, 5_000, 70], [300, 9_000, 1, 40]):
        sizes += more
        end = [append(log, b"x" * size) for size in more][-1]
        for kept, size in enumerate(accumulate(reversed(sizes)), 1):
            assert log.first_within(size) == end - 3 * kept
            assert log.first_within(size - 1) == end - 3 * (kept - 1)
    log.trim(6)
    assert log.first_within(10**12) == 6
    log.trim(end)
    assert log.first_within(10**12) == end


def test_the_size_of_many_records_is_judged_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "RECORDS_MEASURED", 200)
    log, other = (log_in(tmp_path / "sets.sqlite", it) for it in "ab")
    for _ in range(300):
        append(log, b"x" * 100, items=1)
        append(other, b"x" * 900)
    assert 50 < log.first_within(15_000) < 220


@pytest.mark.parametrize("stored", [None, "d5a59a0/sqlite/shop/sets.sqlite", "sets-1.sqlite"])
def test_trimmed_text_leaves_the_file_and_its_wal(tmp_path, stored):
    if stored:
        shutil.copy(STORED / stored, tmp_path / "sets.sqlite")
    log, reader = (log_in(tmp_path / "sets.sqlite", "other") for _ in range(2))
    for _ in range(2):
        line = [append(log, b"secret" * size) for size in (1, 90, 700, 900_000, 2)][-1]
        append(log, b"public" * 2_000)
        assert reader.read(0)[1]
        assert log.trim(line)
        assert b"secret" not in on_disk(log)
        assert len(on_disk(log)) < 200_000
        assert reader.read(0)[1] == [b"public" * 2_000]
    with closing(sqlite3.connect(log.place)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_lazy_trim_leaves_the_room_to_busy_writers_only(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "QUIET_SECONDS", 600)
    monkeypatch.setattr(sqlite, "REFILLING_SECONDS", 600)
    monkeypatch.setattr(sqlite, "ERASED_EVERY", 10**12)
    log = log_in(tmp_path / "sets.sqlite", "shop")
    line = append(log, b"secret" * 100_000)
    append(log, b"public" * 100_000)
    assert not log.trim(line, lazily=True)
    monkeypatch.setattr(sqlite, "QUIET_SECONDS", 0)
    assert log.trim(line, lazily=True)
    assert b"secret" not in on_disk(log)


def test_a_full_redis_can_be_trimmed():
    with RedisServer() as redis:
        log = log_in(redis.url, "shop")
        end = [append(log, b"x" * 500_000) for _ in range(8)][-1]
        redis.client.config_set("maxmemory", 1)
        assert log.trim(log.first_within(500_000))
        assert log.read(0) == (log.read(end)[0]._replace(trimmed=end - 3), [b"x" * 500_000])
