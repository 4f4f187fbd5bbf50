"""`--keywords` and `--language`: their checks, and the postings of a build or a compaction."""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tonari.errors import quote, quote_some
from tonari_index.format.attributes.conditions import listing
from tonari_index.format.attributes.table import Attributes, open_columns
from tonari_index.format.attributes.words import reader_of, save_postings
from tonari_index.format.files import Files
from tonari_index.format.keys import KeyLookup, KeyTable
from tonari_index.format.manifest import Manifest
from tonari_index.native.kernel import Rows
from tonari_index.text.documents import KEY, Documents, Wording
from tonari_index.text.splitting import JAPANESE, LANGUAGES, open_tagger
from tonari_sources.errors import BuildError
from tonari_sources.progress import Progress, silently
from tonari_sources.reader import Names


def checked_wording(keywords: Names, language: str | None, embeds: bool) -> Wording:
    """A build that `embeds` has keywords even if it names none."""
    if isinstance(keywords, str):
        keywords = [it.strip() for it in keywords.split(",") if it.strip()]
    if not isinstance(keywords, Sequence | None) or any(
        type(it) is not str for it in keywords or ()
    ):
        raise BuildError(f"--keywords takes names such as key,name, not {quote(keywords)}.")
    stemmed = str(language or "").strip().lower()
    if stemmed and stemmed not in LANGUAGES:
        raise BuildError(
            f"Tonari has no rules for the --language {quote(language)}. Leave it out, as for "
            f"Chinese and Korean, or name one of {', '.join(LANGUAGES)}."
        )
    if stemmed and not (keywords or embeds):
        raise BuildError("--language stems the words of --keywords, which was not given.")
    if stemmed == JAPANESE:
        open_tagger()
    return Wording(list(dict.fromkeys(keywords or ())), stemmed)


def with_postings(
    manifest: Manifest, wording: Wording, places: Sequence[Path], progress: Progress = silently
) -> Manifest:
    """Writes the postings of each folder, which has its keys and attributes."""
    if not wording.names:
        return manifest
    # An empty index gets its attributes by upserts.
    if manifest.count:
        check_names(wording.names, manifest.attributes)
    done = 0
    for place in places:
        keys = KeyTable(files := Files(place), "keys")
        types, rows = manifest.attributes, np.arange(keys.count, dtype=np.int32)
        attributes = Attributes(types, open_columns(files, types), keys.count, Documents(wording))

        def on_batch(more: int, done: int = done) -> None:
            progress("Indexing words", done + more, manifest.count)

        write_postings(place, keys, attributes, rows, on_batch)
        done += keys.count
    return replace(manifest, keywords=list(wording.names), language=wording.language)


def check_names(names: Sequence[str], types: Mapping[str, str]) -> None:
    if unknown := [it for it in names if it != KEY and it not in types]:
        raise BuildError(
            f"--keywords names {quote_some(unknown)}, and there is no such attribute. "
            f"{listing(types)} The keys are named {KEY}."
        )
    for name in names:
        if name != KEY and types[name] == "boolean":
            raise BuildError(
                f"--keywords names {quote(name)}, which is of type boolean and so has no words. "
                f"Leave it out, or read it with --types {quote(f'{name}=text')}."
            )


def write_postings(
    folder: Path,
    keys: KeyLookup,
    attributes: Attributes,
    rows: Rows,
    on_batch: Callable[[int], None] = lambda done: None,
) -> None:
    read = reader_of(keys, attributes.values_of, attributes.types)
    # Until they are packed, the postings take ten times as much room.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        keep = functools.partial(_kept_in, scratch)
        save_postings(folder, attributes.wording.postings(read, rows, keep, on_batch))


def _kept_in(file: IO[bytes], array: NDArray[Any]) -> Callable[[int, int], NDArray[Any]]:
    start, dtype = file.tell(), array.dtype
    file.write(array.data)

    def read(first: int, end: int) -> NDArray[Any]:
        file.seek(start + first * dtype.itemsize)
        return np.frombuffer(file.read((end - first) * dtype.itemsize), dtype)

    return read
