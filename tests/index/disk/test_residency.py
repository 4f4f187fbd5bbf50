"""Sizes, the default bound, and the choice of the files that stay on disk."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tonari import SettingsError
from tonari_index.format.residency import (
    Budget,
    files_read,
    format_size,
    memory_bound,
    parse_size,
)

MB, GB = 10**6, 10**9
V2 = "30 24 0:26 {} {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "33 25 0:29 {} {}/v1 rw,nosuid - cgroup cgroup rw,memory"
CPU = "34 25 0:30 {} {}/cpu rw - cgroup cgroup rw,cpu"


def listed(megabytes, prefix=""):
    return {prefix + name: {"size": int(it * MB), "xxh3": ""} for name, it in megabytes.items()}


FIXED = {"lists.packed.codes.npy": 6, "keys.text.npy": 2, "users.keys.text.npy": 1.95}
ROWS = {"vectors.npy": 400, "vectors.bytes.npy": 100}
SHOWN = {"users.vectors.npy": 30, "attribute-0.labels.text.npy": 20, "table.rows.npy": 10}
SHOP = listed(FIXED | ROWS | SHOWN | {"attribute-1.npy": 0.05})


@pytest.mark.parametrize(
    ("size", "count"),
    [
        ("400MB", 400 * MB),
        (" 3gb ", 3 * GB),
        ("1.5 GiB", 3 << 29),
        ("512Mi", 512 << 20),
        ("2G", 2 * GB),
        (".5kB", 500),
        ("4.1TB", 4_100 * GB),
        ("1048576", 1 << 20),
        (np.int64(7), 7),
        (4e8, 400 * MB),
    ],
)
def test_a_size_is_read(size, count):
    assert parse_size(size) == count


@pytest.mark.parametrize(
    "size", ["", "lots", "-1GB", "0", "1,5GB", "4 iB", "9" * 400, 0, 10**400, np.nan, np.inf, True]
)
def test_what_is_no_size_is_refused(size):
    with pytest.raises(SettingsError, match="memory takes a size such as 400MB"):
        parse_size(size)


@given(st.integers(1, 10**15))
def test_a_size_that_is_shown_suffices(size):
    assert size <= parse_size(format_size(size)) <= 1.01 * size


@pytest.mark.parametrize(
    ("groups", "mounts", "root", "files", "limit"),
    [
        ("0::/", [V2], "/", {"v2/memory.max": 2 * GB}, 2 * GB),
        ("0::/", [V2], "/", {"v2/memory.max": "max", "v2/memory.high": GB}, GB),
        ("0::/", [V2], "/", {"v2/memory.max": "max"}, 16 * GB),
        ("0::/a/b", [V2], "/", {"v2/a/memory.max": GB, "v2/a/b/memory.max": 4 * GB}, GB),
        ("0::/a/b", [V2], "/", {"v2/c/memory.max": GB}, 16 * GB),
        ("4:memory:/docker/a", [V1], "/docker/a", {"v1/memory.limit_in_bytes": GB}, GB),
        ("4:memory:/a", [V1], "/", {"v1/a/memory.limit_in_bytes": 2**63 - 4_096}, 16 * GB),
        ("5:cpu:/b\n4:memory:/a", [CPU, V1], "/", {"v1/a/memory.limit_in_bytes": GB}, GB),
        (None, [], "/", {}, 16 * GB),
    ],
)
def test_the_default_follows_the_cgroup(tmp_path, monkeypatch, groups, mounts, root, files, limit):
    mounted = "\n".join(it.format(root, tmp_path) for it in mounts)
    for name, text in (files | {"cgroup": groups, "mountinfo": mounted} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def read_text(path, *arguments, read=Path.read_text, **options):
        own = tmp_path / path.name if path.parent == Path("/proc/self") else path
        return read(own, *arguments, **options)

    monkeypatch.setattr(Path, "read_text", read_text)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 4 * MB, "SC_PAGE_SIZE": 4_000}.get)
    assert memory_bound(None) == 0.75 * limit


@pytest.mark.parametrize(
    ("memory", "on_disk"),
    [
        ("570MB", []),
        ("569MB", ["vectors.npy"]),
        ("170MB", ["vectors.npy"]),
        ("169MB", ROWS),
        ("69MB", [*ROWS, "users.vectors.npy"]),
        ("10MB", [*ROWS, *SHOWN]),
    ],
)
def test_files_leave_memory_in_order(memory, on_disk):
    assert Budget(memory).place("shop", SHOP).on_disk == set(on_disk)


def test_only_a_bound_that_was_given_is_refused(monkeypatch):
    with pytest.raises(SettingsError, match=r"9MB of memory is too little for 'shop'.* take 10MB"):
        Budget("9MB").place("shop", SHOP)
    monkeypatch.setattr(os, "sysconf", lambda _: 1_000)
    assert Budget().place("shop", SHOP).on_disk == {*ROWS, *SHOWN}


def test_the_bound_covers_the_shards_and_segments_that_are_opened():
    files = listed(FIXED | ROWS, "shard-1/") | listed(FIXED | ROWS, "shard-10/")
    files |= listed({"vectors.npy": 5}, "shard-1/segment-0-9/")
    assert not Budget("520MB").place("shop", files_read(files, 1)).on_disk
    both = Budget("520MB").place("shop", files_read(files))
    assert both.on_disk == {"shard-1/vectors.npy", "shard-10/vectors.npy"}
    assert both.part(Path("v"), 1)[::2] == (Path("v/shard-1"), {"vectors.npy"})
    assert not both.part(Path("v"), 1, "segment-0-9")[2]


def test_indexes_share_a_budget_and_a_small_one_stays_whole():
    budget, small = Budget("171MB"), listed({"vectors.npy": 4, "keys.text.npy": 2})
    assert budget.place("shop", SHOP).on_disk == {"vectors.npy"}
    budget.hold("shop", SHOP)
    budget.hold("small", small)
    assert budget.place("shop", SHOP).on_disk == set(ROWS)
    assert not budget.place("small", small).on_disk
    with pytest.raises(SettingsError, match=r"for 'shop', 'small'.* take 180MB"):
        budget.place("small", listed({"keys.text.npy": 170}))


def test_codes_that_are_stored_twice_are_read_once():
    both = listed({"index.faiss": 6} | FIXED, "shard-0/") | listed({"shard-1/index.faiss": 6})
    assert both.keys() - files_read(both).keys() == {"shard-0/index.faiss"}
    assert files_read(both, engine="faiss") == both
