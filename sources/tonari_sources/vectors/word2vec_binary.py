"""word2vec's binary format: a `count dim` line, then a key, a space and float32s for each row."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from tonari_sources.errors import SourceError
from tonari_sources.reader import (
    CHUNK_VALUES,
    Chunk,
    Chunks,
    Findings,
    ReadOptions,
    check_shape,
    counted,
    rows_to_read,
    wrong_row_count,
)
from tonari_sources.streams import open_bytes
from tonari_sources.vectors.binary_records import Records

HEADER = re.compile(rb"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*\n")


def read_word2vec_binary(path: Path, options: ReadOptions, findings: Findings) -> Chunks:
    with open_bytes(path) as stream:
        header = HEADER.fullmatch(stream.readline(80))
        if not header:
            raise SourceError(
                f"{path.name} does not start with word2vec's `count dim` line. Check --format."
            )
        claimed, dimensions = map(int, header.groups())
        check_shape(path.name, claimed, dimensions)
        records = Records(stream, path.name, options)
        rows = records.read(b" ", 4 * dimensions)
        wanted = islice(rows, rows_to_read(claimed, options))
        while batch := [
            (records.decode(key), data) for key, data in islice(wanted, CHUNK_VALUES // dimensions)
        ]:
            keys, values = zip(*batch, strict=True)
            yield Chunk(keys, np.frombuffer(b"".join(values), "<f4").reshape(-1, dimensions))
        findings.notes += records.notes()
        if records.count == options.limit and records.count < claimed:
            return
        found = records.count + sum(1 for _ in rows)
        if records.unread().strip():
            raise SourceError(
                f"{path.name} is truncated or damaged: its header says {counted(claimed, 'row')}, "
                f"and it ends inside record {found + 1}. Copy or export it again."
            )
        if found != claimed:
            raise wrong_row_count(path.name, claimed, found)
