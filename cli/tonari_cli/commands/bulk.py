"""`tonari bulk`."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tonari import SettingsError
from tonari.errors import quote_some
from tonari_cli.commands.building import IndexDir
from tonari_cli.options.query_options import QueryOptions, with_query_options
from tonari_cli.options.targets import ENGINE_HELP, EngineName, setting
from tonari_cli.output.printing import as_text, progress_bars, remark

_histories = partial(Option, rich_help_panel="Histories")
_running = partial(Option, rich_help_panel="Running")


@with_query_options
def bulk(
    options: QueryOptions,
    index_dir: IndexDir,
    output: Annotated[Path, Argument(metavar="OUTPUT", help="A .parquet, .csv or .jsonl file.")],
    histories: Annotated[
        Path | None, _histories(help="A table of users and their keys, to recommend for.")
    ] = None,
    user_column: Annotated[str | None, _histories(help="Its users, if not 'user'.")] = None,
    key_column: Annotated[str | None, _histories(help="Its keys, if not 'key'.")] = None,
    sets: Annotated[
        str | None, setting("--sets", "Where the key sets are, if not beside the index.", "Running")
    ] = None,
    scheduler: Annotated[
        str | None, _running(metavar="ADDRESS", help="A Dask cluster that sees the same files.")
    ] = None,
    engine: Annotated[EngineName, Option(help=ENGINE_HELP)] = "kernel",
) -> None:
    """Write recommendations for every key, or for each user without what that user has had."""
    from tonari_index import Index
    from tonari_jobs.bulk import run
    from tonari_jobs.histories import HistoryTable

    table = None
    if histories:
        table = HistoryTable(
            histories, user_column or "user", key_column or "key", options.encoding
        )
    elif user_column or key_column:
        raise SettingsError("--user-column and --key-column need --histories.")
    # As a job scheduler stops a job. Leaving by an exception removes the unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with progress_bars() as progress:
        summary = run.bulk(
            index_dir,
            output,
            options.keywords(lambda: Index.open(index_dir, engine=engine).info()),
            histories=table,
            sets=sets,
            engine=engine,
            scheduler=scheduler,
            progress=progress,
            report=remark,
        )
    if summary.skipped:
        shown = f" The first {run.MOST_REPORTED} are above." * (summary.skipped > run.MOST_REPORTED)
        remark(f"Skipped: {summary.skipped:,}.{shown}")
    if summary.unknown:
        examples = quote_some(summary.unknown_examples)
        remark(f"Keys in histories that the index lacks: {summary.unknown:,}, such as {examples}.")
    print(
        f"Wrote {as_text(output)} from version {summary.version}. "
        f"{'Users' if histories else 'Keys'}: {summary.answered:,}. Rows: {summary.rows:,}."
    )
