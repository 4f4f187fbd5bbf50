"""The commands that make and change an index's directory."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument

from tonari.query import with_flag
from tonari_cli.options.targets import CACHE_HELP
from tonari_cli.output.printing import as_text, print_info, progress_bars, remark
from tonari_sources.reader import ItemOptions, ReadOptions

IndexDir = Annotated[
    str, Argument(metavar="INDEX_DIR", help="The index's directory, or its address in a bucket.")
]
CACHE = with_flag(None, CACHE_HELP, "DIR", variable=True)
_live = partial(with_flag, panel="Live indexes")
SETS = _live(None, "Where the key sets and changes are, if not beside it.", variable=True)
SAME_SPACE = _live(False, "The model is the same, whatever the vectors suggest.")
_text = partial(with_flag, panel="Search by words")
EMBED = _text(None, "Make the vectors with this model: its name on the hub, or a folder.", "MODEL")
TEXT_COLUMNS = _text(None, "The columns whose text is embedded.", "A,B,...")
KEYWORDS = _text(None, "The attributes whose words to index, and key for the keys.", "A,B,...")
LANGUAGE = _text(None, "Stem those words, as english does lanterns to lantern.", "NAME")
MEMORY = with_flag(
    None,
    "The most that it may hold, such as 3GB. Rows that do not fit stay on disk.",
    "SIZE",
    show_default="3/4 of the machine's or cgroup's",
)


@dataclass(frozen=True)
class BuildOptions:
    """The options that `build` and `train` share."""

    recall: float = with_flag(0.95, "The recall to calibrate for; 1 is exact.")
    items: Path | None = with_flag(None, "Attributes to join: CSV, Parquet, Arrow or JSON Lines.")
    aliases: Path | None = with_flag(None, "A table with the columns alias and key.")
    keywords: str | None = KEYWORDS
    language: str | None = LANGUAGE
    memory: str | None = MEMORY
    shards: int = with_flag(1, "Divide the index, for several machines to serve.")
    scheduler: str | None = with_flag(None, "Build the shards on this Dask cluster.", "ADDRESS")
    keep: int = with_flag(3, "How many versions to keep, this one included.")
    force: bool = with_flag(
        False,
        "Replace the current version even if it loses its metric, model, keywords, users, aliases, "
        "an attribute, or over half of its items.",
    )
    allow_low_recall: bool = with_flag(
        False, "If the approximate search misses the target, keep it in place of an exact scan."
    )
    live: bool = _live(False, "Take writes to the items. It stays so.")
    sets: str | None = SETS
    drop_changes: bool = _live(False, "Leave behind all changes, deletions too.")
    replay_since: str | None = _live(
        None, "Replay the changes made since the source's export.", "TIME"
    )
    cache: str | None = CACHE


def build(
    building: BuildOptions,
    reading: ReadOptions,
    about_items: ItemOptions,
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A model, a file of vectors, or a table to embed.")
    ],
    index_dir: IndexDir,
    metric: Literal["cosine", "dot", "euclidean"] | None = with_flag(
        None, "What queries rank by.", show_default="the source's own, or cosine"
    ),
    users: Path | None = with_flag(
        None, "Users' vectors, to ask with: any file that SOURCE may be."
    ),
    user_keys: Path | None = with_flag(None, "Their keys, as for --keys."),
    sample_queries: Path | None = with_flag(
        None, "Vectors like those that will be asked with, to calibrate on."
    ),
    precompute: int = with_flag(0, "Store each key's K nearest. At 0 the builder decides.", "K"),
    same_space: bool = SAME_SPACE,
    embed: str | None = EMBED,
    text_columns: str | None = TEXT_COLUMNS,
) -> None:
    """Build an index, and publish it as the directory's current version."""
    options = dict(locals())
    for group in ("building", "reading", "about_items"):
        options |= vars(options.pop(group))
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.build(**options, progress=progress)
    print_info(info)


def create(
    index_dir: IndexDir,
    dim: int | None = with_flag(None, "How many dimensions a vector has, unless a model says."),
    metric: Literal["cosine", "dot", "euclidean"] | None = with_flag(
        None, "What queries rank by.", show_default="the model's own, or cosine"
    ),
    embed: str | None = EMBED,
    text_columns: str | None = TEXT_COLUMNS,
    keywords: str | None = KEYWORDS,
    language: str | None = LANGUAGE,
    recall: float = with_flag(0.95, "The recall to calibrate for; 1 is exact."),
    sets: str | None = SETS,
    force: bool = with_flag(False, "Replace the index that is there."),
    cache: str | None = CACHE,
) -> None:
    """Make an empty live index, which grows by upserts."""
    options = dict(locals())
    import tonari_builder

    print_info(tonari_builder.create(options.pop("index_dir"), **options))


def compact(
    index_dir: IndexDir,
    sets: str | None = SETS,
    full: bool | None = with_flag(
        None,
        "Merge all, which writes every row again, and not only what a server would.",
        negatable=True,
        show_default="full, except in a bucket",
    ),
    memory: str | None = MEMORY,
    cache: str | None = CACHE,
) -> None:
    """Merge a live index's changes into its files. Running servers follow."""
    import tonari_builder

    with progress_bars() as progress:
        info = tonari_builder.compact(
            index_dir, sets=sets, full=full, memory=memory, cache=cache, progress=progress
        )
    print_info(info)


def rollback(
    index_dir: IndexDir,
    sets: str | None = SETS,
    force: bool = with_flag(False, "Even if items lose values of another type, written since."),
    same_space: bool = SAME_SPACE,
    cache: str | None = CACHE,
) -> None:
    """Return to the previous version. Running servers follow."""
    from tonari_builder.rollback import rollback

    version = rollback(index_dir, sets, remark, force, same_space, cache)
    print(f"{as_text(index_dir)} is back at version {version}.")
