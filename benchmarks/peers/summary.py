"""Print Tonari's ratio to the fastest peer, for each workload of several runs.

python -m benchmarks.peers.summary RESULTS.json...
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.peers import tables
from benchmarks.peers.results import TONARI, Ratio
from benchmarks.peers.workloads import WORKLOADS


def summary(runs: Sequence[dict[str, Any]]) -> str:
    closest: dict[tuple[str, str], Ratio] = {}
    for run in runs:
        ratios = (Ratio(**it) for it in run["ratios"] if it["ours"] == TONARI)
        for ratio in sorted(ratios, key=lambda it: it.times):
            closest.setdefault((ratio.workload, run["data"]), ratio)
    cells = {at: f"{tables.times_of(it)} {it.against}" for at, it in closest.items()}
    names = [run["data"] for run in runs]
    rows = [[it, *(cells.get((it, name), "") for name in names)] for it in WORKLOADS]
    workload, name = min(closest, key=lambda at: closest[at].times)
    table = tables.table(["Workload", *names], (row for row in rows if any(row[1:])))
    return f"{table}\n\nThe worst is {workload} on {name}: {cells[workload, name]}.\n"


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    print(summary([json.loads(Path(it).read_text()) for it in sys.argv[1:]]), end="")
