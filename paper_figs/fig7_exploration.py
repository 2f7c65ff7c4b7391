"""What exploration costs, and what it buys."""

from itertools import product

from matplotlib.figure import Figure

from experiments.article import exploration
from experiments.article.common import column, where
from experiments.article.results import Results

from .style import METHOD_COLOURS, THEORY, band, legend_below, log_ticks, panels

LABELS = {"length": "mean interval length", "regret": "regret", "coverage": "coverage"}


def draw(results: Results) -> Figure:
    """Length, regret and coverage against epsilon, or against the floor to which it decays."""
    settings, rows = results.settings(exploration), results.rows(exploration)
    figure, axes = panels(1, 3, 2.7, sharex=True)
    for method, decaying in product(("paper", "streaming"), (False, True)):
        chosen = where(rows, method=method, decaying=decaying)
        epsilons = column(chosen, "epsilon")
        line = {"linestyle": ":", "marker": "s"} if decaying else {"marker": "o"}
        label = f"{method}, {'decaying' if decaying else 'constant'}"
        for ax, key in zip(axes, LABELS, strict=True):
            band(ax, epsilons, chosen, key, color=METHOD_COLOURS[method], label=label, **line)
        if method == "streaming":
            label = r"$V^* \sum_t \epsilon_t$" if decaying else None
            axes[1].plot(epsilons, column(chosen, "regret_of_exploring"), label=label, **THEORY)
    axes[2].axhline(0.95, **THEORY)
    for ax, label in zip(axes, LABELS.values(), strict=True):
        ax.set(xscale="log", xlabel=r"$\epsilon$, or its floor", ylabel=label)
        log_ticks(ax.xaxis, settings.epsilons)
    axes[0].set_yscale("log")
    axes[1].set_yscale("log")
    figure.suptitle(f"T1 of arm 1 after {settings.steps:,} rounds, {settings.reps:,} replications")
    legend_below(figure, axes[1], 5)
    return figure
