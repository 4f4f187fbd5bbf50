"""Dates as people spell them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from dateutil import parser

from tonari_sources.errors import SourceError, quoted

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
DAY_AND_MONTH = re.compile(r"(\d\d?)[-./ ](\d\d?)[-./ ](\d+)")


def is_day_first(labels: Iterable[str], place: str, forms: str) -> bool:
    """Refuses a column that does not show it. `forms` are examples of the option that says so."""
    found = [it for label in labels if (it := DAY_AND_MONTH.match(label))]
    day_first, month_first = (any(int(it[n]) > 12 for it in found) for n in (1, 2))
    is_settled = day_first != month_first
    for it in found:
        if len(it[3]) != 4 or not (is_settled or int(it[1]) == int(it[2])):
            raise SourceError(
                f"{place}: {quoted(it.string)} could be more than one date. Give its form, as in "
                f"{forms}."
            )
    return day_first


def read_date(text: str, form: str, day_first: bool) -> datetime:
    """`form` is a format of `strptime`, or empty for any usual spelling."""
    if not form:
        day_first = day_first and bool(DAY_AND_MONTH.match(text))
        # A part that the text lacks would come from the default.
        [moment] = {
            parser.parse(text, default=datetime(n, n, n), dayfirst=day_first) for n in (1, 3)
        }
        return moment
    try:
        if form == "%s":
            return datetime.fromtimestamp(float(text), UTC)
        return datetime.strptime(text, form)
    except ValueError:
        # As the index gives dates back, and as a later file may therefore have them.
        if not _ISO_DAY.match(text):
            raise
        return datetime.fromisoformat(text)
