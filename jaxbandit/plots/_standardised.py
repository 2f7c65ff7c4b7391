"""Standardised estimates against the normal density that they should follow."""

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core.pytree import take
from .._inference.estimate import Estimate
from .._study.results import Study
from ._style import BLUE, axes_or_new, literal

AXIS_LIMIT = 4.5
MAX_RUNS = 12


def standardised(estimates: Estimate, truth: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A histogram of (value - truth) / stderr over replications, under the N(0, 1) density.

    The two agree if the estimates are unbiased and their standard errors are right. Replications
    that failed or lie off the axis count towards the density's total, and a note counts them.

    Examples:
        >>> from jaxbandit import plots
        >>> values = np.random.default_rng(0).normal(1.0, 0.1, size=500)
        >>> estimates = jb.Estimate(values, np.full(500, 0.1), np.zeros(500, int))
        >>> plots.standardised(estimates, truth=1.0).figure.savefig("errors.png")
    """
    ax = axes_or_new(ax)
    stderr = np.where(np.isfinite(estimates.stderr), estimates.stderr, np.nan)
    scores = np.ravel((np.asarray(estimates.value) - np.asarray(truth)) / stderr)
    edges = np.linspace(-AXIS_LIMIT, AXIS_LIMIT, int(np.clip(len(scores) ** 0.5, 12, 45)) + 1)
    counts, _ = np.histogram(scores[np.isfinite(scores)], edges)
    ax.stairs(counts / (len(scores) * np.diff(edges)), edges, fill=True, color=BLUE, alpha=0.6)
    grid = np.linspace(-AXIS_LIMIT, AXIS_LIMIT, 200)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="black", linewidth=1)
    if unseen := len(scores) - counts.sum():
        ax.text(
            0.02,
            0.97,
            f"{unseen} failed or\noff the axis",
            transform=ax.transAxes,
            va="top",
            fontsize="x-small",
        )
    ax.set(
        xlabel="(estimate - truth) / standard error",
        ylabel="density",
        xlim=(-AXIS_LIMIT, AXIS_LIMIT),
    )
    return ax


def standardised_figure(study: Study) -> Figure:
    """A study's histograms at its last horizon, for arm 1's targets and the optimal value.

    Each method and point of the grid gets a row of panels, up to `MAX_RUNS` rows.
    """
    last = max(cell["steps"] for cell in study.cells)
    shown = [i for i, c in enumerate(study.cells) if c["steps"] == last and c["arm"] in (1, None)]
    columns = len({study.cells[i]["target"] for i in shown})
    shown = shown[: MAX_RUNS * columns]
    rows = len(shown) // columns
    figure = Figure(figsize=(3.3 * columns, 2.5 * rows + 0.3), layout="constrained")
    figure.suptitle(
        f"{study.regret.shape[1]} replications of {last} rounds, arm 1, against N(0, 1)"
    )
    for ax, i in zip(figure.subplots(rows, columns, squeeze=False).flat, shown, strict=True):
        cell = study.cells[i]
        standardised(take(study.estimates, i), cell["truth"], ax=ax)
        settings = [k for k in cell if k not in ("method", "steps", "arm", "target", "truth")]
        about = ", ".join(f"{key} {cell[key]}" for key in settings)
        ax.set_title(literal(f"{cell['method']}: {cell['target']}\n{about}"), fontsize="small")
    return figure
