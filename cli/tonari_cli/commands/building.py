"""`tonari build`, `tonari verify` and `tonari rollback`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tonari_cli.output.printing import as_text, print_info, progress_bars

IndexDir = Annotated[Path, Argument(metavar="INDEX_DIR", help="The index's directory.")]
_reading = partial(Option, rich_help_panel="Reading the source")


def build(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A model, or a file of vectors.")],
    index_dir: IndexDir,
    recall: Annotated[float, Option(help="The recall to calibrate for; 1 is exact.")] = 0.95,
    metric: Annotated[
        Literal["cosine", "dot"] | None,
        Option(help="What queries rank by.", show_default="cosine; dot for implicit's models"),
    ] = None,
    users: Annotated[
        Path | None, Option(help="Users' vectors, to ask with: any file that SOURCE may be.")
    ] = None,
    user_keys: Annotated[Path | None, Option(help="Their keys, as for --keys.")] = None,
    sample_queries: Annotated[
        Path | None, Option(help="Vectors like those that will be asked with, to calibrate on.")
    ] = None,
    items: Annotated[
        Path | None, Option(help="Attributes to join: CSV, Parquet or JSON Lines.")
    ] = None,
    items_key: Annotated[str | None, Option(help="Their key column, if not 'key'.")] = None,
    aliases: Annotated[Path | None, Option(help="A table with the columns alias and key.")] = None,
    precompute: Annotated[
        int, Option(metavar="K", help="Store each key's K nearest. At 0 the builder decides.")
    ] = 0,
    shards: Annotated[int, Option(help="Divide the index, for several machines to serve.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Build the shards on this Dask cluster.")
    ] = None,
    keep: Annotated[int, Option(help="How many versions to keep, this one included.")] = 3,
    allow_low_recall: Annotated[
        bool,
        Option(
            "--allow-low-recall",
            help="If the approximate search misses the target, keep it in place of an exact scan.",
        ),
    ] = False,
    keys: Annotated[
        Path | None, _reading(help="For .npy, .npz: one a line, or a JSON list.")
    ] = None,
    format: Annotated[str | None, _reading(help="In place of the format recognised.")] = None,
    encoding: Annotated[str | None, _reading(help="Of text and keys, if not UTF-8.")] = None,
    limit: Annotated[int | None, _reading(help="Read only this many first rows.")] = None,
    drop_invalid: Annotated[
        bool, _reading("--drop-invalid", help="Drop rows that hold NaN or infinity.")
    ] = False,
    escape_bad_keys: Annotated[
        bool, _reading("--escape-bad-keys", help="Accept keys with bytes that do not decode.")
    ] = False,
    doc2vec_words: Annotated[
        bool, _reading("--doc2vec-words", help="Take a Doc2Vec model's words, not its documents.")
    ] = False,
    key_column: Annotated[str | None, _reading(help="A table's column of keys.")] = None,
    vector_columns: Annotated[
        list[str] | None, _reading(help="A table's list column, or a pattern such as 'dim_*'.")
    ] = None,
) -> None:
    """Build an index, and publish it as the directory's current version."""
    options = dict(locals())
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.build(**options, progress=progress)
    print_info(info)


def verify(
    index_dir: IndexDir,
    version: Annotated[str | None, Option(help="A kept version, not the current one.")] = None,
) -> None:
    """Check every file of a version against its checksum."""
    from tonari_index.index import verify

    checked, files = verify(index_dir, version)
    print(f"Version {checked} of {as_text(index_dir)} is whole: {files} files checked.")


def rollback(index_dir: IndexDir) -> None:
    """Return to the previous version. Running servers follow."""
    from tonari_builder.publish import rollback

    print(f"{as_text(index_dir)} is back at version {rollback(index_dir)}.")
