"""`tonari validate`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tonari_cli.printing import AsJson, print_json, print_table, progress_bars, remark
from tonari_cli.targets import Target, with_target


@with_target
def validate(
    target: Target,
    queries: Annotated[int, typer.Option(min=1, help="How many of each workload.")] = 500,
    seed: Annotated[int | None, typer.Option(min=0, help="Draw the same queries again.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare approximate with exact search on every workload. Fails below the recall target."""
    from tonari_index.validation import Validation

    with progress_bars() as progress:
        progress("Finding the true answers", 0, None)
        validation = Validation(target.open(), seed)
        workloads, measured = validation.draw(queries), []
        for done, (name, cases) in enumerate(workloads.items()):
            progress("Measuring", done, len(workloads))
            measured.append(validation.measure(name, cases))
    info, failed = validation.info, [it.workload for it in measured if not it.passed]
    if as_json:
        facts = {"index": info.name, "version": info.version, "recall_target": info.recall_target}
        print_json(facts | {"passed": not failed, "workloads": [asdict(it) for it in measured]})
    else:
        rows = [
            (
                it.workload,
                f"{it.recall:.3f}",
                *(f"{ms:.3f}" for ms in (it.mean_ms, it.p99_ms, it.exact_ms)),
                "ok" if it.passed else f"{it.broken_pages} BROKEN" if it.broken_pages else "LOW",
            )
            for it in measured
        ]
        print_table([("workload", "recall", "mean ms", "p99 ms", "exact ms", ""), *rows])
    if failed:
        remark(f"Below the recall target of {info.recall_target:g}: {', '.join(failed)}.")
        raise typer.Exit(1)
