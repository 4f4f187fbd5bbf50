"""Tables, JSON and progress. Whatever a key holds, it is shown as text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console

from tonari import IndexInfo

# One very long key should not push every other row's score off the screen.
WIDEST_COLUMN = 48


def as_text(value: object) -> str:
    return "".join(it if it.isprintable() else repr(it)[1:-1] for it in str(value))


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Prints plain columns, never wrapped or cut, so that programs can read them too."""
    cells = [[as_text(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (it + " " * (width - cell_len(it)) for it, width in zip(row, widths, strict=True))
        print("  ".join(padded).rstrip())


def remark(text: str) -> None:
    print(as_text(text), file=sys.stderr)


def print_info(info: IndexInfo) -> None:
    search = "exact" if info.kind == "flat" else f"approximate, for recall {info.recall_target:g}"
    facts = {
        "index": info.name,
        "version": f"{info.version}, built {info.created}",
        "source": info.source,
        "vectors": f"{info.count:,} x {info.dimensions:,}",
        "metric": info.metric != "cosine" and info.metric,
        "users": info.users and f"{info.users:,}",
        "histories": info.histories and f"{info.histories:,}",
        "aliases": info.aliases and f"{info.aliases:,}",
        "attributes": ", ".join(f"{name} ({kind})" for name, kind in info.attributes.items()),
        "model": info.model and f"{info.model}, which embeds {', '.join(info.text_columns)}",
        "keywords": ", ".join(info.keywords),
        "language": info.language,
        "shards": info.shards > 1 and info.shards,
        "live": info.live and f"{info.changes:,} changes to seal",
        "search": search,
        "engine": info.kind != "flat" and info.engine,
        "on disk": info.on_disk and "what does not fit in --memory",
        "precomputed": info.precomputed and f"{info.precomputed:,} neighbours a key",
    }
    rows = [(name, value) for name, value in facts.items() if value]
    rows += [("recall", f"{value:.3f} on {name}") for name, value in info.recall.items()]
    print_table(rows + [("note", note) for note in info.notes])


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Shows a bar on a terminal, and a line for each stage in a log."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}"),
    )
    display = bars.Progress(*columns, bars.TimeElapsedColumn(), console=console, transient=True)
    stages: dict[str, bars.TaskID] = {}

    def show(stage: str, done: int, total: int | None) -> None:
        if stage not in stages:
            for task in stages.values():
                display.update(task, visible=False)
            stages[stage] = display.add_task(stage, total=total, count="")
            if not console.is_terminal:
                remark(f"{stage}...")
        count = f"{done:,} of {total:,}" if total else f"{done:,}" if done else ""
        display.update(stages[stage], completed=done, count=count)

    # Not rich's own `disable`, with which its older versions still print an empty line.
    with display if console.is_terminal else nullcontext():
        yield show
