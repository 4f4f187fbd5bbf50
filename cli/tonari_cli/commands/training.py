"""`tonari train`, which makes an index from a table of events."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from tonari.query import with_flag
from tonari_cli.commands.building import BuildOptions, IndexDir
from tonari_cli.output.printing import as_text, print_info, progress_bars
from tonari_sources.reader import ItemOptions

_events = partial(with_flag, panel="Reading the events")


def train(
    building: BuildOptions,
    about_items: ItemOptions,
    events: Annotated[
        Path, Argument(metavar="EVENTS", help="A table with a row for each purchase, view or like.")
    ],
    index_dir: IndexDir,
    user_column: str | None = _events(None, "The users, if not a usual name."),
    key_column: str | None = _events(None, "The items' keys, if not a usual name."),
    time_column: str | None = _events(None, "The times, if not a usual name."),
    time_format: str | None = _events(None, "Their form, such as %d/%m/%y, if it is ambiguous."),
    weight_column: str | None = _events(None, "Each event's strength; 0 or less leaves it out."),
    history_columns: str | None = _events(None, "Names for a table with no header.", "A,B,..."),
    encoding: str | None = _events(None, "Of the text, if not UTF-8."),
) -> None:
    """Train a recommender on events, and publish it as the directory's current version."""
    options = dict(locals())
    options |= vars(options.pop("building")) | vars(options.pop("about_items"))
    import tonari_builder
    from tonari_builder.recommender.trainer import VERDICT

    with progress_bars() as progress:
        info = tonari_builder.train(**options, progress=progress)
    verdict = next(it for it in info.notes if it.startswith(VERDICT))
    # `tonari info` lists every workload.
    recall = {"the hardest workload": min(info.recall.values())} if info.recall else {}
    print_info(replace(info, recall=recall, notes=[it for it in info.notes if it != verdict]))
    print(f"\n{as_text(verdict)}")
