"""What a Tucker rank gains over an unfolding's rank, and over none."""

from matplotlib.figure import Figure

from experiments.article import tensors
from experiments.article.common import where
from experiments.article.results import Results
from jaxbandit.plots._style import BLUE, GREEN, VERMILION

from .style import THEORY, band, legend_below, log_ticks, panels


def draw(results: Results) -> Figure:
    """The entries' coverage and length, as the second direction rises out of the noise."""
    settings, rows = results.settings(tensors), results.rows(tensors)
    figure, axes = panels(1, 2, 2.8, sharex=True)
    for ax, key in zip(axes, ("coverage", "length"), strict=True):
        for name, colour, marker in zip(
            tensors.ASSUMPTIONS, (VERMILION, BLUE, GREEN), "os^", strict=True
        ):
            line = {"color": colour, "marker": marker, "label": name}
            band(ax, settings.seconds, where(rows, assumed=name), key, **line)
        ax.set(
            xscale="log", xlabel="second singular value", ylabel=f"{key} of the entries' intervals"
        )
        log_ticks(ax.xaxis, settings.seconds)
    axes[0].axhline(0.95, **THEORY)
    axes[0].set_ylim(0.9, 1)
    axes[1].set_ylim(bottom=0)
    shape = " x ".join(map(str, settings.shape))
    figure.suptitle(
        f"{shape} at rank 2 on every side: {settings.reps} logs of {settings.rounds:,} rounds"
    )
    legend_below(figure, axes[0], 3)
    return figure
