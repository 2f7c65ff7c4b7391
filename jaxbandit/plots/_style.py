"""The one style of every picture."""

from typing import Any

from matplotlib.axes import Axes

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
"""Okabe and Ito's palette, which stays distinct under colour blindness."""

GUIDE: dict[str, Any] = {"color": "0.3", "linewidth": 0.8}
TRUTH: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "--"}


def axes_or_new(axes: Axes | None) -> Axes:
    """The axes given, or those of a new pyplot figure."""
    return axes or new_panels(1, 1)[0]


def new_panels(count: int, columns: int, sharey: bool = False) -> list[Axes]:
    """The axes of a new pyplot figure, in rows of at most four."""
    from matplotlib import pyplot  # which picks a backend, so only when it is needed

    rows = -(-count // (columns := min(columns, 4)))
    size = (max(6.4, 3 * columns), 2.5 * rows + 0.7) if count > 1 else None
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def literal(text: object) -> str:
    """A user's label, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")
