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
    if axes is None:
        from matplotlib import pyplot  # which picks a backend, so only when it is needed

        axes = pyplot.figure(layout="constrained").add_subplot()
    return axes


def literal(text: object) -> str:
    """A user's label, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")
