"""Turn arbitrary bytes into a call on a parser. The outcome must be an index or a refusal.

The first byte chooses among a target's cases, the second among options, and the rest is the file.
"""

import gzip
import io
import struct
import warnings

import numpy as np

from tonari_builder.errors import SourceError
from tonari_builder.ingest import ingest
from tonari_builder.sources.key_files import read_keys
from tonari_builder.sources.reader import ReadOptions
from tonari_builder.sources.tables.reading import read_table

OPTIONS = [
    {},
    {"drop_invalid": True},
    {"limit": 2},
    {"escape_bad_keys": True},
    {"encoding": "latin-1"},
    {"encoding": "utf-16"},
    {"encoding": "shift_jis", "escape_bad_keys": True},
]


def vectors(**fixed):
    def check(path, options):
        found = ingest(path, ReadOptions(**fixed, **options), path.parent)
        rows, norms = np.load(path.parent / "vectors.npy"), np.load(path.parent / "norms.npy")
        assert rows.shape == (len(set(found.keys)), found.dimensions)
        assert np.allclose(np.linalg.norm(rows, axis=1), norms > 0, atol=1e-5)
        assert all(len(values) == len(rows) for values in found.attributes.values())

    return check


def keys(path, options):
    assert all(isinstance(key, str) for key in read_keys(path, options.get("encoding")))


def table(path, options):
    encoding = options.get("encoding")
    batches = list(read_table(path, text_columns=["key"], encoding=encoding, header_optional=True))
    assert all(
        batch.schema == batches[0].schema and "key" in batch.schema.names for batch in batches
    )


def fasttext_file():
    settings = struct.pack("<14id", 793712314, 12, 2, 5, 5, 5, 5, 1, 2, 2, 3, 3, 6, 100, 1e-4)
    words = b"".join(word + struct.pack("<xqb", 7, 0) for word in (b"cat", "猫".encode()))
    matrix = struct.pack("<?qq10f", False, 5, 2, *range(10))
    return settings + struct.pack("<iiiqq", 2, 2, 0, 14, -1) + words + matrix


def npy_file():
    buffer = io.BytesIO()
    np.save(buffer, np.eye(2, dtype=np.float32))
    return buffer.getvalue()


TEXT = "new york 0.1 -2e-3\nENTITY/猫 1\t1 2\r\nb  .5 nan \n".encode()
BINARY = b"2 2\na " + struct.pack("<2f", 1, 2) + b"\n\xe7\x8c\xab " + struct.pack("<2f", 3, 4)

# Each target's cases: the file's name, what is called on it, and a valid file to start from.
TARGETS = {
    "text": [
        ("a.txt", vectors(format="word2vec-text"), b"3 2\n" + TEXT),
        ("a.txt", vectors(format="glove"), TEXT),
        ("a.txt", vectors(), b"3 2\n" + TEXT),
        ("a.txt.gz", vectors(), gzip.compress(TEXT, mtime=0)),
        ("a.txt", keys, b'["a", 2]'),
    ],
    "binary": [
        ("a.bin", vectors(format="word2vec-binary"), BINARY),
        ("a.bin", vectors(format="fasttext"), fasttext_file()),
        ("a.bin", vectors(), fasttext_file()),
        ("a.npy", vectors(format="npy", keys=["a", "b"]), npy_file()),
    ],
    "tables": [
        ("a.csv", vectors(), b'Title\n\nkey;d0;d1\n"a;b";0,5;1e3\n007;-1;2\n;;\n'),
        ("a.csv", vectors(), b'id,note,v\n1,,"[1, 2]"\n2,,"[3, 4.5]"\n'),
        ("a.csv", vectors(key_column="k", vector_columns="x*"), b"k\tx\txx\na\t1\t2\n"),
        ("a.jsonl", vectors(), b'{"key": "a", "v": [1, 2.5]}\n{"key": 2, "v": [3, null]}\n'),
        ("a.csv", table, b'key,n,b,t\na,"1,234.5",yes,"[\'x\']"\nb,NA,false,[]\n'),
        ("a.jsonl", table, b'{"key": 1, "t": ["x"]}\n{"key": "b", "n": 1.5}\n'),
    ],
}


def seeds(target):
    return [bytes([number, 1]) + case[2] for number, case in enumerate(TARGETS[target])]


def run(target, data, folder):
    """Whether the file was accepted. Anything but success or a clear refusal raises."""
    choice, option = data.ljust(2, b"\0")[:2]
    name, check, _ = TARGETS[target][choice % len(TARGETS[target])]
    path = folder / name
    path.write_bytes(data[2:])
    try:
        with warnings.catch_warnings(action="error"):
            check(path, OPTIONS[option % len(OPTIONS)])
    except SourceError as error:
        message = str(error)
    else:
        return True
    assert message.isprintable(), message
    assert len(message) < 1000, message
    return False
