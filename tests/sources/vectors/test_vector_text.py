"""word2vec text and GloVe, and what they share with other files: archives and encodings."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import numpy as np
import pytest

KEYS = ["cat", "café", "2"]
VECTORS = np.array([[0.001, -2], [0.3, 4], [5, 0.6]], np.float32)
ROWS = "cat 0.001 -2\ncafé 0.3 4\n2 5 0.6\n"


def zipped(content, *names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names or ["v.txt"]:
            archive.writestr(name, content)
    return buffer.getvalue()


HABITS = {
    "clean": lambda text: text,
    "trailing space": lambda text: text.replace("\n", " \n"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no final newline": str.rstrip,
    "tabs": lambda text: text.replace(" ", "\t"),
    "aligned": lambda text: "  " + text.replace(" ", "   ").replace("\n", "\n  "),
    "exponent": lambda text: text.replace("0.001", "1e-3").replace("0.3", "+.3E0"),
}


@pytest.mark.parametrize("name", ["v.txt", "v.bin"])
@pytest.mark.parametrize("header", ["", "3 2\n"])
@pytest.mark.parametrize("habit", HABITS)
def test_text_as_people_save_it_gives_the_same_index(read, write, habit, header, name):
    outcome = read(write(name, HABITS[habit](header + ROWS)))
    outcome.assert_holds(KEYS, VECTORS)
    assert np.array_equal(outcome.vectors, read(VECTORS, keys=KEYS).vectors)
    assert outcome.format == ("word2vec-text" if header else "glove")
    assert (outcome.notes, outcome.attributes) == ((), {})


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [(".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress), (".zip", zipped)],
)
def test_archives(read, refusal, write, suffix, pack):
    packed = pack(ROWS.encode())
    read(write("v.txt" + suffix, packed)).assert_holds(KEYS, VECTORS)
    read(write("unnamed", packed)).assert_holds(KEYS, VECTORS)
    # A browser may unpack a download and keep its name.
    read(write("v.txt" + suffix, ROWS)).assert_holds(KEYS, VECTORS)
    assert "truncated or damaged" in refusal(write("cut" + suffix, packed[:-12]))


def test_archives_of_several_files(read, refusal, write, tmp_path):
    read(write("v.zip", zipped(ROWS, "v.txt", "__MACOSX/._v.txt"))).assert_holds(KEYS, VECTORS)
    assert "['50d.txt', '100d.txt']" in refusal(write("v.zip", zipped(ROWS, "50d.txt", "100d.txt")))
    assert "as CSV" in refusal(write("v.xlsx", zipped("", "xl/workbook.xml", "xl/styles.xml")))
    with tarfile.open(tmp_path / "v.tar.gz", "w:gz") as archive:
        archive.add(write("v.txt", ROWS), "v.txt")
    assert "tar archive" in refusal(tmp_path / "v.tar.gz")


@pytest.mark.parametrize("header", ["", "3 2\n"])
@pytest.mark.parametrize(
    "key",
    ["new york", "route 66", "a  b", "\u00a0", "\u3000", "a\u2028b", "\x85", "2", "#", "", " "],
)
def test_an_awkward_key_in_the_first_row_is_kept(read, write, header, key):
    path = write("v.txt", header + ROWS.replace("cat", key).replace("\n2 ", "\ndog "))
    read(path).assert_holds([key, "café", "dog"], VECTORS)


def test_a_number_too_many_is_not_taken_for_part_of_the_key(read, refusal, write):
    assert "line 4: the row has more numbers" in refusal(write("v.txt", ROWS + "dog 0.1 0.2 0.3"))
    found = read(write("v.txt", ROWS + "route 66 0.2 0.3\nweb 2.0\t0.2 0.3\n"))
    assert found.keys[3:] == ["route 66", "web 2.0"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4 2\n" + ROWS, "says 4 rows, but the file holds 3"),
        ("2 2\n" + ROWS, "says 2 rows, but the file holds 3"),
        ("3 1\n" + ROWS, "says 1 dimension, but line 2 has 2 numbers"),
        ("3 3\n" + ROWS, "line 2: expected a key and 3 numbers"),
        ("1000000000000 2\n" + ROWS, "1,000,000,000,000 rows"),
        ("3 16385\n" + ROWS, "16,384"),
        ("0 2\n", "no rows"),
        ("\n \n", "no rows"),
        (ROWS + "\ndog 0.5\n", "line 5: expected a key and 2 numbers"),
        ("dog 0.5\n" + ROWS, "line 1: expected a key and 2 numbers"),
        (ROWS + "dog 0.5 oops\n", "line 4: 'oops' is not a number"),
        (ROWS + "dog 1_0 1\n", "line 4: '1_0' is not a number"),
        (ROWS + "dog 1\u00a0 1\n", "line 4: '1\\xa0' is not a number"),
        (ROWS + "dog nan 1\n", "'dog' holds NaN"),
        (ROWS.replace(".", ","), "decimal point, not a comma"),
        ("2 3\na 0.5\nb 0.25\n", "--format glove"),
    ],
)
def test_refusals(refusal, write, text, expected):
    assert expected in refusal(write("v.txt", text))


def test_format_settles_a_first_row_that_looks_like_a_header(read, write):
    read(write("v.txt", "2 3\na 0.5\n"), format="glove").assert_holds("2a", [[3], [0.5]])


@pytest.mark.parametrize("header", ["", "9 2\n"])
def test_limit_does_not_look_at_later_rows(read, write, header):
    read(write("v.txt", header + ROWS + "cut 0."), limit=3).assert_holds(KEYS, VECTORS)


@pytest.mark.parametrize("header", ["", "1 2\n"])
@pytest.mark.parametrize(
    ("encoding", "key"),
    [("latin-1", "café"), ("shift_jis", "表示"), ("utf-16", "猫"), ("utf-16-le", "a")],
)
def test_other_encodings_must_be_named(read, refusal, write, header, encoding, key):
    path = write("v.txt", f"{header}{key} 1 2\n".encode(encoding))
    assert "--encoding" in refusal(path)
    read(path, encoding=encoding).assert_holds([key], [[1, 2]])


def test_keys_cut_inside_a_character_can_be_escaped(read, write):
    outcome = read(write("v.txt", b"2 1\na\xe3 1\na\xe4 2\n"), escape_bad_keys=True)
    outcome.assert_holds(["a\\xe3", "a\\xe4"], [[1], [2]])
    assert "2 rows" in outcome.notes[0]


def test_a_pipe_is_refused_without_waiting_for_it(refusal, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in refusal(tmp_path / "pipe")
