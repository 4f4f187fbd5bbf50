"""Small archives that expand without end are refused by a process with little memory."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.fuzz.targets import fasttext_file

# The cap leaves 300 MB above what the imports take. Each file expands to 2 GB.
CAPPED = """
import json, resource, sys
from pathlib import Path
import tonari_sources.tables.vector_tables
from tonari_sources.errors import SourceError
from tonari_sources.ingest import ingest
from tonari_sources.reader import ReadOptions
from tonari_sources.key_files import read_keys

used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 300 * 2**20,) * 2)
messages = {}
for path in Path(sys.argv[1]).glob("*.gz"):
    try:
        read_keys(path) if "keys" in path.name else ingest(path, ReadOptions(), path.parent)
    except SourceError as error:
        messages[path.name] = str(error)
print(json.dumps(messages))
"""
LINE, KEY = "limit of 1,048,576 characters", "limit of 4,096 bytes"
ENDLESS = {
    "header.txt.gz": (b"1 2\na", b" 0.5", LINE),
    "glove.txt.gz": (b"", b"a", LINE),
    "word2vec.bin.gz": (b"1 2\n", b"\x01", KEY),
    "fasttext.bin.gz": (fasttext_file()[:92], b"a", KEY),
    "line.csv.gz": (b"key,x\n", b"1,", LINE),
    "row.csv.gz": (b"key,x\n", b'"1\n",', LINE),
    "line.jsonl.gz": (b'{"key": [', b"1,", LINE),
    "keys.txt.gz": (b"", b"a", KEY),
    "keys.json.gz": (b'["', b"a", "JSON list's limit"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_endless_lines_are_refused_under_a_memory_cap(write, tmp_path):
    for name, (start, filler, _) in ENDLESS.items():
        # gzip members that follow each other make one stream.
        write(name, gzip.compress(start) + gzip.compress(filler * (2**22 // len(filler))) * 512)
    run = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    messages = json.loads(run.stdout)
    for name, (_, _, expected) in ENDLESS.items():
        assert expected in messages[name]
