"""Standardised estimates against the normal density that they should follow."""

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core.pytree import take
from .._inference.estimate import Estimate
from .._study.results import Study
from ._style import BLUE, axes_or_new, literal

REACH = 4.5
MOST_RUNS = 12


def standardised(estimates: Estimate, truth: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A histogram of (value - truth) / stderr over replications, under the N(0, 1) density.

    Replications that failed or lie off the axis count towards the density, and are noted.
    """
    ax = axes_or_new(ax)
    stderr = np.where(np.isfinite(estimates.stderr), estimates.stderr, np.nan)
    scores = np.ravel((np.asarray(estimates.value) - np.asarray(truth)) / stderr)
    edges = np.linspace(-REACH, REACH, int(np.clip(len(scores) ** 0.5, 12, 45)) + 1)
    counts, _ = np.histogram(scores[np.isfinite(scores)], edges)
    ax.stairs(counts / (len(scores) * np.diff(edges)), edges, fill=True, color=BLUE, alpha=0.6)
    grid = np.linspace(-REACH, REACH, 200)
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
    ax.set(xlabel="(estimate - truth) / standard error", ylabel="density", xlim=(-REACH, REACH))
    return ax


def standardised_figure(study: Study) -> Figure:
    """At the last horizon: a row of panels for each of the first runs, with arm 1 and the value."""
    last = max(cell["steps"] for cell in study.cells)
    shown = [i for i, c in enumerate(study.cells) if c["steps"] == last and c["arm"] in (1, None)]
    columns = len({study.cells[i]["target"] for i in shown})
    shown = shown[: MOST_RUNS * columns]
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
