"""Write the results as Markdown."""

from collections.abc import Iterable, Sequence

from benchmarks.peers.results import TABLE, TONARI, Ratio, Results, meets
from benchmarks.peers.timing import Point


def report(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    parts = [
        f"# {results.data}: {results.count:,} x {results.dimensions}",
        f"{results.queries} queries a workload. {results.machine}. {versions}",
    ]
    if results.points:
        parts += [
            "## Milliseconds a query, in process",
            "In brackets: Tonari's recall, and that of a peer which fell short of the target.",
            times(results),
            "## Times as fast as each peer, in process",
            speed_ups(results),
            "## Single queries, in process",
            "Each cell has the median and the 99th percentile in milliseconds, and their ratio.",
            tails(results),
        ]
    if results.loads:
        parts += [
            "## Over loopback",
            loads(results),
            "## Times the throughput of each peer, over loopback",
            load_speed_ups(results),
        ]
    parts += ["## Indexes", builds(results)]
    if results.points or results.loads:
        parts += ["## Settings", settings(results)]
    return "\n\n".join(parts) + "\n"


def times(results: Results) -> str:
    systems = list(dict.fromkeys(point.system for point in results.points))
    rows = []
    for workload in _workloads(results):
        best = results.best(workload)
        fastest = min(filter(meets, best.values()), key=lambda p: p.seconds, default=None)
        cells = {system: _time(point, point is fastest) for system, point in best.items()}
        rows.append([workload, *(cells.get(it, "") for it in systems)])
    return table(["Workload", *systems], rows)


def _time(point: Point, fastest: bool) -> str:
    text = figure(point.seconds * 1000)
    text = f"**{text}**" if fastest else text
    shown = point.system in (TONARI, TABLE) or not meets(point)
    return f"{text} ({point.recall:.3f})" if shown else text


def tails(results: Results) -> str:
    systems = list(dict.fromkeys(point.system for point in results.points))
    rows = []
    for workload in _workloads(results):
        cells = {
            system: f"{figure(it.median_seconds * 1000)}, {figure(it.p99_seconds * 1000)} "
            f"({it.p99_seconds / it.median_seconds:.1f}x)"
            for system, it in results.best(workload).items()
        }
        rows.append([workload, *(cells.get(it, "") for it in systems)])
    return table(["Workload", *systems], rows)


def speed_ups(results: Results) -> str:
    ratios = list(results.ratios())
    peers = list(dict.fromkeys(ratio.against for ratio in ratios))
    rows = []
    for workload in _workloads(results):
        own = [ratio for ratio in ratios if ratio.workload == workload]
        against = {ratio.against: times_of(ratio) for ratio in own if ratio.ours == TONARI}
        closest = [
            min((r for r in own if r.ours == ours), key=lambda r: r.times, default=None)
            for ours in (TONARI, TABLE)
        ]
        cells = [f"{times_of(ratio)} ({ratio.against})" if ratio else "" for ratio in closest]
        rows.append([workload, *(against.get(peer, "") for peer in peers), *cells])
    return table(["Workload", *peers, "Fastest peer", "Fastest peer, with table"], rows)


def loads(results: Results) -> str:
    header = [
        "Workload",
        "System",
        "Recall",
        "Queries/s",
        "Generator busy",
        "In batches",
        "Arrivals/s",
    ]
    rows = (
        [
            load.workload,
            load.system,
            f"{load.recall:.3f}",
            figure(load.per_second),
            f"{load.generator_busy:.0%}",
            figure(load.batched_per_second) if load.batched_per_second else "",
            f"{load.arrivals_per_second:,.0f}",
            figure(load.median_seconds * 1000),
            figure(load.p99_seconds * 1000),
        ]
        for load in results.loads
    )
    return table([*header, "Median ms", "p99 ms"], rows)


def load_speed_ups(results: Results) -> str:
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for batched, suffix in ((False, ""), (True, ", in batches")):
        for ratio in results.load_ratios(batched):
            row = cells.setdefault((ratio.workload, ratio.ours), {})
            row[ratio.against + suffix] = times_of(ratio)
    peers = list(dict.fromkeys(peer for row in cells.values() for peer in row))
    rows = ([*names, *(row.get(peer, "") for peer in peers)] for names, row in cells.items())
    return table(["Workload", "System", *peers], rows)


def builds(results: Results) -> str:
    rows = (
        [name, it.recipe, *map(_measured, (it.cpu_seconds, it.own_bytes / 1e6, it.bytes / 1e6))]
        for name, it in results.builds.items()
    )
    return table(["System", "Index", "CPU seconds to build", "Its own MB", "MB on disk"], rows)


def _measured(number: float) -> str:
    return f"{number:,.0f}" if number else ""


def settings(results: Results) -> str:
    best = [point for name in _workloads(results) for point in results.best(name).values()]
    rows = (
        [cell.workload, cell.system, cell.setting, f"{cell.recall:.3f}", str(cell.scored)]
        for cell in [*best, *results.loads]
    )
    return table(["Workload", "System", "Setting", "Recall", "Queries scored"], rows)


def _workloads(results: Results) -> list[str]:
    return list(dict.fromkeys(point.workload for point in results.points))


def times_of(ratio: Ratio) -> str:
    return f"{figure(ratio.times)}x"


def figure(number: float) -> str:
    """Show two or three digits, since more would be noise."""
    decimals = 0 if number >= 20 else 1 if number >= 2 else 2 if number >= 0.2 else 3
    return f"{number:,.{decimals}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
