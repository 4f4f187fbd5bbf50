"""`tonari bulk`."""

import signal
import sys
from functools import cache, partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tonari.errors import quote_some
from tonari_cli.commands.building import IndexDir
from tonari_cli.options.histories import HistoryColumns, histories_option, with_history_columns
from tonari_cli.options.query_options import Explain, QueryOptions, with_query_options
from tonari_cli.options.targets import ENGINE_HELP, EngineName, setting
from tonari_cli.output.printing import as_text, progress_bars, remark

_running = partial(Option, rich_help_panel="Running")


@with_query_options
@with_history_columns
def bulk(
    columns: HistoryColumns,
    options: QueryOptions,
    index_dir: IndexDir,
    output: Annotated[Path, Argument(metavar="OUTPUT", help="A .parquet, .csv or .jsonl file.")],
    histories: Annotated[
        Path | None, histories_option(help="A table of users and their keys, to recommend for.")
    ] = None,
    as_users: Annotated[
        bool,
        histories_option("--as-users", help="A page for each of the index's users, by its vector."),
    ] = False,
    explain: Explain = False,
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
    from tonari_jobs.asking import Skips
    from tonari_jobs.bulk import run

    if not histories:
        columns.refuse_any()
    table = columns.table(histories, options.encoding) if histories else None
    skips = Skips(remark)
    # As a job scheduler stops a job. Leaving by an exception removes the unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with progress_bars() as progress:
        summary = run.bulk(
            index_dir,
            output,
            options.keywords(cache(lambda: Index.open(index_dir, sets=sets, engine=engine)))
            | {"explain": explain},
            histories=table,
            as_users=as_users,
            sets=sets,
            engine=engine,
            scheduler=scheduler,
            progress=progress,
            skip=skips,
        )
    skips.sum_up()
    if summary.unknown:
        examples = quote_some(summary.unknown_examples)
        remark(f"Keys in histories that the index lacks: {summary.unknown:,}, such as {examples}.")
    whose = "Users" if histories or as_users else "Keys"
    print(
        f"Wrote {as_text(output)} from version {summary.version}. "
        f"{whose}: {summary.answered:,}. Rows: {summary.rows:,}."
    )
