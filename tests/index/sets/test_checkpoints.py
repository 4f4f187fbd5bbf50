"""SQLite's write-ahead log: when it is copied into the file, and how long it gets."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.index.sets.shop import build_shop, members
from tonari_index import Index


@pytest.fixture
def shop(tmp_path):
    return build_shop(tmp_path / "shop")


def megabyte_of_keys():
    return [os.urandom(250).hex() for _ in range(2_000)]


def test_no_checkpoint_runs_while_another_connection_could_commit(shop, monkeypatch):
    """SQLite before 3.51.3 can corrupt the file if one does."""
    connect, opened, could_commit = sqlite3.connect, [], []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(shop / "sets.sqlite", timeout=0)) as rival:
                try:
                    could_commit.append(bool(rival.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError as error:
                    could_commit.append(error.sqlite_errorcode != sqlite3.SQLITE_BUSY)

    def traced(*arguments, **options):
        opened.append(db := connect(*arguments, **options))
        db.set_trace_callback(try_to_write)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    index = Index.open(shop)
    for _ in range(6):
        index.replace_set("s", megabyte_of_keys())
    assert opened[0].execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
    assert set(could_commit) == {False}


def test_the_log_stays_short_and_closing_empties_it(shop, tmp_path):
    real, link = tmp_path / "real.db", tmp_path / "link.db"
    real.touch()
    link.symlink_to(real)
    log, sizes = Path(f"{real}-wal"), []
    with Index.open(shop, sets=link) as one, Index.open(shop, sets=link) as other:
        for writer, reader in [(one, other), (other, one)] * 8:
            writer.replace_set("s", ["k1", *megabyte_of_keys()])
            assert members(reader, "s") == {"k1"}
            sizes.append(log.stat().st_size)
    assert max(sizes) < 7 << 20
    assert not log.exists()
    assert Index.open(shop, sets=real).list_sets() == {"s": 2_001}
