"""Draw recall against time, for the systems in process."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.peers.results import TABLE, TONARI, Results
from benchmarks.peers.sweep import CHARTED, TARGET

# Okabe and Ito's colours, and a marker each, so that no reader depends on hue.
STYLES = {
    TONARI: ("#d55e00", "*"),
    TABLE: ("#d55e00", "P"),
    "gensim": ("#000000", "X"),
    "FAISS IVF": ("#0072b2", "o"),
    "FAISS HNSW": ("#56b4e9", "s"),
    "hnswlib": ("#cc79a7", "D"),
    "ScaNN": ("#009e73", "^"),
    "LoRANN": ("#882255", ">"),
    "Qdrant": ("#777777", "<"),
    "SymphonyQG": ("#e69f00", "v"),
}
LOWEST_RECALL = 0.8


def draw(results: Results, path: Path) -> None:
    workloads = [name for name in CHARTED if results.best(name)]
    if not workloads:
        return
    columns = min(len(workloads), 2)
    rows = -(-len(workloads) // columns)
    figure = Figure(figsize=(10, 3.2 * rows + 1), layout="constrained")
    for number, workload in enumerate(workloads, 1):
        _panel(figure.add_subplot(rows, columns, number), results, workload)
    figure.suptitle(
        f"{results.data}, {results.count:,} x {results.dimensions}, one core: "
        "up and to the left is better"
    )
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def _panel(axes: Axes, results: Results, workload: str) -> None:
    for system, best in results.best(workload).items():
        own = [p for p in results.points if (p.system, p.workload) == (system, workload)]
        line = sorted((p for p in own if p is best or not p.finalist), key=lambda p: p.recall)
        colour, marker = STYLES[system]
        axes.plot(
            [point.seconds * 1000 for point in line],
            [point.recall for point in line],
            color=colour,
            marker=marker,
            markersize={TONARI: 14, TABLE: 9}.get(system, 5),
            markerfacecolor="white" if system == TABLE else colour,
            linewidth=1.3 if len(line) > 1 else 0,
            zorder=3 if system in (TONARI, TABLE) else 2,
            label=system,
        )
    axes.axhline(TARGET, color="grey", linestyle=":", linewidth=1)
    axes.set(title=workload, xscale="log", xlabel="ms a query", ylabel="recall")
    axes.set_ylim(LOWEST_RECALL, 1.008)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
