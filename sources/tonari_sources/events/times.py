"""A column of times, in any usual spelling, as seconds since 1970."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tonari_sources.errors import SourceError, quoted
from tonari_sources.events.cells import Cells, marks, read_cells
from tonari_sources.events.table import EventTable
from tonari_sources.tables.columns import is_numeric, is_text
from tonari_sources.tables.csv.values import present
from tonari_sources.tables.dates import DAY_AND_MONTH, is_day_first, read_date

Seconds: TypeAlias = NDArray[np.float64]
Kind: TypeAlias = Literal["text", "compact", "epoch", "serial", "order"]

# An index keeps a time in 32 bits. Any other, such as 0001-01-01 or 9999-12-31, stands for none.
LAST_SECOND = 2**32 - 1
# Smaller numbers would be times before 1973, and are rather days, weeks or steps.
_LEAST_EPOCH = 1e8
# A spreadsheet counts days from 1900. These are its numbers for 1970, 1990 and 2050.
_SERIAL_EPOCH, _FIRST_SERIAL, _LAST_SERIAL = 25_569, 32_874, 54_789
_FORMS = "--time-format '%d/%m/%Y %H:%M' or '%m/%d/%y'"
_CLOCK = (
    r"(?is)^(?P<day>|.*?\D)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?[\s\x{202f}]*(?:(?P<half>[ap])\.?m\b\.?)?(?P<rest>.*)$"
)
_ONLY_CLOCK = r"(?i)^\d\d?:\d\d[\d:.]*\s*([ap]m)?$"
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:([0-2]\d)(?:(\d\d)(\d\d)?)?)?$"
_NO_DAY = "0000-00-00"


class TimeReader:
    """Reads a table's times a batch at a time, as the whole column shows that they are meant."""

    def __init__(self, table: EventTable) -> None:
        self._table, self._place = table, f"{table.file.name}, column {quoted(table.columns.time)}"
        self.kind: Kind | None = None
        """The first values settle it. Numbers of the kind `order` only put the events in order."""
        self._midnights: dict[str, float] = {}

    def read(self, cells: Cells) -> Seconds:
        """Gives NaN where there is no time."""
        values = self._values(cells)
        if values.null_count == len(values):
            return np.full(len(values), np.nan)
        if pa.types.is_temporal(values.type):
            seconds = _seconds(values)
        elif (form := self._table.time_format) and form != "%s":
            seconds = self._each(present(values.cast(pa.string())), lambda it: _moment(it, form))
        else:
            seconds = self._guessed(values)
        if self.kind == "order":
            return seconds
        return np.where((seconds > 0) & (seconds <= LAST_SECOND), seconds, np.nan)

    def _values(self, cells: Cells) -> Any:
        values, days = cells.columns["time"], cells.columns.get("date")
        if is_text(values.type) or pa.types.is_time(values.type):
            values = values.cast(pa.string())
            first = values.drop_null()[:1]
            if days is not None and marks(pc.match_substring_regex(first, _ONLY_CLOCK)).any():
                days = pc.replace_substring_regex(days.cast(pa.string()), r"[ T]00:00[:.0]*$", "")
                return pc.binary_join_element_wise(days, values.fill_null("00:00"), " ")
            return values
        is_moment = pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
        if not (is_moment or is_numeric(values.type) or pa.types.is_null(values.type)):
            raise SourceError(
                f"{self._place} holds {quoted(str(values.type))} values, not times. Convert it, "
                f"or name another with --time-column."
            )
        return values

    def _guessed(self, values: Any) -> Seconds:
        if self.kind is None:
            if (values := _cleaned(values)).null_count == len(values):
                return np.full(len(values), np.nan)
            self.kind = "epoch" if self._table.time_format else _kind(values.drop_null())
        if self.kind == "compact":
            digits = _cleaned(values).cast(pa.string())
            spelt = pc.replace_substring_regex(digits, _COMPACT, r"\1-\2-\3 \4:\5:\6")
            spelt = pc.replace_substring_regex(spelt, r"(\d)::$", r"\1:00")
            return self._spelt(pc.utf8_rtrim(spelt, ": "))
        if self.kind == "text":
            return self._spelt(values.cast(pa.string()))
        if (numbers := _numbers(values)) is None:
            numbers = self._each(present(values), lambda it: float(it.replace(",", ".")))
        if self.kind == "serial":
            return np.round((numbers - _SERIAL_EPOCH) * 86_400)
        # Each of seconds, milliseconds, microseconds and nanoseconds has a range of its own.
        steps = np.searchsorted([1e11, 1e14, 1e17], numbers, "right") * (self.kind == "epoch")
        return np.asarray(numbers / 1000.0**steps)

    def _spelt(self, text: Any) -> Seconds:
        # A cast that fails takes far longer than one that works, so each is tried on a few first.
        for kind in (pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with suppress(pa.ArrowInvalid):
                text.drop_null()[:10].cast(kind)
                return _seconds(text.cast(kind))
        # There are few days, so only they need the slow parser.
        encoded = text.dictionary_encode()
        days, clock = _day_and_clock(encoded.dictionary)
        self._learn(days.drop_null().unique().to_pylist())
        seconds = self._each(days, self._midnights.__getitem__) + clock
        return np.asarray(pa.array(seconds).take(encoded.indices))

    def _learn(self, days: list[str]) -> None:
        if not (new := [it for it in days if it not in self._midnights]):
            return
        try:
            day_first, in_full = self._settled([*self._midnights, *new])
        except SourceError:
            day_first, in_full = self._settled(new := list(dict.fromkeys(self._all_days())))
        for day in new:
            self._midnights[day] = self._tried(day, lambda it: _moment(in_full(it), "", day_first))

    def _all_days(self) -> Iterator[str]:
        for cells in read_cells(self._table):
            days, _ = _day_and_clock(self._values(cells).cast(pa.string()).unique())
            yield from days.drop_null().unique().to_pylist()

    def _settled(self, days: list[str]) -> tuple[bool, Callable[[str], str]]:
        """Says whether the day comes first, and gives a function that spells a year in full."""
        in_full = _with_century if _ends_in_year(days) else str
        return is_day_first(map(in_full, days), self._place, _FORMS), in_full

    def _each(self, text: Any, read: Callable[[str], float]) -> Seconds:
        encoded = text.dictionary_encode()
        seconds = [self._tried(it, read) for it in encoded.dictionary.to_pylist()]
        return np.asarray(pa.array(seconds, pa.float64()).take(encoded.indices))

    def _tried(self, text: str, read: Callable[[str], float]) -> float:
        try:
            return np.nan if text.startswith(_NO_DAY) else read(text)
        except (ValueError, ArithmeticError, OSError, Warning, re.error):
            raise SourceError(
                f"{self._place}: {quoted(text.replace(' 00:00 ', ' ').strip())} is not a time with "
                f"its day, month and year, in the column's form. Correct it, give the form as in "
                f"{_FORMS}, or name another column with --time-column."
            ) from None


def _cleaned(values: Any) -> Any:
    return present(values) if is_text(values.type) else pc.if_else(pc.is_nan(values), None, values)


def _kind(values: Any) -> Kind:
    text = values.cast(pa.string())
    if pc.match_substring_regex(text, _COMPACT).false_count == 0:
        return "compact"
    numbers = text.filter(pc.match_substring_regex(text, r"(?i)^-?\d+([.,]\d+)?(e\+?\d+)?$"))
    if 2 * len(numbers) <= len(text):
        return "text"
    numbers = np.asarray(pc.replace_substring(numbers, ",", ".").cast(pa.float64()))
    if numbers.min() >= _FIRST_SERIAL and numbers.max() < _LAST_SERIAL:
        return "serial"
    return "epoch" if numbers.max() >= _LEAST_EPOCH else "order"


def _numbers(values: Any) -> Seconds | None:
    try:
        values[:10].cast(pa.float64(), safe=False)
        return np.asarray(values.cast(pa.float64(), safe=False))
    except pa.ArrowInvalid:
        return None


def _seconds(moments: Any) -> Seconds:
    moments = moments.cast(pa.timestamp("ms")) if pa.types.is_date(moments.type) else moments
    ticks = np.asarray(moments.cast(pa.int64()).cast(pa.float64(), safe=False))
    return np.asarray(ticks / 1000.0 ** ["s", "ms", "us", "ns"].index(moments.type.unit))


def _day_and_clock(text: Any) -> tuple[Any, Seconds]:
    """Splits times into their midnights, which keep any zone, and the seconds since those."""
    text = present(text)
    parts = pc.extract_regex(text, _CLOCK)
    day, *clock, half, rest = parts.flatten()
    hour, minute, second = (
        np.nan_to_num(pc.utf8_lpad(pc.replace_substring(it, ",", "."), 1, "0").cast(pa.float64()))
        for it in clock
    )
    half = pc.utf8_lower(half)
    hour = np.where(
        marks(pc.not_equal(half, "")), hour % 12 + 12 * marks(pc.equal(half, "p")), hour
    )
    midnight = pc.binary_join_element_wise(pc.utf8_rtrim(day, "T:,_ "), rest, " 00:00 ")
    return pc.coalesce(midnight, text), 3600 * hour + 60 * minute + second


def _ends_in_year(days: Iterable[str]) -> bool:
    """Whether the column shows that the last of the numbers in `01/02/26` is the year."""
    found = [it.groups() for day in days if (it := DAY_AND_MONTH.match(day))]
    first, second, third = ({int(it[n]) for it in found} for n in range(3))
    return max(second, default=0) > 12 or len(first) > 12 >= len(third)


def _with_century(day: str) -> str:
    found = DAY_AND_MONTH.match(day)
    if not found or len(found[3]) != 2:
        return day
    return day[: found.start(3)] + ("19" if found[3] >= "70" else "20") + day[found.start(3) :]


def _moment(text: str, form: str, day_first: bool = False) -> float:
    """A time with no zone is in UTC."""
    if not form:
        # dateutil would take GMT+0900, as JavaScript writes it, for nine hours behind.
        text = re.sub(r"(GMT|UTC)(?=[-+])|\(.*\)|[日일]", "", re.sub("[年月년월] ?", "-", text))
    with warnings.catch_warnings(action="error"):
        moment = read_date(text, form, day_first)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
