"""Runs `tonari` as a user would, and the examples from their own command lines."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from examples.retail.sales import InputError
from tonari import TonariError
from tonari_cli.output.printing import print_table

TONARI = [sys.executable, "-m", "tonari_cli"]
# Without the settings that are meant for other servers.
VARIABLES = {name: it for name, it in os.environ.items() if not name.startswith("TONARI_")}


def evaluate(folder: Path, *options: str, target: str = "shop") -> Any:
    tables = "--histories", "histories.csv", "--held-out", "held-out.csv"
    command = [*TONARI, "evaluate", target, *tables, *options, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=VARIABLES)
    if done.returncode:
        raise TonariError(f"tonari evaluate failed. {done.stderr}")
    return json.loads(done.stdout)


def print_measures(rows: Mapping[str, Mapping[str, float]]) -> None:
    cells = [
        (name, f"{it['hit_rate']:.1%}", f"{it['ndcg']:.4f}", f"{it['coverage']:.1%}")
        for name, it in rows.items()
    ]
    print_table([("", "hit rate", "NDCG", "coverage"), *cells])


@contextmanager
def serving(index: Path) -> Iterator[str]:
    """`tonari serve` on a free port."""
    command = [*TONARI, "serve", str(index), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=VARIABLES) as server:
        try:
            line = ""
            for line in server.stderr or ():
                if "Serving" in line:
                    yield line.split()[-1]
                    return
            raise TonariError(f"The server did not start. {line}")
        finally:
            server.terminate()
            server.communicate()


def main(module: str, description: str | None, run: Callable[[Path, Path], None]) -> None:
    """`run` is given the data, and a folder to work in."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("data", type=Path, help="a CSV file, or a folder or tar archive of them")
    data = parser.parse_args().data
    try:
        with tempfile.TemporaryDirectory() as folder:
            run(data, Path(folder))
    except (InputError, TonariError, OSError) as error:
        sys.exit(f"Error: {error}")
