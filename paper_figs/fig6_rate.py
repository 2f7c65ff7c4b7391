"""The errors of the learner and of the projected estimate, against t and against d r."""

import numpy as np
from matplotlib.figure import Figure

from experiments.article import rate
from experiments.article.common import column, where
from experiments.article.results import Results
from jaxbandit.plots._style import BLUE, COLOURS

from .style import THEORY, Z, band, log_ticks, panels

TITLES = {"learner": "The learner", "projected": "The projected estimate"}
LIMIT = r"$\sigma \sqrt{2 r (2d - r) / (\epsilon (2 - \epsilon) t)}$"


def draw(results: Results) -> Figure:
    """A column for each estimate: against t above, against d r below."""
    settings, rows = results.settings(rate), results.rows(rate)
    by_time, by_size = where(rows, against="t"), where(rows, against="d r")
    sizes = column(by_size, "side") * column(by_size, "rank")
    figure, axes = panels(2, 2, 5.4, height_ratios=(4, 3))
    for (top, bottom), name in zip(axes.T, TITLES, strict=True):
        for row, colour in zip(by_time, COLOURS, strict=False):
            alpha = row["alpha"]
            label = "reference step" if alpha is None else rf"$\alpha$ = {alpha:g}"
            label += f": {row[f'{name}_slope']:.2f} ± {Z * row[f'{name}_slope_se']:.2f}"
            if name == "learner":
                label += f" (theorem {-rate.schedule(settings, alpha).exponent / 2:g})"
            band(top, row["steps"], row, name, color=colour, label=label)
        top.axvspan(settings.fit_from, settings.steps, color="black", alpha=0.05, lw=0)
        top.set(
            title=f"{TITLES[name]}: d = {settings.side}, r = {settings.rank}", xlabel="rounds t"
        )

        errors, margins = column(by_size, name)[:, -1], Z * column(by_size, f"{name}_se")[:, -1]
        bottom.errorbar(sizes, errors, margins, fmt="o", color=BLUE, label="measured, with (d, r)")
        for row, point in zip(by_size, zip(sizes, errors, strict=True), strict=True):
            size = f"({row['side']}, {row['rank']})"
            bottom.annotate(size, point, (-4, 4), textcoords="offset points", ha="right", size=6)
        slope, offset = np.polyfit(np.log(sizes), np.log(errors), 1)
        fitted = np.exp(offset) * sizes**slope
        bottom.plot(sizes, fitted, color=BLUE, lw=0.6, label=f"slope {slope:.2f} (claim 0.5)")
        about = rf"$\alpha$ = {settings.size_alpha:g}, t = {settings.size_steps:,}"
        bottom.set(title=f"{TITLES[name]}: {about}", xlabel="d r")

    axes[0, 1].plot(by_time[0]["steps"], by_time[0]["limit"], label=LIMIT, **THEORY)
    axes[1, 1].plot(sizes, column(by_size, "limit")[:, -1], label=LIMIT, **THEORY)
    for ax in axes.flat:
        ax.set(xscale="log", yscale="log", ylabel="Frobenius error")
    for top, bottom in axes.T:
        top.legend(title="slope where shaded", loc="lower left", alignment="left")
        bottom.legend(loc="lower right")
        bottom.set_xlim(left=0.6 * sizes.min())
        log_ticks(bottom.xaxis, sizes)
    return figure
