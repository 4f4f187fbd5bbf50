"""The page that `tonari validate --report` writes: one file, which loads and runs nothing."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from tonari import IndexInfo
from tonari.errors import quote_some
from tonari_cli.output.charts import Mark, dot_chart, legend, log_axis, share_axis, tag
from tonari_index.recall.validation import Measured
from tonari_index.recall.workloads import SLACK

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
{title}<style>{style}</style></head>{body}</html>
"""


def page(info: IndexInfo, target: str, measured: Sequence[Measured], verdict: str) -> str:
    title, style = f"Validation of {info.name}", Path(__file__).with_suffix(".css").read_text()
    outcome = "passed" if all(it.passed for it in measured) else "failed"
    body = tag(
        "body",
        tag("h1", title),
        tag("p", verdict, class_=f"verdict {outcome}"),
        _facts(info, target, measured[0].queries),
        *_recall(info.recall_target, measured),
        *_latency(measured),
        *_details(measured),
    )
    html = partial(tostring, encoding="unicode", method="html")
    return _PAGE.format(title=html(tag("title", title)), style=style, body=html(body))


def _facts(info: IndexInfo, target: str, queries: int) -> Element:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    facts = [
        ("Target", target),
        ("Version", f"{info.version}, built {info.created}"),
        ("Source", info.source),
        ("Vectors", f"{info.count:,} x {info.dimensions:,}"),
        ("Measured", f"{now}, on {queries:,} queries a workload"),
        *(("Note", note) for note in info.notes),
    ]
    return tag("dl", *(it for name, text in facts for it in (tag("dt", name), tag("dd", text))))


def _recall(target: float, measured: Sequence[Measured]) -> list[Element]:
    rows = []
    for it in measured:
        mark = Mark("passed" if it.passed else "failed", it.recall, f"{it.recall:.3f}")
        rows.append((it.workload, [mark], mark.title + ", failed" * (not it.passed)))
    axis = share_axis(min(target, *(it.recall for it in measured)))
    about = (
        f"The share of the true results that came back. The dashed line is the target, "
        f"{target:g}; a workload passes within {SLACK:g} of it."
    )
    return [tag("h2", "Recall"), tag("p", about), dot_chart(axis, rows, target)]


def _latency(measured: Sequence[Measured]) -> list[Element]:
    names = {"median": "median", "tail": "99th percentile", "exact": "exact search, mean"}
    rows = []
    for it in measured:
        times = dict(zip(names, (it.median_ms, it.p99_ms, it.exact_ms), strict=True))
        marks = [Mark(kind, ms, f"{names[kind]} {_short(ms)} ms") for kind, ms in times.items()]
        # The median is drawn last, to be on top.
        rows.append((it.workload, marks[::-1], " / ".join(map(_short, times.values()))))
    axis = log_axis([mark.value for _, marks, _ in rows for mark in marks])
    about = "Milliseconds from keys to result, one call at a time, on a logarithmic scale."
    return [tag("h2", "Latency"), tag("p", about), legend(**names), dot_chart(axis, rows)]


def _details(measured: Sequence[Measured]) -> list[Element]:
    heads = ("Workload", "Plans", "Broken pages", "Worst recall", "That query's inputs")
    table = tag("table", tag("tr", *(tag("th", it) for it in heads)))
    for it in measured:
        cells = (
            it.workload,
            ", ".join(f"{plan} {count:,}" for plan, count in it.plans.items()),
            f"{it.broken_pages:,}",
            f"{it.worst_recall:.2f}",
            quote_some(it.worst_inputs, 3),
        )
        table.append(tag("tr", *(tag("td", cell) for cell in cells)))
    about = "A broken page is short, or holds a repeated or excluded key. One fails its workload."
    return [tag("h2", "Details"), tag("p", about), tag("div", table, class_="wide")]


def _short(milliseconds: float) -> str:
    return f"{milliseconds:.{2 if milliseconds < 10 else 0}f}"
