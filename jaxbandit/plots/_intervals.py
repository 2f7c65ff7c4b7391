"""Intervals side by side: over targets, over time and over replications."""

from collections.abc import Sequence

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes

from .._core.checks import check_count, check_shape, check_value
from .._core.pytree import take
from .._inference.estimate import Estimate
from .._study.results import Study
from ._style import BLUE, COLOURS, GUIDE, TRUTH, VERMILION, axes_or_new, literal

MAX_TARGETS = 100


def forest(
    estimate: Estimate,
    labels: Sequence[object] | None = None,
    *,
    level: float = 0.95,
    joint: bool = False,
    null: float | None = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot: one interval to a line, with a dot that is filled if it excludes `null`.

    Args:
        estimate: Up to 100 estimates, of any shape.
        labels: A name for each. The default is its index.
        level: As in `Estimate.conf_int`.
        joint: As in `Estimate.conf_int`.
        null: Where to draw a vertical line, or None for nowhere.
        ax: The axes to draw on.

    Examples:
        >>> from jaxbandit import plots
        >>> estimate = jb.Estimate(np.array([0.5, 0.1]), np.array([0.1, 0.1]), np.zeros(2, int))
        >>> plots.forest(estimate, ["news", "sport"]).get_xlabel()
        'estimate and 95% interval'
    """
    values = np.ravel(estimate.value)
    if len(values) > MAX_TARGETS:
        raise ValueError(
            f"A forest plot holds {MAX_TARGETS} estimates, but there are {len(values)}. "
            "Ask for fewer targets, or use heat_map."
        )
    indices = [", ".join(map(str, index)) for index in np.ndindex(np.shape(estimate.value))]
    names = [literal(label) for label in (indices if labels is None else labels)]
    if len(names) != len(values):
        raise ValueError(f"labels must hold {len(values)} labels, but holds {len(names)}.")
    low, high = map(np.ravel, estimate.conf_int(level, joint=joint))
    known, places = np.isfinite(low), np.arange(len(values))
    filled = np.full(len(values), True) if null is None else (low > null) | (high < null)

    ax = axes_or_new(ax)
    ax.hlines(places[known], low[known], high[known], color=BLUE)
    faces = np.where(filled, BLUE, "white")[known]
    ax.scatter(values[known], places[known], 20, faces, edgecolors=BLUE, zorder=3)
    for place in places[~known]:
        ax.text(0.02, place, "no interval", transform=ax.get_yaxis_transform(), va="center")
    if null is not None:
        ax.axvline(null, **GUIDE)
    ax.set_yticks(places, names, fontsize="small")
    kind = "simultaneous " if joint else ""
    ax.set(xlabel=f"estimate and {kind}{100 * level:g}% interval", ylim=(len(values) - 0.5, -0.5))
    return ax


def over_time(
    rounds: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    *,
    label: object | None = None,
    null: float | None = 0.0,
    truth: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A band through one interval's bounds at each look, with a gap where they are infinite.

    Call it again on the same axes to add another band, in the next colour.

    Args:
        rounds: The round of each look, in order.
        low: The lower bound at each look, from `confidence_sequence` or `Estimate.conf_int`.
        high: The upper bound.
        label: The band's name in the legend.
        null: Where to draw a solid line, or None for nowhere.
        truth: Where to draw a dashed one.
        ax: The axes to draw on.

    Examples:
        >>> from jaxbandit import plots
        >>> ax = plots.over_time([100, 200, 400], [-0.4, 0.1, 0.3], [1.2, 0.9, 0.7], truth=0.5)
        >>> ax.figure.savefig("looks.png")
    """
    rounds, low, high = (np.asarray(part, float) for part in (rounds, low, high))
    check_shape("rounds", rounds, (None,))
    check_shape("low", low, rounds.shape)
    check_shape("high", high, rounds.shape)
    check_value("rounds", rounds, lambda x: np.diff(x) > 0, "increasing")
    ends = np.stack([low, high], axis=1)
    ends[~np.isfinite(ends).all(axis=1)] = np.nan

    ax = axes_or_new(ax)
    colour = COLOURS[len(ax.collections) % len(COLOURS)]
    name = None if label is None else literal(label)
    ax.fill_between(rounds, ends[:, 0], ends[:, 1], color=colour, alpha=0.3, label=name)
    # A finite look between two infinite ones has no band, so only its dots show it.
    ax.plot(rounds, ends, ".-", color=colour, linewidth=0.8, markersize=2)
    if null is not None:
        ax.axhline(null, **GUIDE)
    if truth is not None:
        ax.axhline(truth, label="truth", **TRUTH)
    # Matplotlib's own choice would leave out a label that begins with an underscore.
    names = {artist: str(artist.get_label()) for artist in (*ax.collections, *ax.lines)}
    if named := {artist: name for artist, name in names.items() if not name.startswith("_child")}:
        ax.legend(list(named), list(named.values()), fontsize="small")
    ax.set(xlabel="round", ylabel="interval")
    # The axis covers the infinite looks too, which show how long the wait was.
    ax.update_datalim([(0, 0), (rounds.max(initial=0), 0)], updatey=False)
    ax.autoscale_view()
    if np.isnan(ends).all():
        ax.text(0.5, 0.75, "no finite interval", transform=ax.transAxes, ha="center", color=colour)
    return ax


def zip_plot(study: Study, row: int = 0, *, ax: Axes | None = None) -> Axes:
    """Every replication's interval for `study.rows[row]`, the furthest from the truth on top.

    Intervals that cover as they should change colour at the horizontal line. A bias bends the top
    to one side. Replications with no interval count as misses, and are the grey band on top.
    The plot is that of Morris, White and Crowther, Statistics in Medicine 38(11), 2019.

    Examples:
        >>> from jaxbandit import plots
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> study = jb.study(world, "streaming", steps=2000, reps=20, progress=False)
        >>> plots.zip_plot(study, row=0).figure.savefig("coverage.png")
    """
    row, count = check_count("row", row, least=0), len(study.cells)
    check_value("row", row, lambda x: x < count, f"from 0 to {count - 1}")
    summary, estimates = study.rows[row], take(study.estimates, row)
    truth, reps = summary["truth"], summary["reps"]
    low, high = map(np.asarray, estimates.conf_int(study.level))
    known = np.flatnonzero(np.isfinite(low))
    order = known[np.argsort(np.abs(estimates.value[known] - truth) / estimates.stderr[known])]
    low, high, edges = low[order], high[order], 100 * np.arange(len(order) + 1) / reps
    covering = np.count_nonzero((low <= truth) & (truth <= high))

    ax = axes_or_new(ax)
    ax.use_sticky_edges = False
    # Each colour is drawn as one shape, because separate bars thinner than a pixel would vanish.
    bars = {"orientation": "horizontal", "fill": True, "linewidth": 0, "snap": False}
    for start, stop, colour in ((0, covering, BLUE), (covering, len(order), VERMILION)):
        if start < stop:
            run = slice(start, stop)
            ax.stairs(high[run], edges[start : stop + 1], baseline=low[run], color=colour, **bars)
    if len(order) < reps:
        ax.axhspan(100 * len(order) / reps, 100, color="0.7", linewidth=0)
    ax.axvline(truth, **TRUTH)
    ax.axhline(100 * study.level, **GUIDE)
    arm = "" if summary["arm"] is None else f", arm {summary['arm']}"
    ax.set_title(
        literal(f"{summary['method']}: {summary['target']}{arm}, {summary['steps']} rounds\n")
        + f"coverage {summary['coverage']:.3f} ({summary['coverage_se']:.3f})",
        fontsize="small",
    )
    ax.set(xlabel="interval", ylabel="centile of |estimate - truth| / stderr", ylim=(0, 100))
    return ax
