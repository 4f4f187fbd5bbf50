"""The retail example, on a generated shop whose right answers are known."""

import re
import sys
import tarfile

import pandas as pd
import pytest

from examples.retail import __main__ as retail
from examples.retail.sales import COLUMNS, read_sales

AISLES, WIDTH = 6, 12


def lines():
    """Each customer keeps to one aisle, and comes back twice for a product that they lack."""
    for customer in range(AISLES * WIDTH):
        aisle, lacking = divmod(customer, WIDTH)
        last = {(lacking + 1) % WIDTH: 6, lacking: 7}
        for visit in range(8):
            for place in range(WIDTH):
                if visit == last[place] if place in last else visit < 5:
                    code, day = f"1{aisle}0{place:02}a", f"2011-{visit + 3:02}-01 10:00:00"
                    # Only the first aisle is cheap.
                    yield f"{customer}-{visit}", code, f"Item {code}", 1, day, 1 + aisle, customer
    yield "C1", "10000A", "Returned", -1, "2011-03-02 10:00:00", 1, 0
    yield "P1", "POST", "Postage", 1, "2011-03-02 10:00:00", 18, 0
    yield "N1", "10000A", "Item", 1, "2011-03-02 10:00:00", 1, None


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retail")
    for day, part in pd.DataFrame(lines(), columns=list(COLUMNS)).groupby("InvoiceDate"):
        part.to_csv(folder / f"{day[:10]}.csv", index=False)
    return folder


def test_each_model_finds_what_customers_come_back_for(data, tmp_path, capsys):
    retail.run(data, tmp_path)
    out = capsys.readouterr().out
    assert out.startswith("Pages of 10 for 72 customers")
    hit_rates = dict(re.findall(r"(?m)^(.+?) +([\d.]+)% ", out))
    # All are equally popular, so that page starts with the first aisle: it suits that aisle only.
    assert hit_rates.pop("Most popular") == "16.7"
    assert list(hit_rates.values()) == ["100.0"] * 3


def test_an_archive_reads_as_its_folder_does(data, tmp_path):
    with tarfile.open(tmp_path / "retail.tar.gz", "w:gz") as archive:
        archive.add(data, "retail")
    sales = read_sales(tmp_path / "retail.tar.gz")
    assert sales.equals(read_sales(data))
    assert sorted(set(sales["key"][sales["customer"] == "0"])) == [
        f"100{place:02}A" for place in range(WIDTH)
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,10000,Mug,1,01/02/2011 10:00,1,7", "dates such as 2010-12-01"),
        ("1,10000,Mug,1,2011-02-01 10:00,1,7", "both before and after 2011-10-01"),
    ],
)
def test_unusable_data_gets_a_message(tmp_path, monkeypatch, row, message):
    (tmp_path / "sales.csv").write_text(f"{','.join(COLUMNS)}\n{row}\n")
    monkeypatch.setattr(sys, "argv", ["retail", str(tmp_path / "sales.csv")])
    with pytest.raises(SystemExit, match=message):
        retail.main()
