"""The invoice lines of the Online Retail data, and the products that they describe."""

import tarfile
from datetime import datetime
from pathlib import Path
from typing import IO

import pandas as pd

COLUMNS = {
    "InvoiceNo": "invoice",
    "StockCode": "key",
    "Description": "name",
    "Quantity": "quantity",
    "InvoiceDate": "time",
    "UnitPrice": "price",
    "CustomerID": "customer",
}
LATELY = pd.Timedelta(days=30)
SPLIT = datetime(2011, 10, 1)
"""What was bought from then on is only for reporting."""


class InputError(Exception):
    """The message names the cause and the remedy."""


def read_sales(location: Path) -> pd.DataFrame:
    """Sales of products, oldest first, from a CSV file, or a folder or a tar archive of them."""
    if location.is_dir():
        parts = [_read(path, path.name) for path in sorted(location.rglob("[!.]*.csv"))]
    elif tarfile.is_tarfile(location):
        with tarfile.open(location) as archive:
            parts = [
                _read(file, member.name)
                for member in archive
                if Path(member.name).match("[!.]*.csv") and (file := archive.extractfile(member))
            ]
    else:
        parts = [_read(location, location.name)]
    if not parts:
        raise InputError(f"{location} holds no .csv files.")
    lines = pd.concat(parts, ignore_index=True)
    lines["key"] = lines["key"].str.strip().str.upper()
    # Returns have quantities below zero. Postage and fees have codes such as POST.
    sold = (lines["quantity"] > 0) & (lines["price"] > 0) & lines["key"].str.match(r"\d{5}")
    return lines[sold].sort_values("time", kind="stable")


def split(sales: pd.DataFrame, time: datetime) -> tuple[pd.DataFrame, pd.DataFrame]:
    earlier, later = sales[sales["time"] < time], sales[sales["time"] >= time]
    if earlier.empty or later.empty:
        raise InputError(f"The data must hold sales from both before and after {time:%Y-%m-%d}.")
    return earlier, later


def catalogue(sales: pd.DataFrame) -> pd.DataFrame:
    """Each product's latest name, its usual price, and how many baskets had it lately."""
    products = sales.groupby("key").agg(name=("name", "last"), price=("price", "median"))
    lately = sales[sales["time"] > sales["time"].max() - LATELY].groupby("key")["invoice"].nunique()
    return products.assign(
        name=products["name"].str.strip(),
        price=products["price"].round(2),
        sold=lately.reindex(products.index, fill_value=0),
    )


def _read(file: Path | IO[bytes], name: str) -> pd.DataFrame:
    try:
        lines = pd.read_csv(file, usecols=list(COLUMNS), dtype=str).rename(columns=COLUMNS)
        return lines.assign(
            quantity=pd.to_numeric(lines["quantity"]),
            price=pd.to_numeric(lines["price"]),
            time=pd.to_datetime(lines["time"], format="ISO8601"),
            # Where some lines have no customer, pandas has written the others as 17850.0.
            customer=lines["customer"].str.removesuffix(".0"),
        )
    except ValueError as error:
        raise InputError(
            f"Cannot read {name} ({str(error).splitlines()[0]}). It must be UTF-8 with commas, "
            f"dates such as 2010-12-01 08:26, and the columns {', '.join(COLUMNS)}."
        ) from None
