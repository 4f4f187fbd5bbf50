"""Runs a suite of faults at full size, and prints what it measured."""

import argparse
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.faults.suite import FAULTS


def main(faults, package):
    parser = argparse.ArgumentParser(prog=f"python -m {package}", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(faults)}")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    arguments = parser.parse_args()
    # "swaps" stands for "swaps/http" and the rest.
    chosen = {it: [f for f in faults if it in (f, f.partition("/")[0])] for it in arguments.names}
    if unknown := [name for name, found in chosen.items() if not found]:
        parser.error(f"no fault is called {', '.join(unknown)}. They are {', '.join(faults)}")
    failed = []
    for name in [it for found in chosen.values() for it in found] or faults:
        print(f"{name} (--seed {arguments.seed})", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="tonari-faults-") as folder:
            try:
                for line in faults[name](Path(folder), random.Random(arguments.seed), full=True):
                    print(f"  {line}", flush=True)
            except Exception:
                traceback.print_exc()
                failed.append(name)
        print(f"  {'FAILED' if name in failed else 'passed'} in {time.monotonic() - start:.0f} s")
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(FAULTS, "tests.faults"))
