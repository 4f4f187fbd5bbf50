"""Turn arbitrary bytes into a call on a parser. The outcome must be an index or a refusal.

The first byte chooses among a target's cases, the second among options, and the rest is the file.
"""

import gzip
import io
import struct
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import formats
from tonari import InvalidQueryError
from tonari._core.strict_json import StrictJson
from tonari._core.where import as_conditions, as_mapping
from tonari_sources.errors import SourceError
from tonari_sources.ingest import ingest
from tonari_sources.items import Items
from tonari_sources.key_files import read_keys
from tonari_sources.reader import ItemOptions, ReadOptions
from tonari_sources.tables.reading import open_table, read_table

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
    table = open_table(path, encoding)
    batches = read_table(table, text_columns=["key"], header_optional=True).to_batches()
    assert all(
        batch.schema == batches[0].schema and "key" in batch.schema.names for batch in batches
    )


def items(**fixed):
    def check(path, options):
        found = Items(path, ItemOptions(items_encoding=options.get("encoding"), **fixed))
        assert set(map(type, found.keys())) == {str}

    return check


def where(path, options):
    try:
        checked = as_conditions(StrictJson("where").read(path.read_text("latin-1")))
    except InvalidQueryError as error:
        raise SourceError(error) from None
    assert as_conditions(as_mapping(checked)) == checked


def written(writer):
    with tempfile.TemporaryDirectory() as folder:
        return writer(Path(folder), *formats.sample(2, 2))[0].read_bytes()


def columnar_file(write):
    sparse = {"type": 0, "size": 2, "indices": [1], "values": [0.5]}
    table = pa.table({"key": pa.array([b"\xff" * 16], pa.binary(16)), "v": [sparse]})
    index = '{"index_columns": [{"name": "n", "start": 0, "stop": 1, "step": 1}]}'
    write(table.replace_schema_metadata({"pandas": index}), buffer := io.BytesIO())
    return buffer.getvalue()


def write_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as stream:
        stream.write_table(table)


def fasttext_file():
    settings = struct.pack("<14id", 793712314, 12, 2, 5, 5, 5, 5, 1, 2, 2, 3, 3, 6, 100, 1e-4)
    words = b"".join(word + struct.pack("<xqb", 7, 0) for word in (b"cat", "猫".encode()))
    matrix = struct.pack("<?qq10f", False, 5, 2, *range(10))
    return settings + struct.pack("<iiiqq", 2, 2, 0, 14, -1) + words + matrix


def npy_file(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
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
        ("a.txt", keys, b'word\tcount\n"a"\t5\nb\t7\n'),
        ("a.txt", keys, b'0,"a,b"\n1,c\n'),
        ("a.txt", vectors(row_keys=True), b"# x y\n0 1\n0.5  1e3\n-1\t2\n"),
        ("a.json", vectors(), b'{"a": [1, 0.5], "b": null, "c\\u732b": [2, -1e3]}'),
    ],
    "binary": [
        ("a.bin", vectors(format="word2vec-binary"), BINARY),
        ("a.bin", vectors(format="fasttext"), fasttext_file()),
        ("a.bin", vectors(), fasttext_file()),
        ("a.npy", vectors(format="npy", keys=["a", "b"]), npy_file(np.eye(2))),
        ("a.npy", keys, npy_file(["a", "猫"])),
    ],
    "tables": [
        ("a.csv", vectors(), b'Title\n\nkey;d0;d1\n"a;b";0,5;1e3\n007;-1;2\n;;\n'),
        ("a.csv", vectors(), b'id,note,v\n1,,"[1, 2]"\n2,,"[3, 4.5]"\n'),
        ("a.csv", vectors(key_column="k", vector_columns="x*"), b"k\tx\txx\na\t1\t2\n"),
        ("a.jsonl", vectors(), b'{"key": "a", "v": [1, 2.5]}\n{"key": 2, "v": [3, null]}\n'),
        ("a.csv", table, b'key,n,b,t\na,"1,234.5",yes,"[\'x\']"\nb,NA,false,[]\n'),
        ("a.jsonl", table, b'{"key": 1, "t": ["x"]}\n{"key": "b", "n": 1.5}\n'),
        ("a.csv", vectors(), b"0,a,0.5,1\n1,b,2,3\n"),
        ("a.csv", vectors(row_keys=True), b"index,x,y\n0,0.5,1\n1,2,3\n"),
        ("a.csv", vectors(), b'key,v\na,"[np.float32(0.5), np.float32(1)]"\nb,\n'),
        ("a.csv", vectors(), b"key,v\na,AACAPwAAAEA=\nb,AAAAQAAAgD8=\n"),
        ("a.jsonl", vectors(), b'{"id":1,"v":{"type":0,"size":2,"indices":[1],"values":[2]}}'),
    ],
    "arrays": [
        ("a.npz", vectors(), written(formats.npz)),
        ("a.npz", vectors(row_keys=True), written(formats.npz_by_columns)),
        ("a.safetensors", vectors(row_keys=True), written(formats.safetensors)),
        ("a.fvecs", vectors(row_keys=True), written(formats.fvecs)),
        ("a.bvecs", vectors(row_keys=True), written(formats.bvecs)),
    ],
    "hdf5": [("a.h5", vectors(array="train"), written(formats.hdf5))],
    "columnar": [
        ("a.feather", vectors(), written(formats.feather)),
        ("a.arrow", vectors(), written(formats.arrow_in_one_batch)),
        ("a.arrow", vectors(), columnar_file(write_stream)),
        ("a.parquet", vectors(), columnar_file(pq.write_table)),
    ],
    "attributes": [
        ("a.csv", items(types="x=date"), b"key,x\na,31/01/2026 09:30\nb,5 Jan 2026\n"),
        ("a.csv", items(types="x=date:%s"), b"key,x\na,86400\n"),
        ("a.csv", items(types="x=tags"), b'key,x\na,"{b,""c d""}"\nb,e|f\nc,[\'g\' \'h\']\n'),
        ("a.csv", items(items_columns="key,x,y", types=["x=number", "y=boolean"]), b"a::007::t\n"),
        ("a.jsonl", items(types="x=number"), b'{"key": 1, "x": "n/a"}\n{"key": 2, "x": 1.5}'),
        ("a.json", where, b'{"$or": [{"a": {"all": [1]}}, {"$not": {"b": {"lt": "2026-01-01"}}}]}'),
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
