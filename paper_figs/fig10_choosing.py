"""Coverage, length, regret, memory and time of all four methods."""

import json
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from experiments.article import choosing
from experiments.article.common import Row, column, where
from experiments.article.results import Results
from experiments.tables import RESULTS

from .style import METHOD_COLOURS, THEORY, WIDTH, log_ticks

MARKERS = dict(zip(choosing.METHODS, "s^Do", strict=True))


def dots(ax: Axes, rows: list[Row], worlds: list[str], value: Callable[[Row], float]) -> None:
    """A line for each world, with a mark for each method. It is hollow if most runs were warned."""
    for row in rows:
        colour = METHOD_COLOURS[row["method"]]
        height = worlds.index(row["world"]) + (choosing.METHODS.index(row["method"]) - 1.5) / 5.5
        face = "white" if row["flagged"] > 0.5 else colour
        ax.plot(value(row), height, MARKERS[row["method"]], color=colour, mfc=face, ms=3.5, mew=0.8)
    ax.set_yticks(np.arange(len(worlds) - 1) + 0.5, minor=True)
    ax.grid(axis="y", which="minor", color="0.9")
    ax.tick_params(axis="y", which="both", length=0)


def costs(ax: Axes, key: str, unit: float, label: str) -> None:
    """One measurement of the benchmark, against the contexts' size."""
    measured = json.loads((RESULTS / "benchmarks" / "methods.json").read_text())
    for method, marker in MARKERS.items():
        own = where(measured, method=method)
        line = {"color": METHOD_COLOURS[method], "marker": marker, "label": method}
        ax.loglog(column(own, "side"), column(own, key) / unit, **line)
    log_ticks(ax.xaxis, sorted({row["side"] for row in measured}))
    ax.set(xlabel="side of a square context", ylabel=label)


def draw(results: Results) -> Figure:
    """The statistics above, by world, and the costs below, by size."""
    rows, worlds = results.rows(choosing), list(results.settings(choosing).worlds)
    figure = Figure(figsize=(WIDTH, 6), layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=(3, 2.2))
    coverage, length, regret = above.subplots(1, 3, sharey=True)
    # Under a link the linear methods estimate other matrices, so only their regret compares.
    fitted = [row for row in rows if row["link"] == "identity" or row["method"] == "newton"]
    newton = {row["world"]: row for row in where(rows, method="newton")}

    def relative(key: str) -> Callable[[Row], float]:
        return lambda row: (row[key] or np.nan) / newton[row["world"]][key]

    dots(coverage, fitted, worlds, lambda row: 100 * row["coverage"])
    dots(length, fitted, worlds, relative("stderr"))
    dots(regret, rows, worlds, relative("regret"))
    coverage.set(xlabel="entries covered (%)", ylim=(len(worlds) - 0.5, -0.5))
    coverage.set_yticks(range(len(worlds)), worlds)
    coverage.axvline(95, **THEORY, zorder=0)
    for ax, label in ((length, "interval length"), (regret, "regret")):
        ax.set(xscale="log", xlabel=f"{label}, over newton's")
        low, high = ax.get_xlim()
        log_ticks(ax.xaxis, [x for x in (0.25, 0.5, 1, 2, 4, 8, 16, 64) if low <= x <= high])
        ax.axvline(1, **THEORY, zorder=0)

    memory, time = below.subplots(1, 2)
    costs(memory, "bytes", 1e6, "state (MB)")
    costs(time, "round", 1e-6, "a round (microseconds)")
    hollow = Line2D([], [], color="0.3", marker="o", mfc="white", ls="", label="most runs warned")
    handles = [*memory.get_legend_handles_labels()[0], hollow]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    return figure
