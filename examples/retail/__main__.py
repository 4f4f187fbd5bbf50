"""Compare `tonari train` with models of gensim and implicit, on what customers bought later."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from examples.retail.models import build_als, build_item2vec
from examples.retail.sales import SPLIT, InputError, catalogue, read_sales, split
from tonari import TonariError
from tonari_builder import train
from tonari_cli.output.printing import print_table, remark

# Each model's index, and how it is asked. A cosine knows nothing of sales, so it needs a boost.
MODELS = {
    "tonari train": "trained --recommend",
    "ALS": "als --as-users",
    "item2vec": "item2vec --recommend --strategy best --boost sold=log:0.1",
}


def run(data: Path, folder: Path) -> None:
    remark("Reading the sales...")
    earlier, later = split(read_sales(data), SPLIT)
    catalogue(earlier).to_csv(products := folder / "products.csv")
    earlier.to_csv(folder / "earlier.csv", index=False)
    later[later["customer"].isin(earlier["customer"])].to_csv(folder / "later.csv", index=False)

    remark("Training...")
    train(folder / "earlier.csv", folder / "trained", items=products)
    build_als(earlier, folder / "als", products)
    build_item2vec(earlier, folder / "item2vec", products)

    remark("Evaluating...")
    reports = {name: evaluate(folder, how) for name, how in MODELS.items()}
    first = reports["tonari train"]
    rows = {name: it["tonari"] for name, it in reports.items()}
    cells = [
        (name, f"{it['hit_rate']:.1%}", f"{it['ndcg']:.4f}", f"{it['coverage']:.1%}")
        for name, it in (rows | {"Most popular": first["popularity"]}).items()
    ]
    print(f"Pages of {first['topn']} for {first['users']:,} customers who came back\n")
    print_table([("", "hit rate", "NDCG", "coverage"), *cells])


def evaluate(folder: Path, how: str) -> Any:
    arguments = f"evaluate {how} --histories earlier.csv --held-out later.csv --json".split()
    # These settings are meant for other indexes.
    variables = {name: it for name, it in os.environ.items() if not name.startswith("TONARI_")}
    command = [sys.executable, "-m", "tonari_cli", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=variables)
    if done.returncode:
        raise TonariError(f"tonari evaluate failed. {done.stderr}")
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.retail", description=__doc__)
    parser.add_argument("data", type=Path, help="a CSV file, or a folder or tar archive of them")
    data = parser.parse_args().data
    try:
        with tempfile.TemporaryDirectory() as folder:
            run(data, Path(folder))
    except (InputError, TonariError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
