"""Measure `tonari train` beside EASE and ALS: its pages, its time and its memory."""

import argparse
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.recommending import cost, quality


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recommending", description=__doc__)
    add = parser.add_subparsers(required=True).add_parser
    retail = add("retail", help="four kinds of page on the Online Retail data")
    retail.add_argument("data", type=Path, help="a CSV file, or a folder or tar archive of them")
    retail.set_defaults(run=quality.retail)
    tail = add("long-tail", help="held-out items of a matrix with no times")
    tail.add_argument("path", type=Path, help="a SciPy .npz matrix of users by items")
    tail.set_defaults(run=quality.long_tail)
    timed = add("cost", help="time and memory on a generated file")
    for name, count in {"events": 10_000_000, "users": 300_000, "items": 50_000}.items():
        timed.add_argument(f"--{name}", type=int, default=count, help=f"(default: {count:,})")
    timed.set_defaults(run=cost.run)
    return parser


def main() -> None:
    arguments = vars(parser().parse_args())
    # implicit has threads of its own, and asks for this.
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1, "blas"):
        arguments.pop("run")(Path(folder), **arguments)


if __name__ == "__main__":
    main()
