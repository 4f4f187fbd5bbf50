"""Key sets in a file: read-only places, files that move, killed servers, and stored files."""

import gc
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

from harness import programs
from harness.programs import Server
from tests.index.sets.kill_writes import kill_writes
from tests.index.sets.shop import KEYS, build_shop, members, without_identity
from tonari import Client, NewerFormatError, SetStoreError, UnknownSetError
from tonari_index import Index
from tonari_index.sets.cache import reading_at_most
from tonari_index.sets.store import AT_ONCE, LongReadError

STORED = Path(__file__).parents[2] / "stored" / "sets-1.sqlite"


@pytest.fixture
def shop(tmp_path):
    return build_shop(tmp_path / "shop")


@contextmanager
def rights(folder, writable):
    def grant(writable):
        for path in (folder, *folder.glob("sets.sqlite*")):
            path.chmod((0o555 if path.is_dir() else 0o444) | 0o200 * writable)

    grant(writable)
    yield
    grant(not writable)


def test_a_server_that_cannot_write_serves_and_follows_those_who_can(shop, monkeypatch):
    if os.geteuid() == 0:
        # Without this capability, root is bound by file modes like anyone else.
        drop = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        monkeypatch.setattr(programs, "TONARI", [*drop, *programs.TONARI])
    with rights(shop, False), Server(shop, "--workers", 1) as server, Client(server.address) as it:
        assert len(it.most_similar("k0")) == 10
        assert it.list_sets() == {}
        with pytest.raises(SetStoreError, match=r"read-only.*--sets"):
            it.update_set("s", "k1")
        for count in (1, 2):
            # A writer that comes and goes, and leaves no log.
            with rights(shop, True):
                Index.open(shop).replace_set("s", KEYS[:count])
                os.utime(shop / "sets.sqlite", (count, count))
            assert members(it, "s") == members(it, "s") == set(KEYS[:count])
            assert [path.name for path in shop.glob("sets*")] == ["sets.sqlite"]
        writer = Index.open(shop)
        for count in (3, 4):
            with rights(shop, True):
                writer.replace_set("s", KEYS[:count])
            assert members(it, "s") == set(KEYS[:count])
        with pytest.raises(SetStoreError, match="read-only"):
            it.delete_set("s")


def test_writers_on_two_workers_lose_nothing_from_the_first_change(shop):
    def write(keys):
        with Client(server.address, timeout=60) as client:
            return [client.update_set("s", add=key) for key in keys]

    with Server(shop, "--workers", 2) as server, ThreadPoolExecutor(12) as pool:
        sizes = pool.map(write, [KEYS[start::12] for start in range(12)])
        assert sorted(size for some in sizes for size in some) == list(range(1, len(KEYS) + 1))
    assert members(Index.open(shop), "s") == set(KEYS)


def test_a_read_that_may_not_wait_takes_only_what_is_at_hand(shop):
    def at_once(name):
        ask = partial(Index.open(shop).most_similar, "k0", exclude_sets=name)
        return reading_at_most(AT_ONCE, ask)

    with Index.open(shop) as index:
        index.replace_set("small", KEYS[:9])
        index.replace_set("large", map(str, range(257)))
        assert at_once("small") == index.most_similar("k0", exclude=KEYS[:9])
    with pytest.raises(LongReadError):
        at_once("large")
    gc.collect()
    with closing(sqlite3.connect(shop / "sets.sqlite")) as db:
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        with pytest.raises(LongReadError):
            at_once("small")


def test_reading_makes_no_file(shop):
    index = Index.open(shop)
    with pytest.raises(UnknownSetError):
        members(index, "s")
    assert index.list_sets() == {}
    assert not list(shop.glob("sets*"))


def test_sets_follow_a_directory_that_is_renamed(shop, tmp_path):
    Index.open(shop).replace_set("s", "k1")
    moved = shop.rename(tmp_path / "moved")
    for place in (None, moved, moved / ".." / "moved" / "sets.sqlite"):
        assert members(Index.open(moved, sets=place), "s") == {"k1"}


def test_nothing_is_read_from_or_written_to_a_deleted_file(shop):
    index = Index.open(shop)
    index.replace_set("s", "k1")
    assert members(index, "s") == {"k1"}
    shutil.rmtree(shop)
    fresh = Index.open(build_shop(shop))
    fresh.replace_set("s", "k2")
    index.update_set("s", add="k3")
    assert members(index, "s") == members(fresh, "s") == {"k2", "k3"}


def test_a_reader_notices_a_return_to_a_backup(shop):
    index = Index.open(shop)
    index.replace_set("s", "k1")
    with (
        closing(sqlite3.connect(shop / "sets.sqlite")) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        live.backup(backup)
        for later in (["k2"], ["k3"], ["k4", "k5"]):
            backup.backup(live)
            index.update_set("s", add=later)
            assert members(index, "s") == {"k1", *later}


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("PRAGMA user_version = 9", NewerFormatError, "Upgrade Tonari"),
        ("PRAGMA application_id = 0", SetStoreError, "another program's database"),
        (None, SetStoreError, "not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(shop, statement, error, message):
    path = shutil.copyfile(STORED, shop / "sets.sqlite")
    if statement:
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    else:
        path.write_text("k1\nk2\n" * 100)
    before, index = path.read_bytes(), Index.open(shop)
    for use in (lambda: members(index, "s"), lambda: index.update_set("s", "k1")):
        with pytest.raises(error, match=message):
            use()
    assert path.read_bytes() == before
    assert len(index.most_similar("k0")) == 10


def test_the_stored_file_still_opens(tmp_path):
    """Never make the file again: it stands for those that users have."""
    shop = build_shop(tmp_path / "shop", aliases={"007": "k7", "くまモン": "k8"})
    shutil.copyfile(STORED, shop / "sets.sqlite")
    beside = Index.open(shop)
    assert beside.list_sets() == {"empty": 0, "out_of_stock": 5}
    assert members(beside, "out_of_stock") == {"k1", "k3", "k7", "k8"}
    assert beside.update_set("out_of_stock", add="k4", remove="007") == 5
    assert members(beside, "out_of_stock") == {"k1", "k3", "k4", "k8"}
    shop = without_identity(build_shop(tmp_path / "other" / "shop"))
    elsewhere = Index.open(shop, sets=shutil.copyfile(STORED, tmp_path / "shared.sqlite"))
    assert elsewhere.list_sets() == {"region_eu": 2}
    assert members(elsewhere, "region_eu") == {"k5", "k6"}


def test_killed_servers_lose_no_acknowledged_change(tmp_path):
    assert kill_writes(tmp_path, kills=3, seed=0)["kills"] == 3
