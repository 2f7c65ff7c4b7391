"""Where each method stops covering, and where `diagnose` says so."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from experiments.article import limits
from experiments.article.common import column, where
from experiments.article.results import Results
from jaxbandit.plots._style import VERMILION

from .style import panels

TARGETS = {"T1": "T1, an entry", "T3": "T3, aligned with M", "value": "the optimal value"}
FLAGGED = {"fill": False, "hatch": "////", "hatchcolor": VERMILION, "linewidth": 0}


def heat_map(ax: Axes, coverage: np.ndarray, flagged: np.ndarray) -> None:
    """Each cell's coverage in per cent, hatched where most replications were flagged."""
    ax.imshow(100 * coverage, cmap="Greys_r", vmin=-60, vmax=95, origin="lower", aspect="auto")
    for (y, x), share in np.ndenumerate(coverage):
        if flagged[y, x] > 0.5:
            ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, **FLAGGED))
        box = {"facecolor": "white", "linewidth": 0, "pad": 0.8}
        ax.text(x, y, f"{100 * share:.0f}", ha="center", va="center", size=6.5, bbox=box)


def draw(results: Results) -> Figure:
    """A row for each method and a column for each target."""
    settings, rows = results.settings(limits), results.rows(limits)
    figure, axes = panels(2, 3, 4.8, sharex=True, sharey=True)
    shape = (len(settings.sigmas), len(settings.steps))
    for line, method in zip(axes, limits.METHODS, strict=True):
        for ax, (target, title) in zip(line, TARGETS.items(), strict=True):
            cells = where(rows, method=method, target=target)
            coverage, flagged = (
                column(cells, key).reshape(shape) for key in ("coverage", "flagged")
            )
            heat_map(ax, coverage, flagged / settings.reps)
            ax.set_title(f"{method}: {title}")
        line[0].set_yticks(range(shape[0]), [f"{sigma:g}" for sigma in settings.sigmas])
        line[0].set_ylabel(r"noise level $\sigma$")
    for ax in axes[-1]:
        ax.set_xticks(range(shape[1]), [str(steps) for steps in settings.steps])
        ax.set_xlabel("rounds n")
    error = 100 * (0.95 * 0.05 / settings.reps) ** 0.5
    label = f"coverage (%); Monte Carlo SE {error:.1f} at 95"
    figure.colorbar(axes[0, 0].images[0], ax=axes, label=label, aspect=40).ax.set_ylim(0, 95)
    key = Patch(label="diagnose warns in more than half of the replications", **FLAGGED)
    figure.legend(handles=[key], loc="outside lower center")
    return figure
