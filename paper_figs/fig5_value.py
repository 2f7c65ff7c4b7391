"""The optimal value's distribution against its closed form."""

import numpy as np
from matplotlib.figure import Figure

from experiments.article.common import EPSILON, replications, world
from experiments.article.results import Results

from .style import METHOD_COLOURS, THEORY, Z, histogram, normal_band, note, panels

RANK, STEPS = 3, 3000


def draw(results: Results) -> Figure:
    """Both methods, under the normal law with the closed-form mean and variance."""
    study = results.article(RANK)
    environment = world(study.settings["environment"]["matrices"]["shape"][-1], RANK)
    value = float(environment.optimal_value())
    variance = np.sum(np.asarray(environment.matrices) ** 2) / 2 - value**2
    deviation = np.sqrt((variance + environment.sigma**2 / (1 - EPSILON / 2)) / STEPS)
    edges = value + deviation * np.linspace(-4.5, 4.5, 37)

    figure, axes = panels(1, 2, 2.6, sharey=True)
    for ax, method in zip(axes, ("paper", "streaming"), strict=True):
        row, values, _ = replications(study, method=method, steps=STEPS, target="value")
        histogram(ax, values, edges, METHOD_COLOURS[method])
        normal_band(ax, edges, value, deviation, len(values))
        ax.axvline(value, **THEORY)
        note(
            ax,
            f"bias {row['bias']:+.4f} ± {Z * row['bias_se']:.4f}\n"
            f"SD {row['empirical_se']:.4f} ± {Z * row['empirical_se_se']:.4f}\n"
            f"covers {row['coverage']:.3f}",
        )
        closed_form = f"closed form:\nV* = {value:.4f}\nSD {deviation:.4f}"
        ax.text(0.98, 0.98, closed_form, transform=ax.transAxes, ha="right", va="top", size=6.5)
        ax.set(
            title=f"{method}, {len(values):,} replications",
            xlabel=f"estimate of V* after {STEPS:,} rounds",
        )
    axes[0].set_ylabel("density")
    return figure
