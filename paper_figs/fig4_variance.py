"""The online variance estimate against its limit."""

import numpy as np
from matplotlib.figure import Figure

from experiments.article import variance
from experiments.article.results import Results
from jaxbandit.plots._style import BLUE, GREEN

from .style import THEORY, band, legend_below, panels


def draw(results: Results) -> Figure:
    """For each arm: the estimate with its two limits, and its distance from each."""
    figure, axes = panels(2, 2, 4.2, sharex=True)
    for (top, bottom), row in zip(axes.T, results.rows(variance), strict=True):
        steps = np.array(row["steps"])
        band(top, steps, row, "estimate", color=BLUE, label="mean estimate")
        top.plot(steps, row["limit"], label=r"the article's limit, $\sigma^2 S^2$", **THEORY)
        label = r"with the learner's error, $(\sigma^2 + |\hat M - M|_F^2)\, S^2$"
        top.plot(steps, row["limit_with_learner"], color=GREEN, linestyle="-.", label=label)
        top.set(title=f"Arm {row['arm']}", ylabel=r"$\hat\sigma^2 \hat S^2$ for T1", ylim=(0, None))
        band(bottom, steps, row, "error", **THEORY)
        band(bottom, steps, row, "error_with_learner", color=GREEN, linestyle="-.")
        bottom.set(xlabel="rounds n", ylabel="mean |estimate / limit - 1|", ylim=(0, None))
    legend_below(figure, axes[0, 0], 3)
    return figure
