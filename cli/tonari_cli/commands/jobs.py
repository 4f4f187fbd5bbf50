"""`tonari bulk` and `tonari evaluate`, which ask on behalf of many users."""

import signal
import sys
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tonari import SettingsError
from tonari.errors import quote_some
from tonari.query import with_flag
from tonari_cli.commands.building import IndexDir
from tonari_cli.options.boosts import as_typed, every_boost
from tonari_cli.options.query_options import EXPLAIN, QueryOptions
from tonari_cli.options.targets import (
    CACHE_HELP,
    ENGINE_HELP,
    MEMORY_HELP,
    AsJson,
    EngineName,
    EngineOption,
    Target,
)
from tonari_cli.output.printing import as_text, print_json, print_table, progress_bars, remark

if TYPE_CHECKING:
    from tonari_jobs.evaluation.run import Evaluation
    from tonari_sources.events.table import EventTable

_running = partial(with_flag, panel="Running")
_required = partial(Option, rich_help_panel="Histories")
_texts = partial(with_flag, panel="Texts")
_histories = partial(with_flag, panel="Histories")


@dataclass(frozen=True)
class HistoryColumns:
    """The names of the columns, where they are not the usual ones."""

    user_column: str | None = _histories(None, "The users, if not a usual name.")
    key_column: str | None = _histories(None, "The keys, if not a usual name.")
    weight_column: str | None = _histories(
        None, "Each key's strength in the query; 0 only excludes it."
    )
    time_column: str | None = _histories(None, "With --recommend, the times, if not a usual name.")
    time_format: str | None = _histories(None, "Their form, such as %d/%m/%y, if it is ambiguous.")
    history_columns: str | None = _histories(None, "Names for a table with no header.", "A,B,...")

    def table(self, path: Path, encoding: str | None, timed: bool = False) -> "EventTable":
        from tonari_sources.events.table import EventTable

        if not timed and (self.time_column or self.time_format):
            raise SettingsError("--time-column and --time-format need --recommend.")
        return EventTable(
            source=path,
            user_column=self.user_column,
            key_column=self.key_column,
            weight_column=self.weight_column,
            time_column=self.time_column,
            time_format=self.time_format,
            timed=timed,
            header=self.history_columns,
            encoding=encoding,
            note=remark,
        )


def bulk(
    columns: HistoryColumns,
    options: QueryOptions,
    index_dir: IndexDir,
    output: Annotated[Path, Argument(metavar="OUTPUT", help="A .parquet, .csv or .jsonl file.")],
    histories: Path | None = _histories(None, "A table of users and their keys, to recommend for."),
    as_users: bool = _histories(False, "A page for each of the index's users, by its vector."),
    recommend: bool = _histories(False, "A page for each user, as `tonari recommend` gives it."),
    texts: Path | None = _texts(None, "A page for each text, as `tonari search` gives it.", "FILE"),
    text_column: str | None = _texts(None, "In a table, if not 'text' or 'query'."),
    explain: bool = EXPLAIN,
    sets: str | None = _running(
        None, "Where the key sets are, if not beside the index.", variable=True
    ),
    scheduler: str | None = _running(None, "A Dask cluster that can reach the index.", "ADDRESS"),
    engine: EngineName = with_flag("kernel", ENGINE_HELP),
    memory: str | None = _running(None, MEMORY_HELP.format("the index"), "SIZE", variable=True),
    cache: str | None = _running(None, CACHE_HELP, "DIR", variable=True),
) -> None:
    """Write a page for every key, for each text, or for each user without what they have had."""
    from tonari_index import Index
    from tonari_index.storage.address import shown
    from tonari_jobs.asking import Job
    from tonari_jobs.bulk import run
    from tonari_sources.texts.queries import TextFile

    if texts and (histories or as_users or recommend):
        raise SettingsError("--texts takes none of --histories, --as-users and --recommend.")
    if text_column and not texts:
        raise SettingsError("--text-column needs --texts.")
    if not histories and any(vars(columns).values()):
        raise SettingsError(
            "The options that name columns, such as --user-column, need --histories."
        )
    table = columns.table(histories, options.encoding, recommend) if histories else None
    # As a job scheduler stops a job. Leaving by an exception removes the unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    opening: dict[str, Any] = {"sets": sets, "engine": engine, "memory": memory, "cache": cache}
    keywords = options.keywords(lru_cache(lambda: Index.open(index_dir, **opening)))
    with progress_bars() as progress:
        job = Job(keywords | {"explain": explain}, table, as_users, progress, remark, recommend)
        typed = TextFile(texts, text_column, options.encoding) if texts else None
        summary = run.bulk(job, index_dir, output, scheduler=scheduler, texts=typed, **opening)
    job.sum_up()
    if summary.unknown:
        examples = quote_some(summary.unknown_examples)
        remark(f"Keys in histories that the index lacks: {summary.unknown:,}, such as {examples}.")
    whose = "Users" if histories or as_users or recommend else "Texts" if texts else "Keys"
    print(
        f"Wrote {as_text(shown(output))} from version {summary.version}. "
        f"{whose}: {summary.answered:,}. Rows: {summary.rows:,}."
    )


def evaluate(
    columns: HistoryColumns,
    options: QueryOptions,
    target: Target,
    histories: Annotated[Path, _required(help="What users had before. It is excluded.")],
    held_out: Annotated[Path, _required(help="What they had later, in the same form.")],
    as_users: bool = _histories(False, "Ask with each user's vector, not the history."),
    recommend: bool = _histories(False, "Ask as `tonari recommend` does."),
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Score pages by what users went on to have, beside exact=True and popularity.

    Several weights in a boost, as in --boost sold=log:0,0.02,0.05, are compared.
    """
    from tonari_jobs.asking import Job
    from tonari_jobs.evaluation import run

    boosts, index = every_boost(options.boost or ()), target.open(engine)
    keywords = replace(options, boost=None).keywords(lambda: index)
    earlier = columns.table(histories, options.encoding, recommend)
    later = replace(earlier, source=held_out, weight_column=None, timed=False)
    with progress_bars() as progress:
        job = Job(keywords, earlier, as_users, progress, remark, recommend)
        evaluation = run.evaluate(job, index, later, boosts)
    job.sum_up()
    for note in evaluation.notes:
        remark(note)
    print_json(asdict(evaluation)) if as_json else _print_evaluation(evaluation)


def _print_evaluation(evaluation: "Evaluation") -> None:
    print(f"Users: {evaluation.users:,}. Pages of {evaluation.topn:,}.")
    scores = [(name, getattr(evaluation, name)) for name in ("tonari", "exact", "popularity")]
    if len(evaluation.compared) > 1:
        print(f"The best boost by NDCG: {as_text(as_typed(evaluation.boost))}")
        scores += [(as_typed(it.boost), it.tonari) for it in evaluation.compared]
    rows = [(name, *(f"{it:.4f}" for it in astuple(own))) for name, own in scores]
    print_table([("", "hit rate", "recall", "NDCG", "coverage"), *rows])
