"""Dot charts as HTML and SVG elements. They stretch with the page, and need no script."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from tonari_cli.output.printing import as_text

# In percent of the width: room for the outermost marks and their labels.
MARGIN = 5


class Axis(NamedTuple):
    """A chart's ticks, and how values are spaced along it."""

    ticks: Sequence[float]
    scale: Callable[[float], float]

    def place(self, value: float) -> str:
        low, high = self.ticks[0], self.ticks[-1]
        share = (self.scale(value) - self.scale(low)) / (self.scale(high) - self.scale(low))
        return f"{MARGIN + (100 - 2 * MARGIN) * share:.2f}%"


class Mark(NamedTuple):
    """One dot of a chart."""

    kind: str
    """The dot's CSS class."""
    value: float
    title: str


def tag(name: str, /, *children: Element | str, **attributes: str) -> Element:
    """Strings become text, never markup. `class_` stands for `class`."""
    element = Element(name, {key.rstrip("_"): value for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + as_text(child)
        else:
            element.text = (element.text or "") + as_text(child)
    return element


def share_axis(lowest: float) -> Axis:
    """Makes an axis from just below `lowest` up to 1."""
    step = next((it for it in (0.01, 0.02, 0.05, 0.1) if lowest >= 1 - 5 * it), 0.2)
    steps = min(math.floor((1 - lowest) / step + 1e-9) + 1, round(1 / step))
    return Axis([round(1 - step * at, 2) for at in range(steps, -1, -1)], float)


def log_axis(values: Sequence[float]) -> Axis:
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    return Axis([10.0**power for power in range(low, high + 1)], math.log10)


def dot_chart(
    axis: Axis, rows: Iterable[tuple[str, list[Mark], str]], rule: float | None = None
) -> Element:
    """A line for each row: its name, its marks, and its figures. `rule` crosses them all."""
    chart = tag("div", class_="chart")
    for name, marks, figures in rows:
        plot = tag("svg", *(_upright(axis.place(tick), "grid") for tick in axis.ticks), role="img")
        plot.set("aria-label", "; ".join(mark.title for mark in marks))
        if rule is not None:
            plot.append(_upright(axis.place(rule), "rule"))
        ends = [mark.value for mark in marks] + ([] if rule is None else [rule])
        start, end = axis.place(min(ends)), axis.place(max(ends))
        plot.append(tag("line", class_="span", x1=start, x2=end, y1="50%", y2="50%"))
        for kind, value, title in marks:
            place = axis.place(value)
            plot.append(tag("circle", tag("title", title), class_=kind, cx=place, cy="50%", r="5"))
        chart.extend([tag("span", name), plot, tag("span", figures, class_="figure")])
    labels = (tag("text", f"{tick:g}", x=axis.place(tick), y="17") for tick in axis.ticks)
    chart.extend([tag("span"), tag("svg", *labels), tag("span")])
    return chart


def legend(**names: str) -> Element:
    """Takes the name of each kind of mark."""
    entries = (
        tag("span", tag("svg", tag("circle", class_=kind, cx="7", cy="7", r="5")), name)
        for kind, name in names.items()
    )
    return tag("p", *entries, class_="legend")


def _upright(place: str, kind: str) -> Element:
    return tag("line", class_=kind, x1=place, x2=place, y1="0", y2="100%")
