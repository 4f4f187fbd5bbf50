import gzip

import pytest

from tonari_sources.errors import SourceError
from tonari_sources.key_files import read_keys


@pytest.mark.parametrize(
    "content",
    [
        "007\nnew york\n\u3000\n12\n",
        "\ufeff007\r\nnew york\r\n\u3000\r\n12",
        "\n 007 \n\nnew york\t\n\u3000\n12\n\n",
        '["007", "new york", "\\u3000", 12]',
        '\ufeff[\r\n  "007",\r\n  "new york",\r\n  "\u3000",\r\n  "12"\r\n]\r\n',
        gzip.compress("007\nnew york\n\u3000\n12\n".encode(), mtime=0),
    ],
)
def test_keys_as_people_save_them(write, content):
    assert read_keys(write("keys.txt", content)) == ["007", "new york", "\u3000", "12"]


@pytest.mark.parametrize("first", ["[PAD]", "[", "{", "[1]"])
def test_a_bracket_does_not_make_json(write, first):
    assert read_keys(write("vocab.txt", f"{first}\nthe\n")) == [first, "the"]


def test_json_keeps_what_lines_cannot(write):
    assert read_keys(write("keys.json", '[" a ", "", "b\\nc"]')) == [" a ", "", "b\nc"]


def test_keys_that_cross_blocks(write):
    keys = [f"item-{number}" for number in range(200_000)]
    assert read_keys(write("keys.txt", "\r\n".join(keys))) == keys


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(write, encoding):
    path = write("keys.txt", "café\n".encode(encoding))
    with pytest.raises(SourceError, match="--encoding"):
        read_keys(path)
    assert read_keys(path, encoding) == ["café"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('["a", "b"', "not valid"),
        ('["a", 85123.0]', "of type float"),
        ('["a", null]', "Key 2 of keys.txt is None"),
        ('{"a": 0}', "not a list"),
        ("a" * 4097, "limit of 4,096"),
    ],
    ids=range(5),
)
def test_refusals(write, content, expected):
    with pytest.raises(SourceError, match=expected):
        read_keys(write("keys.txt", content))
