"""`tonari evaluate`."""

from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tonari_cli.options.boosts import as_typed, every_boost
from tonari_cli.options.histories import HistoryColumns, histories_option, with_history_columns
from tonari_cli.options.query_options import QueryOptions, with_query_options
from tonari_cli.options.targets import EngineOption, Target, with_target
from tonari_cli.output.printing import (
    AsJson,
    as_text,
    print_json,
    print_table,
    progress_bars,
    remark,
)

if TYPE_CHECKING:
    from tonari_jobs.evaluation.run import Evaluation


@with_target
@with_query_options
@with_history_columns
def evaluate(
    columns: HistoryColumns,
    options: QueryOptions,
    target: Target,
    histories: Annotated[Path, histories_option(help="What users had before. It is excluded.")],
    held_out: Annotated[Path, histories_option(help="What they had later, in the same form.")],
    as_users: Annotated[
        bool, histories_option("--as-users", help="Ask with each user's vector, not the history.")
    ] = False,
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Score pages by what users went on to have, beside exact=True and popularity.

    Several weights in a boost, as in --boost sold=log:0,0.02,0.05, are compared.
    """
    from tonari_jobs.asking import Skips
    from tonari_jobs.evaluation import run

    boosts, index, skips = every_boost(options.boost or ()), target.open(engine), Skips(remark)
    earlier = columns.table(histories, options.encoding)
    with progress_bars() as progress:
        evaluation = run.evaluate(
            index,
            earlier,
            replace(earlier, path=held_out, weight_column=None),
            replace(options, boost=None).keywords(lambda: index),
            boosts,
            as_users=as_users,
            progress=progress,
            skip=skips,
        )
    skips.sum_up()
    for note in evaluation.notes:
        remark(note)
    print_json(asdict(evaluation)) if as_json else _print(evaluation)


def _print(evaluation: "Evaluation") -> None:
    print(f"Users: {evaluation.users:,}. Pages of {evaluation.topn:,}.")
    scores = [(name, getattr(evaluation, name)) for name in ("tonari", "exact", "popularity")]
    if len(evaluation.compared) > 1:
        print(f"The best boost by NDCG: {as_text(as_typed(evaluation.boost))}")
        scores += [(as_typed(it.boost), it.tonari) for it in evaluation.compared]
    rows = [(name, *(f"{it:.4f}" for it in astuple(own))) for name, own in scores]
    print_table([("", "hit rate", "recall", "NDCG", "coverage"), *rows])
