"""The look of every figure, and the marks that several of them use."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from scipy import stats

from experiments.article.common import Row, column
from jaxbandit.plots._style import BLUE, GREEN, VERMILION

WIDTH = 7.0
"""Inches: the text width of a journal's page."""

PRINT: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
}

METHOD_COLOURS = {"paper": BLUE, "streaming": VERMILION, "least squares": GREEN}
METHOD_COLOURS |= {"gram": GREEN, "newton": "black"}
THEORY: Any = {"color": "black", "linewidth": 0.8, "linestyle": "--"}
Z = 1.96
"""Every band is a pointwise 95% Monte Carlo band."""


def panels(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, Any]:
    """A figure of the page's width, and its axes."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **sharing)


def band(ax: Axes, x: Any, source: Row | list[Row], key: str, **line: Any) -> None:
    """A line through the means under `key`, in one row or across several, with its band."""
    rows = source if isinstance(source, list) else [source]
    mean, error = column(rows, key).ravel(), column(rows, f"{key}_se").ravel()
    (drawn,) = ax.plot(x, mean, **line)
    ax.fill_between(x, mean - Z * error, mean + Z * error, color=drawn.get_color(), alpha=0.2, lw=0)


def histogram(ax: Axes, sample: Any, edges: np.ndarray, colour: str) -> None:
    """A density. Replications that failed or lie off the axis count towards it, and are noted."""
    counts, _ = np.histogram(sample[np.isfinite(sample)], edges)
    ax.stairs(counts / (len(sample) * np.diff(edges)), edges, fill=True, color=colour, alpha=0.6)
    if unseen := len(sample) - counts.sum():
        ax.text(1, 0.3, f"{unseen} off\nthe axis", transform=ax.transAxes, ha="right", size=6)


def normal_band(ax: Axes, edges: np.ndarray, mean: float, deviation: float, reps: int) -> None:
    """A normal density, and where a histogram of so many draws from it should lie."""
    law, grid = stats.norm(mean, deviation), np.linspace(edges[0], edges[-1], 200)
    ax.plot(grid, law.pdf(grid), color="black", linewidth=0.8)
    low, high = np.array(stats.binom.interval(0.95, reps, np.diff(law.cdf(edges))))
    scale = reps * np.diff(edges)
    ax.stairs(high / scale, edges, baseline=low / scale, fill=True, color="black", alpha=0.2, lw=0)


def note(ax: Axes, text: str) -> None:
    """A panel's numbers, in its top left corner."""
    ax.text(0.02, 0.98, text, transform=ax.transAxes, va="top", size=6.5)


def log_ticks(axis: Any, values: Any) -> None:
    """Label a log axis at these values and no others."""
    axis.set_ticks(values, [f"{value:,g}" for value in values])
    axis.set_minor_formatter(NullFormatter())


def legend_below(figure: Figure, ax: Axes, columns: int) -> None:
    """One panel's legend, for the whole figure."""
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=columns)
