"""Tables for a notebook to show."""

from collections.abc import Iterable, Sequence
from html import escape

MAX_ROWS = 60


def table(caption: str, head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [_row("th", head), *(_row("td", row) for row in rows)]
    # Without these classes, Jupyter would typeset whatever lies between two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
        f"<thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"
    )


def _row(tag: str, cells: Iterable[object]) -> str:
    each = (f'<{tag} style="text-align: left">{escape(_text(it))}</{tag}>' for it in cells)
    return f"<tr>{''.join(each)}</tr>"


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_text(it)}" for name, it in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value)
