"""What a half-life costs and buys."""

from matplotlib.figure import Figure

from experiments.article import forgetting
from experiments.article.common import where
from experiments.article.results import Results

from .style import METHOD_COLOURS, THEORY, band, legend_below, log_ticks, panels

LABELS = {
    "regret": "regret",
    "length": "mean interval length",
    "coverage": "coverage of the average",
    "error": "squared error at the end",
}


def draw(results: Results) -> Figure:
    """Each against the half-life, with the one that minimises the last by its gradient."""
    settings, rows = results.settings(forgetting), results.rows(forgetting)
    figure, axes = panels(1, 4, 2.5, sharex=True)
    for ax, (key, label) in zip(axes, LABELS.items(), strict=True):
        for method in forgetting.METHODS:
            line = {"color": METHOD_COLOURS[method], "label": method, "marker": "o"}
            band(ax, settings.half_lives, where(rows, method=method), key, **line)
        found = rows[0]["found"]
        ax.axvline(found, color="grey", linestyle=":", label=f"found by a gradient: {found:.0f}")
        ax.set(xscale="log", xlabel="half-life", ylabel=label)
        log_ticks(ax.xaxis, settings.half_lives[::2])
    axes[2].axhline(0.95, **THEORY)
    axes[3].set_ylim(bottom=0)
    figure.suptitle(f"Arm 1 after {settings.steps:,} rounds, {settings.reps:,} replications")
    legend_below(figure, axes[0], 3)
    return figure
