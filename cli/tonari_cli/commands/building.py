"""The commands that make, check and change an index's directory."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tonari_cli.options.reading import with_item_flags, with_reading
from tonari_cli.options.targets import setting
from tonari_cli.output.printing import as_text, print_info, progress_bars, remark
from tonari_sources.reader import ItemOptions, ReadOptions

IndexDir = Annotated[Path, Argument(metavar="INDEX_DIR", help="The index's directory.")]
_live = partial(Option, rich_help_panel="Live indexes")
Sets = Annotated[
    str | None,
    setting("--sets", "Where the key sets and changes are, if not beside it.", "Live indexes"),
]


@with_item_flags
@with_reading
def build(
    reading: ReadOptions,
    about_items: ItemOptions,
    source: Annotated[Path, Argument(metavar="SOURCE", help="A model, or a file of vectors.")],
    index_dir: IndexDir,
    recall: Annotated[float, Option(help="The recall to calibrate for; 1 is exact.")] = 0.95,
    metric: Annotated[
        Literal["cosine", "dot"] | None,
        Option(help="What queries rank by.", show_default="the source's own, or cosine"),
    ] = None,
    users: Annotated[
        Path | None, Option(help="Users' vectors, to ask with: any file that SOURCE may be.")
    ] = None,
    user_keys: Annotated[Path | None, Option(help="Their keys, as for --keys.")] = None,
    sample_queries: Annotated[
        Path | None, Option(help="Vectors like those that will be asked with, to calibrate on.")
    ] = None,
    items: Annotated[
        Path | None, Option(help="Attributes to join: CSV, Parquet, Arrow or JSON Lines.")
    ] = None,
    aliases: Annotated[Path | None, Option(help="A table with the columns alias and key.")] = None,
    precompute: Annotated[
        int, Option(metavar="K", help="Store each key's K nearest. At 0 the builder decides.")
    ] = 0,
    shards: Annotated[int, Option(help="Divide the index, for several machines to serve.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Build the shards on this Dask cluster.")
    ] = None,
    keep: Annotated[int, Option(help="How many versions to keep, this one included.")] = 3,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Replace the current version even if it loses its metric, users, aliases, an "
            "attribute, or over half of its items.",
        ),
    ] = False,
    allow_low_recall: Annotated[
        bool,
        Option(
            "--allow-low-recall",
            help="If the approximate search misses the target, keep it in place of an exact scan.",
        ),
    ] = False,
    live: Annotated[bool, _live("--live", help="Take writes to the items. It stays so.")] = False,
    sets: Sets = None,
    drop_changes: Annotated[
        bool, _live("--drop-changes", help="Leave behind the changes since the last build.")
    ] = False,
    replay_since: Annotated[
        str | None,
        _live(
            metavar="TIME", help="Replay the deletions and attributes since the source's export."
        ),
    ] = None,
    same_space: Annotated[
        bool, _live("--same-space", help="The model is the same, so replay the vectors too.")
    ] = False,
) -> None:
    """Build an index, and publish it as the directory's current version."""
    options = dict(locals())
    options |= vars(options.pop("reading")) | vars(options.pop("about_items"))
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.build(**options, progress=progress)
    print_info(info)


def create(
    index_dir: IndexDir,
    dim: Annotated[int, Option(help="How many dimensions a vector has.")],
    metric: Annotated[Literal["cosine", "dot"], Option(help="What queries rank by.")] = "cosine",
    recall: Annotated[float, Option(help="The recall to calibrate for; 1 is exact.")] = 0.95,
    sets: Sets = None,
    force: Annotated[bool, Option("--force", help="Replace the index that is there.")] = False,
) -> None:
    """Make an empty live index, which grows by upserts."""
    import tonari_builder

    print_info(tonari_builder.create(index_dir, dim, metric, recall=recall, sets=sets, force=force))


def compact(index_dir: IndexDir, sets: Sets = None) -> None:
    """Fold a live index's changes into new files. Running servers follow."""
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.compact(index_dir, sets=sets, progress=progress)
    print_info(info)


def verify(
    index_dir: IndexDir,
    version: Annotated[str | None, Option(help="A kept version, not the current one.")] = None,
) -> None:
    """Check every file of a version against its checksum."""
    from tonari_index.index import verify

    checked, files = verify(index_dir, version)
    print(f"Version {checked} of {as_text(index_dir)} is whole: {files} files checked.")


def rollback(
    index_dir: IndexDir,
    sets: Sets = None,
    force: Annotated[
        bool, Option("--force", help="Even if items lose values of another type, written since.")
    ] = False,
) -> None:
    """Return to the previous version. Running servers follow."""
    from tonari_builder.publish import rollback

    version = rollback(index_dir, sets, remark, force)
    print(f"{as_text(index_dir)} is back at version {version}.")
