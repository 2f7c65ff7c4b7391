"""A study's summaries across its grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._core.checks import check_choice
from .._study.labels import cell_text
from .._study.results import SHOWN, Study, chosen_rows
from ._style import COLOURS, TRUTH, axes_or_new, literal

MARKERS = "osD^vP*X"


def across_grid(
    study: Study,
    x: str,
    y: str = "coverage",
    *,
    rows: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A line for each method, in a band of 1.96 Monte Carlo standard errors either side.

    Args:
        study: The results.
        x: A setting of the grid, or `"steps"`.
        y: `"coverage"`, `"length"`, `"regret"`, `"bias"`, `"power"`, `"empirical_se"` or
            `"reported_se"`.
        rows: Which rows to show, as for `Study.to_latex`. The default is the last arm's first
            target. Whatever else still varies gets a line of its own.
        ax: The axes to draw on.

    Examples:
        >>> from jaxbandit import plots
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> result = jb.study(world, "streaming", steps=[1000, 2000], reps=2)
        >>> plots.across_grid(result, "steps", "length").figure.savefig("length.png")
    """
    check_choice("x", x, tuple(key for key in study.cells[0] if key != "truth"))
    check_choice("y", y, SHOWN)
    shown = chosen_rows(study.rows, rows)
    for key, place in (("target", 0), ("arm", -1)):
        if key != x and key not in (rows or {}):
            shown = [row for row in shown if row[key] == shown[place][key]]
    others = [key for key in study._varying(shown, by_method=True) if key != x]
    lines: dict[str, list[dict[str, Any]]] = {}
    for row in shown:
        name = [row["method"], *(f"{key} = {cell_text(key, row[key])}" for key in others)]
        lines.setdefault(", ".join(name[x == "method" :]), []).append(row)

    ax, handles = axes_or_new(ax), []
    numeric = all(isinstance(row[x], int | float) for row in shown)
    for number, line in enumerate(lines.values()):
        line = sorted(line, key=lambda row: row[x]) if numeric else line
        places = [row[x] if numeric else literal(cell_text(x, row[x])) for row in line]
        means, errors = (np.array([row[key] for row in line], float) for key in (y, f"{y}_se"))
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        handles += ax.plot(places, means, marker=marker, markersize=4, color=colour)
        band = means - 1.96 * errors, means + 1.96 * errors
        ax.fill_between(places, *band, color=colour, alpha=0.15, linewidth=0)
    if y == "coverage":
        ax.axhline(study.level, **TRUTH)
    ax.legend(handles, list(map(literal, lines)), fontsize="small")
    ax.set(xlabel=literal(x.replace("_", " ")), ylabel=y.replace("_se", " standard error"))
    return ax
