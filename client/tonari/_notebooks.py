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


def is_pair(value: object) -> bool:
    """Tells whether it is a key and a score. A result's owner may have put anything in it."""
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], float)


def scores(values: Iterable[float]) -> list[str]:
    """Formats scores with only as many digits as float32 has."""
    return [f"{it:.7g}" for it in values]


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
