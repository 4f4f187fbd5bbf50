"""The files of a segment's postings, and the texts that they are made of."""

import contextvars
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tonari_index.format.files import Files
from tonari_index.format.keys import KeyLookup
from tonari_index.format.layout import WORDS
from tonari_index.native.kernel import Rows
from tonari_index.text.documents import KEY, Reader, Wording
from tonari_index.text.postings import Postings

_PARTS = "entries", "buckets", "lengths"


def reader_of(keys: KeyLookup, values_of: Reader, names: Collection[str]) -> Reader:
    """`names` are the attributes that there are. A live index may lack one of its keywords'."""

    def read(name: str, rows: Rows) -> Sequence[Any]:
        if name == KEY:
            return keys.keys_of(rows)
        return unlimited(values_of, name, rows) if name in names else [None] * len(rows)

    return read


def unlimited(values_of: Reader, name: str, rows: Rows) -> Sequence[Any]:
    """Reads values that are part of no caller's reply, and so do not count against its limit."""
    return contextvars.Context().run(values_of, name, rows)


def save_postings(folder: Path, postings: Postings) -> None:
    for part in _PARTS:
        np.save(folder / f"{WORDS}{part}.npy", getattr(postings, part))


def read_postings(files: Files, wording: Wording) -> Postings:
    entries, buckets, lengths = (files.array(f"{WORDS}{it}.npy") for it in _PARTS)
    return Postings(entries, buckets, lengths, len(wording.marked))
