"""Keep what a run measured, and draw the comparisons from it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.peers.load import Load
from benchmarks.peers.sweep import TARGET, reaches
from benchmarks.peers.system import Build
from benchmarks.peers.timing import Point
from tonari_index.recall.workloads import SLACK

TONARI, TABLE = "Tonari", "Tonari with table"


class Ratio(NamedTuple):
    """Above 1, Tonari is the faster."""

    workload: str
    ours: str
    against: str
    times: float


@dataclass
class Results:
    data: str
    count: int
    dimensions: int
    queries: int
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    builds: dict[str, Build] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)

    def best(self, workload: str) -> dict[str, Point]:
        """Pick each system's fastest setting at the target, or else its best recall."""
        best = {}
        finalists = [p for p in self.points if p.workload == workload and p.finalist]
        for system in dict.fromkeys(point.system for point in finalists):
            own = [point for point in finalists if point.system == system]
            if reached := [point for point in own if meets(point)]:
                best[system] = min(reached, key=lambda point: point.seconds)
            else:
                best[system] = max(own, key=lambda point: point.recall)
        return best

    def ratios(self) -> Iterator[Ratio]:
        for workload in dict.fromkeys(point.workload for point in self.points):
            peers = {name: point for name, point in self.best(workload).items() if meets(point)}
            ours = [peers.pop(name) for name in (TONARI, TABLE) if name in peers]
            for own in ours:
                for peer in peers.values():
                    yield Ratio(workload, own.system, peer.system, peer.seconds / own.seconds)

    def load_ratios(self, batched: bool) -> Iterator[Ratio]:
        """A peer that falls short of the recall is compared too, at what it reached."""
        rates = [
            (load, rate)
            for load in self.loads
            if (rate := load.batched_per_second if batched else load.per_second)
        ]
        for own, own_rate in rates:
            for peer, peer_rate in rates:
                rivals = own.system.startswith(TONARI) and not peer.system.startswith(TONARI)
                if rivals and own.workload == peer.workload and meets(own):
                    yield Ratio(own.workload, own.system, peer.system, own_rate / peer_rate)

    def to_json(self) -> str:
        lists = {
            "points": self.points,
            "loads": self.loads,
            "ratios": self.ratios(),
            "load_ratios": self.load_ratios(batched=False),
            "batch_ratios": self.load_ratios(batched=True),
        }
        fields = vars(self) | {name: [x._asdict() for x in rows] for name, rows in lists.items()}
        fields["builds"] = {name: build._asdict() for name, build in self.builds.items()}
        return json.dumps(fields, indent=1)


def meets(measured: Point | Load) -> bool:
    """A peer is tuned on these very queries. Tonari is not, and gets the slack of its promise."""
    if measured.system.startswith(TONARI):
        return measured.recall >= TARGET - SLACK - 1e-9
    return reaches(measured.recall)
