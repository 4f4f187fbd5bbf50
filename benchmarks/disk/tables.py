"""Write what the on-disk benchmark measured as Markdown."""

from collections.abc import Mapping

from benchmarks.disk.timing import Cost, Result
from benchmarks.peers.results import TONARI
from benchmarks.peers.tables import figure, table

PEER = "LanceDB"
COSTS = ("Recall", "MB read", "Cold ms", "Warm ms")
Results = Mapping[str, Mapping[str, Result]]
"""These are by workload, and then by system."""


def openings(costs: Mapping[str, Cost]) -> str:
    rows = ([name, figure(it.bytes / 1e6), figure(it.seconds)] for name, it in costs.items())
    return table(["System", "MB read up to the first answer", "Seconds"], rows)


def queries(results: Results, peaks: Mapping[str, float]) -> str:
    cells = {name: _cells(it[TONARI]) for name, it in results.items()}
    blank = [""] * len(COSTS)
    rows = ([name, *cells.get(name, blank), f"{peak:,.0f}"] for name, peak in peaks.items())
    return table(["Workload", *COSTS, "Worker's peak MB"], rows)


def beside_peer(results: Results) -> str:
    rows = ([name, *_against(it[TONARI], it[PEER])] for name, it in results.items() if PEER in it)
    header = ["Least MB read", "Times Tonari's, cold", "Warm", "Setting, cold", "Warm"]
    return table(["Workload", *COSTS, *header], rows)


def _against(ours: Result, theirs: Result) -> list[str]:
    ratios = theirs.cold.seconds / ours.cold.seconds, theirs.warm.seconds / ours.warm.seconds
    figures = map(figure, (theirs.least_bytes / 1e6, *ratios))
    return [*_cells(theirs), *figures, theirs.cold.setting, theirs.warm.setting]


def _cells(result: Result) -> list[str]:
    cold, warm, _ = result
    costs = cold.bytes / 1e6, 1000 * cold.seconds, 1000 * warm.seconds
    return [f"{cold.recall:.3f}", *map(figure, costs)]
