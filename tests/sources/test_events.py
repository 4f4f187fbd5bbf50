"""Events as people export them, against the plain list from which each file is written."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tonari_sources.errors import SourceError
from tonari_sources.events import ids
from tonari_sources.events.log import read_log
from tonari_sources.events.table import EventTable
from tonari_sources.tables.csv import blocks

START = datetime(2010, 12, 1, 0, 26, tzinfo=UTC)
# The first days could be months, so only a later block shows which they are.
EVENTS = [
    (str(17850 + n * n % 7), f"{n * 5 % 11}A", START + timedelta(hours=n // 2 * 18))
    for n in range(48)
]
TRUTH = [(user, key, time.timestamp()) for user, key, time in EVENTS]
FRAME = pd.DataFrame(EVENTS, columns=["user", "key", "time"])
CLEAN = FRAME.to_csv(index=False)
TOKYO = timezone(timedelta(hours=9))


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(ids, "NAMES_AT_ONCE", 8)

    def read(source, name="e.csv", **options):
        if isinstance(source, str):
            (tmp_path / name).write_text(source, newline="")
            source = tmp_path / name
        notes = []
        read.log = log = read_log(EventTable(source=source, note=notes.append, **options))
        read.notes = " ".join(notes)
        columns = [[log.users[it] for it in log.user], [log.keys[it] for it in log.item]]
        assert [log.users, log.keys] == [list(dict.fromkeys(it)) for it in columns]
        more = (it.tolist() for it in (log.time, log.weight) if it is not None)
        return list(zip(*columns, *more, strict=True))

    return read


def as_csv(rows, header=("user", "key", "time"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue()


def spelt(spell):
    write = spell if callable(spell) else lambda time: time.strftime(spell)
    return as_csv((user, key, write(time)) for user, key, time in EVENTS)


@pytest.mark.parametrize(
    "spell",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%d/%m/%Y %H:%M",
        "%d.%m.%y %H:%M:%S",
        "%-m/%-d/%y %-H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%Y/%m/%d %H:%M",
        "%b %d, %Y, %I:%M %p",
        "%a %b %d %H:%M:%S %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%Y年%m月%d日 %H:%M",
        "%Y%m%d%H%M%S",
        lambda it: it.astimezone(TOKYO).isoformat(),
        lambda it: it.astimezone(TOKYO).strftime("%a %b %d %Y %H:%M:%S GMT+0900 (Japan Time)"),
        lambda it: round(it.timestamp() / 86_400 + 25_569, 6),
        lambda it: int(it.timestamp()),
        lambda it: it.timestamp() * 1000,
        lambda it: int(it.timestamp()) * 10**9,
    ],
)
def test_times_in_any_usual_spelling(read, spell):
    assert read(spelt(spell)) == TRUTH


def test_days_that_could_be_months_need_a_format(read):
    text = "user,key,date\na,x,02/01/2026\na,y,01/02/2026\n"
    with pytest.raises(SourceError, match=r"'02/01/2026.* more than one date.*--time-format"):
        read(text)
    assert [it[1] for it in read(text, time_format="%d/%m/%Y")] == ["x", "y"]
    assert [it[1] for it in read(text, time_format="%m/%d/%Y")] == ["y", "x"]
    assert read(text, timed=False) == [("a", "x"), ("a", "y")]


def test_a_day_and_hour_in_ten_digits_is_no_epoch(tmp_path):
    for hour in ("2026010118", "1767290400"):
        (path := tmp_path / "hours.csv").write_text(f"user,key,t_dat\na,x,{hour}\n")
        assert read_log(EventTable(source=path)).time == [1767290400]


def test_numbers_that_are_no_dates_give_the_order(read):
    assert read("user,key,day\na,x,3\na,y,1\na,z,2\n") == [("a", it) for it in "yzx"]
    assert "only the order" in read.notes


def json_lines(rows):
    return "".join(json.dumps(it, default=str) + "\n" for it in rows)


BASKETS = FRAME.assign(key=[[it] for it in FRAME.key])
NUMBERED = FRAME.astype({"user": float})
HALVES = as_csv(EVENTS[:24]), as_csv((f"{user}.0", *rest) for user, *rest in EVENTS[24:])
FORMS = {
    "newest first": as_csv(EVENTS[::-1]),
    "by day": as_csv(EVENTS[24:] + EVENTS[:24]),
    "joined, one as floats": "\ufeff" + "\ufeff".join(HALVES),
    "spreadsheet": "Orders;;\r\n;;\r\n" + as_csv(EVENTS, ["UserID", "SKU", "Date"], delimiter=";"),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "a late cell of two lines": as_csv(
        ((*it, "a\nb" if n == 40 else '7"') for n, it in enumerate(EVENTS)), [*FRAME, "remark"]
    ),
    "date and time": as_csv(
        ((user, key, f"{time:%d/%m/%Y}", f"{time:%H:%M}") for user, key, time in EVENTS),
        ["Customer ID", "Product ID", "Date", "Time"],
    ),
    "lists in CSV": BASKETS.to_csv(),
    "lists in JSON": json_lines(BASKETS.astype({"user": float}).to_dict("records")),
    "lists": BASKETS,
    "floats": NUMBERED,
    "categories": FRAME.astype({"key": "category"}).assign(time=FRAME.time.dt.tz_convert(TOKYO)),
    "polars": pl.from_pandas(FRAME).with_columns(pl.col("time").dt.epoch("ms")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_log(read, form):
    assert read(FORMS[form], "e.jsonl" if "JSON" in form else "e.csv") == TRUTH


def test_a_file_with_no_header_or_times(read):
    text = "".join(f"{user}::{key}::{n % 5 + 0.5}\n" for n, (user, key, _) in enumerate(EVENTS))
    found = read(text, header="user,key,rating", weight_column="rating")
    assert found == [(user, key, n % 5 + 0.5) for n, (user, key, _) in enumerate(EVENTS)]
    assert "has no times" in read.notes


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("weight_column", [None, "quantity"])
def test_what_is_left_out_is_counted(read, weight_column, as_frame):
    text = (
        "InvoiceDate,CustomerID,StockCode,Quantity\n"
        "2011-01-02,7.0,a,2\n2011-01-03,7.0,a,2\n2011-01-04,7.0,b,-1\n2011-01-04,8.0,c,0\n"
        "2011-01-05,,d,1\n2011-01-05,NULL,d,1\n2011-01-06,8.0,,1\n,9.0,e,3\n9999-12-31,9.0,f,3\n"
    )
    found = read(pd.read_csv(io.StringIO(text)) if as_frame else text, weight_column=weight_column)
    day = datetime(2011, 1, 2, tzinfo=UTC).timestamp()
    rows = [("7", "a", day, 2), ("9", "e", day, 3), ("9", "f", day, 3), ("7", "a", day + 86400, 2)]
    assert found == [it[: 3 + bool(weight_column)] for it in rows]
    for said in ("'CustomerID' for the user", "return: 2.", "guest: 2.", "key: 1.", "oldest: 2."):
        assert said in read.notes


def test_a_list_of_keys_may_have_lists_beside_it(read):
    rows = {"user": ["a", "b", "c"], "items": [[1, 2], [], [3]], "w": [[2.0, 0.5], [], [4.0]]}
    for source in (pl.DataFrame(rows), json_lines(pl.DataFrame(rows).to_dicts())):
        found = read(source, "e.jsonl", weight_column="w")
        assert found == [("a", "1", 2), ("a", "2", 0.5), ("c", "3", 4)]
    with pytest.raises(SourceError, match="row 1: 'w' lists 1 values for 2 keys"):
        read(pl.DataFrame(rows | {"w": [[1], [], [1]]}), weight_column="w")


def test_the_whole_column_shows_the_decimal_mark(read):
    text = "user\tkey\tw\n" + "a\tx\t1.250\n" * 100
    assert read(text, weight_column="w")[0][2] == 1.25
    assert read(text + "a\tx\t0,5\n", weight_column="w")[0][2] == 1250


def test_ids_that_are_really_decimals_stay(read):
    assert [it[1] for it in read("user,key\na,2.0\na,2.5\n")] == ["2.0", "2.5"]


def test_doubtful_users_and_keys_are_noted(read):
    users = np.concatenate([np.arange(1_000), np.zeros(200, int)])
    read(pd.DataFrame({"user": users, "key": "a|b"}))
    assert "One user has 17% of the events" in read.notes
    assert "look like lists, such as 'a|b'" in read.notes


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("who,what\na,b\n", {}, "no column 'user'.*--user-column and --key-column"),
        ("user,sku,product_id\na,b,c\n", {}, "'sku', 'product_id'. Name one with --key-column"),
        (CLEAN, {"time_column": "when"}, "no column 'when'"),
        (CLEAN, {"key_column": "user", "user_column": "user"}, "named for two things"),
        ("user,key\n", {}, "no event to learn from. It has no rows"),
        ("user,key\n,a\n", {}, "no event to learn from.*guest: 1"),
        ("user,key\n1.23457E+11,a\n", {}, "was rounded"),
        (f"user,key\na,{'b' * 5_000}\n", {}, "longer than the limit"),
        (CLEAN + "a,b,soon\n", {}, "'soon' is not a time"),
        (CLEAN + "a,b,2011-02-30 08:00\n", {}, "'2011-02-30' is not a time"),
        ("user,key,time\na,b,08:26\n", {}, "is not a time with its day"),
        (spelt("%d/%m/%Y") + "a,b,12/31/2010\n", {}, "more than one date"),
        (spelt(lambda it: int(it.timestamp())) + "a,b,2011-01-01\n", {}, "is not a time"),
        (CLEAN + "key,user,time\n", {}, "line 50: a second header"),
        (CLEAN + "a,b,2011-01-01,d\n", {}, "line 50: 4 cells"),
        (CLEAN + 'a,b,"2011-01-01', {}, "line 50: not valid CSV"),
    ],
    ids=lambda it: it if isinstance(it, str) and "\n" not in it else "",
)
def test_refusals(read, text, options, message):
    with pytest.raises(SourceError, match=message):
        read(text, **options)
