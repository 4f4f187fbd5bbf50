"""An array on disk gives what NumPy's own does, or an error."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonari import DamagedIndexError
from tonari_index.format import on_disk
from tonari_index.format.files import SUMS, Files, fingerprint, write_sums

NAME = "rows.npy"
SHAPES = [(3_000,), (700, 5), (90, 1_024), (40, 1_500), (5, 40_000)]


def opened(folder, array, with_sums=True):
    np.save(folder / NAME, array)
    listed = {NAME: write_sums(folder / NAME)}
    if with_sums:
        listed[NAME + SUMS] = fingerprint(folder / (NAME + SUMS))
    return Files(folder, listed, {NAME})


def flip(path, at):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 16]), at)


def crc32c(data):
    value = 0xFFFFFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ 0x82F63B78 * (value & 1)
    return value ^ 0xFFFFFFFF


def test_the_sums_are_each_blocks_crc32c(tmp_path):
    assert crc32c(b"123456789") == 0xE3069283
    (tmp_path / NAME).write_bytes(data := np.random.default_rng(0).bytes(2 * 4_096 + 13))
    write_sums(tmp_path / NAME)
    expected = [crc32c(data[at : at + 4_096]) for at in range(0, len(data), 4_096)]
    assert np.fromfile(tmp_path / (NAME + SUMS), "<u4").tolist() == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_and_runs_are_numpys(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(on_disk, "PASSING", 16 * on_disk.BLOCK)
    array = np.random.default_rng(0).random(shape, np.float32)
    rows, count = opened(tmp_path, array).rows(NAME), shape[0]
    numbers = st.integers(-count, count - 1)

    @settings(max_examples=60)
    @given(numbers | st.slices(count) | st.lists(numbers) | st.lists(numbers).map(sorted))
    def check(asked):
        np.testing.assert_array_equal(rows[asked], array[asked], strict=True)

    check()
    with pytest.raises(IndexError):
        rows[[0, count]]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_flipped_bit_anywhere_in_a_row_is_found(tmp_path, shape):
    rng = np.random.default_rng(0)
    rows = opened(tmp_path, array := rng.random(shape, np.float32)).rows(NAME)
    header, width = (tmp_path / NAME).stat().st_size - array.nbytes, array[0].nbytes
    for at in (0, array.nbytes - 1, *rng.integers(array.nbytes, size=20).tolist()):
        flip(tmp_path / NAME, header + at)
        for asked in (at // width, slice(at // width, None), np.arange(len(array))):
            with pytest.raises(DamagedIndexError, match=f"{NAME} is damaged"):
                rows[asked]
        flip(tmp_path / NAME, header + at)
    np.testing.assert_array_equal(rows[:], array)


def test_a_file_that_is_cut_short_once_open_gives_an_error(tmp_path):
    rows = opened(tmp_path, np.ones((100, 1_024), np.float32)).rows(NAME)
    os.truncate(tmp_path / NAME, 200_000)
    assert rows[3].all()
    for asked in (48, 99, slice(None)):
        with pytest.raises(DamagedIndexError):
            rows[asked]


def test_a_file_without_sums_is_checked_whole_and_then_by_block(tmp_path):
    files = opened(tmp_path, np.ones((100, 1_024), np.float32), with_sums=False)
    flip(tmp_path / NAME, 300_000)
    with pytest.raises(DamagedIndexError):
        files.rows(NAME)
    flip(tmp_path / NAME, 300_000)
    rows = files.rows(NAME)
    flip(tmp_path / NAME, 300_000)
    assert rows[0].all()
    with pytest.raises(DamagedIndexError):
        rows[73]
