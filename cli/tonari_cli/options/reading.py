"""How a source of vectors is read."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from tonari_cli.options.sharing import sharing

_reading = partial(Option, rich_help_panel="Reading the source")


@dataclass(frozen=True)
class SourceFlags:
    """The fields of the builder's `ReadOptions`."""

    keys: Annotated[Path | None, _reading(help="For .npy, .npz: one a line, or a JSON list.")] = (
        None
    )
    format: Annotated[str | None, _reading(help="In place of the format recognised.")] = None
    encoding: Annotated[str | None, _reading(help="Of text and keys, if not UTF-8.")] = None
    limit: Annotated[int | None, _reading(help="Read only this many first rows.")] = None
    drop_invalid: Annotated[
        bool, _reading("--drop-invalid", help="Drop rows that hold NaN or infinity.")
    ] = False
    escape_bad_keys: Annotated[
        bool, _reading("--escape-bad-keys", help="Accept keys with bytes that do not decode.")
    ] = False
    doc2vec_words: Annotated[
        bool, _reading("--doc2vec-words", help="Take a Doc2Vec model's words, not its documents.")
    ] = False
    key_column: Annotated[str | None, _reading(help="A table's column of keys.")] = None
    vector_columns: Annotated[
        list[str] | None, _reading(help="A table's list column, or a pattern such as 'dim_*'.")
    ] = None


with_reading = sharing(SourceFlags)
