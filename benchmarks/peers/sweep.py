"""Find each system's few settings that are worth timing. This needs no quiet machine."""

import math
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.peers.system import Setting, System, Way
from benchmarks.peers.trials import Trial, Trials
from benchmarks.peers.workloads import Workload

TARGET = 0.95
TOLERANCE = 0.003
"""A peer is tuned to within this of the target, so that it does no more work than it must."""
CHARTED = ("plain", "near-100", "near-1000", "history")
CURVE = (0.3, 0.55, 1.8)
"""These multiples of the chosen effort are also timed, for the charts."""

# Settings are compared on a pilot of the queries. Only the finalists answer them all.
SCREENING, PILOT, PILOT_TOLERANCE = 20, 100, 0.008
MIN_SCREENED_RECALL = 0.75
FINALISTS, FINALIST_COST = 4, 1.4
# A server's pilot also pays for its client, which the load generator spares it.
SERVED_FINALIST_COST = 3
COST_MARGIN = 1.2
STEPS = 10


class Choice(NamedTuple):
    finalists: list[Trial]
    curve: list[Trial]


def reaches(recall: float) -> bool:
    return recall >= TARGET - TOLERANCE - 1e-9


def max_seconds(system: System) -> float:
    """Return a query's time at which a sweep gives up, as a slow exact scan would do as well."""
    scan = max(system.corpus.vectors.nbytes / 10e9, 0.01)
    return 2 * scan if system.served else scan


def choose(system: System, workload: Workload, chart: bool = False) -> Choice:
    trials, everything = Trials(system, workload), len(workload.queries)
    ways = [way for way in system.ways(workload) if way.max_effort]
    fixed = [
        trials.run(Setting(way.name), SCREENING if way.exact else everything)
        for way in system.ways(workload)
        if not way.max_effort
    ]
    if not ways:
        return Choice(fixed, [])

    limit = min([max_seconds(system), *(COST_MARGIN * trial.cost for trial in fixed)])
    pilots = _pilots(trials, ways, limit)
    finals: list[tuple[Way, Trial]] = []
    for way, pilot in _finalists(pilots, SERVED_FINALIST_COST if system.served else FINALIST_COST):
        # A slow workload gets fewer finalists, as each answers every query a few times.
        enough = limit / 4 if any(reaches(trial.recall) for _, trial in finals) else limit
        if len(finals) * pilot.cost > enough:
            break
        final = _approach(lambda s: trials.run(s, everything), way, pilot.setting, TOLERANCE, limit)
        finals.append((way, final))
    if fixed:
        return Choice(fixed + [trial for _, trial in finals], [])
    if not finals:
        way, pilot = max(pilots, key=lambda p: p[1].recall)
        finals = [(way, trials.run(pilot.setting, PILOT))]

    curve = []
    if chart and workload.name in CHARTED:
        way, best = finals[0]
        efforts = {_within(way, best.setting.effort * times) for times in CURVE}
        for effort in sorted(efforts - {best.setting.effort}):
            if best.cost * effort / best.setting.effort < limit / 2:
                curve.append(trials.run(best.setting._replace(effort=effort), best.scored))
    return Choice([trial for _, trial in finals], curve)


def _pilots(trials: Trials, ways: list[Way], limit: float) -> list[tuple[Way, Trial]]:
    """For each way and each length of shortlist, find the effort that comes nearest the target."""
    pilots: list[tuple[Way, Trial]] = []
    cheapest = math.inf

    def pilot(setting: Setting) -> Trial:
        screened = trials.run(setting, SCREENING)
        beaten = screened.recall < MIN_SCREENED_RECALL or screened.cost > 2 * cheapest
        return screened if beaten else trials.run(setting, PILOT)

    for way in ways:
        effort, previous = way.min_effort, math.inf
        for fetch in way.fetches:
            start = Setting(way.name, fetch, effort)
            ceiling = min(limit, COST_MARGIN * cheapest)
            trial = _approach(pilot, way, start, PILOT_TOLERANCE, ceiling)
            pilots.append((way, trial))
            cost = _cost_at_target(trial) if _near(trial) else math.inf
            # A shorter list is cheaper only until it costs recall. It never recovers after that.
            if trial.cost < ceiling and not _near(trial):
                break
            if cost > COST_MARGIN * previous:
                break
            previous, cheapest = min(previous, cost), min(cheapest, cost)
            effort = trial.setting.effort if _near(trial) else way.min_effort
    return pilots


def _finalists(pilots: list[tuple[Way, Trial]], max_cost: float) -> list[tuple[Way, Trial]]:
    """Keep each way's cheapest, and then the runners-up: a pilot's cost is too rough to decide."""
    near = sorted((p for p in pilots if _near(p[1])), key=lambda p: _cost_at_target(p[1]))
    close = [p for p in near if _cost_at_target(p[1]) <= max_cost * _cost_at_target(near[0][1])]
    leaders = [p for at, p in enumerate(close) if all(p[0] != way for way, _ in close[:at])]
    return (leaders + [p for p in close if p not in leaders])[:FINALISTS]


def _approach(
    measure: Callable[[Setting], Trial], way: Way, start: Setting, tolerance: float, limit: float
) -> Trial:
    """Vary the effort until recall is at the target, or plainly cannot get there in time."""
    below = above = None
    setting, tried = start, set()
    while setting not in tried and len(tried) < STEPS:
        tried.add(setting)
        trial = measure(setting)
        if abs(trial.recall - TARGET) <= tolerance + 1e-9:
            return trial
        below, above = (trial, above) if trial.recall < TARGET else (below, trial)
        if above is None and trial.cost > limit:
            break
        setting = setting._replace(effort=_within(way, _next_effort(below, above)))
    return above or below


def _next_effort(below: Trial | None, above: Trial | None) -> float:
    """The share of neighbours missed falls roughly as a power of the effort."""
    if below and above:
        share = math.log(_relative_misses(below)) / math.log(
            _relative_misses(below) / _relative_misses(above)
        )
        low, high = below.setting.effort, above.setting.effort
        return low * (high / low) ** min(max(share, 0.2), 0.8)
    trial = below or above
    effort = trial.setting.effort * min(max(_relative_misses(trial) ** 1.3, 0.5), 2.5)
    return math.ceil(effort) if below else math.floor(effort)


def _relative_misses(trial: Trial) -> float:
    """Return the misses as a multiple of those that the target allows."""
    return max(1 - trial.recall, 0.001) / (1 - TARGET)


def _cost_at_target(trial: Trial) -> float:
    return trial.cost * max(_relative_misses(trial), 0.8) ** 0.8


def _near(trial: Trial) -> bool:
    return trial.recall >= TARGET - PILOT_TOLERANCE - 1e-9


def _within(way: Way, effort: float) -> int:
    return min(max(round(effort), way.min_effort), way.max_effort)
