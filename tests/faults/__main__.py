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
    if unknown := set(arguments.names) - set(faults):
        parser.error(f"no fault is called {', '.join(unknown)}. They are {', '.join(faults)}")
    failed = []
    for name in arguments.names or faults:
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
