"""The general table reader."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from tonari_sources.errors import SourceError
from tonari_sources.tables.reading import open_table, read_table

ITEMS = [
    {"key": "007", "country": "NA", "price": 1234.5, "stock": 3, "new": True, "tags": ["a", "b"]},
    {"key": "12", "country": None, "price": None, "stock": 12000, "new": False, "tags": []},
]
HEADER = "key,country,price,stock,new,tags\n"


def rows(path, text_columns=("key",), encoding=None, **options):
    return read_table(open_table(path, encoding), text_columns=text_columns, **options).to_pylist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", HEADER + '007,NA,1234.5,3,true,"[""a"",""b""]"\n12,,,12000,false,[]\n'),
        ("t.csv", HEADER + '007,NA,"1,234.50",3,Yes,"[""a"",""b""]"\n12,,N/A,"12,000",No,[]\n'),
        (
            "t.csv",
            "\ufeffItems;;;;;\r\n;;;;;\r\nKey;country;price;stock;new;tags\r\n"
            "007;NA;1.234,5;3;TRUE;['a', 'b']\r\n;;;;;\r\n12;;;12.000;FALSE;[]\r\n",
        ),
        ("t.txt", pd.DataFrame(ITEMS).to_csv(sep="\t")),
        ("t.jsonl", "\n".join(map(json.dumps, ITEMS)).replace('"12"', "12")),
        ("t.parquet", pd.DataFrame(ITEMS).astype({"country": "category"}).to_parquet()),
    ],
    ids=["clean", "formatted", "spreadsheet", "pandas", "jsonl", "parquet"],
)
def test_the_same_items_however_saved(write, name, content):
    assert rows(write(name, content)) == ITEMS


def test_identifiers_that_look_like_numbers_stay_text(write):
    path = write("t.csv", "key,zip,serial\n1,01234,12345678901234567890\n2,98765,1\n")
    assert rows(path)[1] == {"key": "2", "zip": "98765", "serial": "1"}


@pytest.mark.parametrize(
    ("name", "start", "row", "last"),
    [
        ("t.csv", "key,n,late\n", "a,1,\n", "b,1.5,x\n"),
        ("t.jsonl", "", '{"key": "a", "n": 1}\n', '{"key": "b", "n": 1.5, "late": "x"}\n'),
    ],
)
def test_the_last_row_has_a_say_in_every_batchs_types(write, name, start, row, last):
    table = open_table(write(name, start + row * 50_000 + last))
    batches = read_table(table, text_columns=["key"]).to_batches()
    assert len(batches) > 1
    schema = pa.schema({"key": pa.string(), "n": pa.float64(), "late": pa.string()})
    assert all(batch.schema == schema for batch in batches)
    assert batches[-1].to_pylist()[-1] == {"key": "b", "n": 1.5, "late": "x"}


def test_amounts_spreadsheet_errors_and_stray_spaces(write):
    path = write("t.csv", "key;price\n a ;1.234,50 €\nb;#DIV/0!\n")
    assert rows(path) == [{"key": "a", "price": 1234.5}, {"key": "b", "price": None}]


@pytest.mark.parametrize(
    ("value", "cause"), [("about 3", "'about 3'"), ("£3", "numbers of different forms")]
)
def test_numbers_that_stay_text_are_reported(write, value, cause):
    notes = []
    found = rows(write("t.csv", f"key,price\na,$2\nb,{value}\n"), note=notes.append)
    assert [row["price"] for row in found] == ["$2", value]
    assert notes == [f"Read the column 'price' of t.csv as text, because it holds {cause}."]


def test_commas_in_titles_and_numbers_do_not_outvote_the_separator(write):
    path = write("t.csv", "Shop, north\nMay, 2024\nkey;price\na;1,5\n")
    assert rows(path) == [{"key": "a", "price": 1.5}]


def test_lists_of_keys_become_text(write):
    path = write("t.jsonl", '{"user": 1, "items": [5, 6]}\n')
    assert rows(path, ["user", "items"]) == [{"user": "1", "items": ["5", "6"]}]


@pytest.mark.parametrize("header", ["", "alias,key\n", "My aliases\nAlias,Key\n"])
def test_an_optional_header(write, header):
    found = rows(write("t.csv", header + "01,1\nb,2\n"), ["alias", "key"], header_optional=True)
    assert found == [{"alias": "01", "key": "1"}, {"alias": "b", "key": "2"}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("sku,price\n1,2\n", "no column 'key'. Its columns are 'sku', 'price'"),
        ('key,price\na,"1,234"\n', "'1,234' could have a decimal mark or a thousands separator"),
        ("key;price\na;1.234\n", "'1.234' could have a decimal mark or a thousands separator"),
        ("key,name\na,Lamp, red\n", "line 2: 3 cells"),
        ("key,tags\na,['x' 'y']\n", "not a list of tags"),
        ("", "no rows"),
    ],
)
def test_refusals(write, content, expected):
    with pytest.raises(SourceError, match=expected):
        rows(write("t.csv", content))
