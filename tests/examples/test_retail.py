"""The retail example, on a generated shop whose right answers are known."""

import re
import tarfile

import pandas as pd
import pytest

from examples.retail.__main__ import main
from examples.retail.sales import COLUMNS, purchases, read_sales

AISLES, WIDTH = 6, 12


def lines():
    """Each customer keeps to one aisle, and comes back for the one product there that they lack."""
    for customer in range(AISLES * WIDTH):
        aisle, lacking = divmod(customer, WIDTH)
        for visit in range(8):
            for place in range(WIDTH):
                if (place == lacking) == (visit == 7):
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


def test_the_example_finds_what_customers_come_back_for(data, capsys):
    main([str(data)])
    out = capsys.readouterr().out
    assert out.startswith("505 baskets before 2011-10-01, 72 products with a vector, 72 returning")
    assert re.search(r"Their page:\n\n10000A .* £1.00  Item", out)
    # All are equally popular, so that page starts with the first aisle: it suits that aisle only.
    assert re.search(r"Most popular +16.7%\nExact search +100.0%\nDefault search .* 100.0%", out)
    # The first aisle's customers have one cheap product left, whoever does the filtering.
    assert re.search(r"not bought +0.0% +0.0%\nmean: not bought, under £2 +[\d.]+% +16.7%", out)


def test_an_archive_reads_as_its_folder_does(data, tmp_path):
    with tarfile.open(tmp_path / "retail.tar.gz", "w:gz") as archive:
        archive.add(data, "retail")
    sales = read_sales(tmp_path / "retail.tar.gz")
    assert sales.equals(read_sales(data))
    assert sorted(purchases(sales)["0"]) == [f"100{place:02}A" for place in range(WIDTH)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,10000,Mug,1,01/02/2011 10:00,1,7", "dates such as 2010-12-01"),
        ("1,10000,Mug,1,2011-02-01 10:00,1,7", "both before and after 2011-10-01"),
    ],
)
def test_unusable_data_gets_a_message(tmp_path, row, message):
    (tmp_path / "sales.csv").write_text(f"{','.join(COLUMNS)}\n{row}\n")
    with pytest.raises(SystemExit, match=message):
        main([str(tmp_path / "sales.csv")])
