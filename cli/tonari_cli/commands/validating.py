"""`tonari validate`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tonari import SettingsError
from tonari.query import with_flag
from tonari_cli.options.targets import AsJson, EngineOption, Target
from tonari_cli.output.printing import print_json, print_table, progress_bars, remark

if TYPE_CHECKING:
    from tonari_index.recall.validation import Measured


def validate(
    target: Target,
    queries: int = with_flag(500, "How many of each workload.", min=1),
    seed: int | None = with_flag(None, "Draw the same queries again.", min=0),
    report: Path | None = with_flag(None, "Write a page with charts too.", "FILE.html"),
    engine: EngineOption = None,
    as_json: AsJson = False,
) -> None:
    """Compare approximate with exact search on every workload. Fails below the recall target."""
    from tonari_cli.output.report import page
    from tonari_index.recall.validation import Validation

    if report:
        _check_writable(report)
    with progress_bars() as progress:
        validation = Validation(target.open(engine), seed)
        measured = validation.measure_all(queries, progress)
    info, passed = validation.info, all(it.passed for it in measured)
    verdict = _verdict(info.recall_target, measured)
    if as_json:
        facts = {"index": info.name, "version": info.version, "recall_target": info.recall_target}
        facts |= {"engine": info.engine, "passed": passed}
        print_json(facts | {"workloads": list(map(asdict, measured))})
    else:
        _print(measured)
    if report:
        try:
            report.write_text(page(info, target.target, measured, verdict), "utf-8")
        except OSError as error:
            raise SettingsError(f"Cannot write the report {report}: {error.strerror}.") from None
    if not passed:
        remark(verdict)
        raise typer.Exit(1)


def _check_writable(report: Path) -> None:
    """Fails before minutes of measuring, and does not touch an earlier report."""
    from tonari_index.format.directory import check_local

    check_local(report)
    if report.is_dir() or not report.parent.is_dir():
        raise SettingsError(f"--report takes a file in a folder that exists, not {report}.")
    if not os.access(report if report.exists() else report.parent, os.W_OK):
        raise SettingsError(f"Cannot write the report {report}: Permission denied.")


def _verdict(target: float, measured: list["Measured"]) -> str:
    broken = [it.workload for it in measured if it.broken_pages]
    low = [it.workload for it in measured if not it.passed and not it.broken_pages]
    faults = {"Broken pages": broken, f"Below the recall target of {target:g}": low}
    failures = [f"{fault}: {', '.join(names)}." for fault, names in faults.items() if names]
    return " ".join(failures) or f"Every workload meets the recall target of {target:g}."


def _print(measured: list["Measured"]) -> None:
    rows = [["workload", "recall", "mean ms", "p99 ms", "exact ms", ""]]
    for it in measured:
        figures = (f"{figure:.3f}" for figure in (it.recall, it.mean_ms, it.p99_ms, it.exact_ms))
        outcome = "ok" if it.passed else f"{it.broken_pages} BROKEN" if it.broken_pages else "LOW"
        rows.append([it.workload, *figures, outcome])
    print_table(rows)
