"""A matrix of estimates in colour, with its discoveries marked."""

from collections.abc import Sequence

import numpy as np
from jax.typing import ArrayLike
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._core.checks import check_positive, check_shape
from .._inference.discoveries import discoveries
from .._inference.estimate import Estimate
from ._style import axes_or_new, literal

MAX_TICKS = 30


def heat_map(
    estimate: Estimate,
    *,
    rate: float | None = 0.05,
    marked: ArrayLike | None = None,
    row_labels: Sequence[object] | None = None,
    column_labels: Sequence[object] | None = None,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A matrix from `entries` in colour: red above zero, blue below, grey without an interval.

    Args:
        estimate: One matrix of estimates.
        rate: The false-discovery rate at which entries get a dot, or None for no dots.
        marked: The entries that get a dot, in place of the discoveries at `rate`.
        row_labels: A name for each row. At most 30 are shown, evenly spaced.
        column_labels: The same for the columns.
        limit: The size at which the colours end. Give several maps one limit to compare them.
        ax: The axes to draw on.

    Examples:
        >>> from jaxbandit import plots
        >>> estimate = jb.Estimate(np.eye(2), np.full((2, 2), 0.1), np.zeros((2, 2), int))
        >>> ax = plots.heat_map(estimate, row_labels=["news", "sport"], column_labels=["am", "pm"])
        >>> ax.figure.savefig("entries.png")
    """
    check_shape("estimate", estimate.value, (None, None))
    values = np.ma.masked_where(~np.isfinite(estimate.value + estimate.stderr), estimate.value)
    rows = _ticks("row_labels", row_labels, values.shape[0])
    columns = _ticks("column_labels", column_labels, values.shape[1])
    if limit is None:
        limit = float(np.abs(values.filled(0)).max()) or 1.0
    check_positive("limit", limit)
    note = ""
    if marked is None and rate is not None:
        marked = discoveries(estimate, rate)
        note = f"\n(dots: discoveries at a false-discovery rate of {100 * rate:g}%)"
    dots = np.zeros(values.shape, bool) if marked is None else np.asarray(marked, bool)
    check_shape("marked", dots, values.shape)

    ax = axes_or_new(ax)
    colours = colormaps["RdBu_r"].with_extremes(bad="0.7")
    image = ax.imshow(values, colours, vmin=-limit, vmax=limit, aspect="auto")
    ax.figure.colorbar(image, ax=ax).set_label(f"estimate{note}", fontsize="small")
    dark = np.abs(values.filled(0))[dots] > 0.6 * limit
    size = min(20, (80 / max(values.shape)) ** 2)
    ax.scatter(*np.nonzero(dots)[::-1], s=size, c=np.where(dark, "white", "black"), linewidths=0)
    ax.set_yticks(*rows, fontsize="small")
    ax.set_xticks(*columns, fontsize="small", rotation=90 * (max(map(len, columns[1])) > 2))
    ax.grid(False)
    return ax


def _ticks(name: str, labels: Sequence[object] | None, size: int) -> tuple[range, list[str]]:
    texts = [literal(label) for label in (range(size) if labels is None else labels)]
    if len(texts) != size:
        raise ValueError(f"{name} must hold {size} labels, but holds {len(texts)}.")
    stride = -(-size // (MAX_TICKS if labels is not None else 10))
    return range(0, size, stride), texts[::stride]
