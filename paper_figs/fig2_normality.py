"""The standardised estimate against N(0, 1)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from experiments.article.common import replications
from experiments.article.results import Results

from .style import METHOD_COLOURS, histogram, normal_band, note, panels

RANKS, STEPS = (3, 5, 7), (1000, 3000)
EDGES = np.linspace(-4.5, 4.5, 31)
MOST_QUANTILES = 150


def quantile_plot(ax: Axes, scores: np.ndarray) -> None:
    """Order statistics against the normal's, inside the band that their beta laws give."""
    reps = len(scores)
    reach = stats.norm.isf(1 / reps)
    levels = stats.norm.cdf(np.linspace(-reach, reach, MOST_QUANTILES))
    order = np.unique(np.round(levels * reps).astype(int))
    expected = stats.norm.ppf((order - 0.5) / reps)
    limits = stats.norm.ppf(stats.beta.interval(0.95, order, reps + 1 - order))
    ax.fill_between(expected, *limits, color="black", alpha=0.2, lw=0)
    ax.plot(expected, np.sort(scores)[order - 1], ".", color=METHOD_COLOURS["paper"], markersize=2)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.5)
    ax.set(xlim=(-4.5, 4.5), ylim=(-5.5, 5.5), ylabel="sample quantile")


def draw(results: Results) -> Figure:
    """T1 of arm 1: a row for each rank, with a histogram and a QQ plot for each horizon."""
    figure, axes = panels(len(RANKS), 2 * len(STEPS), 5.0, sharex=True)
    for line, rank in zip(axes, RANKS, strict=True):
        study = results.article(rank)
        for (left, right), steps in zip(line.reshape(-1, 2), STEPS, strict=True):
            row, value, stderr = replications(
                study, method="paper", steps=steps, arm=1, target="T1"
            )
            scores = np.where(np.isfinite(stderr), (value - row["truth"]) / stderr, np.nan)
            histogram(left, scores, EDGES, METHOD_COLOURS["paper"])
            normal_band(left, EDGES, 0, 1, len(scores))
            left.set(title=f"r = {rank}, n = {steps:,}", ylabel="density", ylim=(0, 0.5))
            quantile_plot(right, scores)
            spread = f"mean {np.nanmean(scores):+.2f}\nSD {np.nanstd(scores, ddof=1):.2f}"
            note(right, f"{len(scores):,} replications\n{spread}\ncovers {row['coverage']:.3f}")
    for ax, label in zip(
        axes[-1], len(STEPS) * ["standardised estimate", "normal quantile"], strict=True
    ):
        ax.set_xlabel(label)
    return figure
