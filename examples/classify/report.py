"""The results as a table, a bar chart and a confusion matrix."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import ConfusionMatrixDisplay

from examples.classify.svm import Outcome

DOTS_PER_INCH = 90


def table(outcomes: dict[str, Outcome], empty: np.ndarray, sought: str) -> str:
    """Writes Markdown. `empty` marks the documents in which nothing `sought` was found."""
    lines = ["| Features | Accuracy | Kernel | C | gamma |", "|---|---|---|---|---|"]
    for name, outcome in outcomes.items():
        kernel, c, gamma = outcome.setting
        lines.append(f"| {name} | {outcome.accuracy:.3f} | {kernel} | {c} | {gamma or '-'} |")
    share = f"{empty.sum():,} of {len(empty):,} documents ({empty.mean():.2%})"
    return "\n".join([*lines, "", f"No {sought} was found in {share}.", ""])


def draw_accuracy(outcomes: dict[str, Outcome], source: str, path: Path) -> None:
    figure = Figure((6, 2.4), DOTS_PER_INCH, layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(outcomes), [outcome.accuracy for outcome in outcomes.values()], 0.6)
    axes.bar_label(bars, fmt="%.3f", padding=3)
    axes.set(xlim=(0, 1), xlabel="Accuracy, by cross-validation")
    axes.set_title(f"Vectors from {source}", parse_math=False)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def draw_confusion(
    outcomes: dict[str, Outcome], categories: list[str], source: str, path: Path
) -> None:
    """Draws the confusion matrix of the most accurate features."""
    name = max(outcomes, key=lambda name: outcomes[name].accuracy)
    figure = Figure((6.4, 6), DOTS_PER_INCH, layout="constrained")
    axes = figure.subplots()
    ConfusionMatrixDisplay.from_predictions(
        categories,
        outcomes[name].predicted,
        ax=axes,
        cmap="Blues",
        colorbar=False,
        values_format="d",
    )
    axes.set(xlabel="Predicted category", ylabel="True category")
    axes.set_title(f"{name}, with vectors from {source}", parse_math=False)
    for label in axes.get_xticklabels():
        label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    figure.savefig(path)
