"""A study's summaries across its grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._core.checks import check_choice
from .._study.labels import (
    SHARES,
    SHOWN,
    Row,
    cell_text,
    grouped,
    heading,
    settings_text,
    target_text,
)
from .._study.results import Study, chosen_rows
from ._style import COLOURS, TRUTH, literal, new_panels

MARKERS = "os^Dvx+*"
DASHES = ("-", (0, (4, 3)), (0, (1, 2)), (0, (5, 3, 1, 3)), (2, (2, 5)))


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
            target. Whatever else still varies gets panels, of which the first is returned.
        ax: Axes to draw on, with more lines in place of the panels.

    Examples:
        >>> from jaxbandit import plots
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> result = jb.study(world, "streaming", steps=[1000, 2000], reps=2)
        >>> plots.across_grid(result, "steps", "length").figure.savefig("length.png")
    """
    check_choice("x", x, tuple(key for key in study.cells[0] if key != "truth"))
    check_choice("y", y, SHOWN)
    free = {"target", "arm"} - {x, *(rows or {})}
    shown = _of_one_target(chosen_rows(study.rows, rows), free)
    others = [key for key in study._varying(shown, True) if key not in (x, *free)]
    methods = [method for (method,) in grouped(shown, "method")]
    if ax:
        if lines := _draw_panel(ax, shown, x, y, others, methods, study.level):
            ax.legend(lines.values(), lines, fontsize="small", handlelength=3)
        return ax

    tiers = [grouped(tier, *others[-1:]) for tier in grouped(shown, *others[:-1]).values()]
    panels, lines = [panel for tier in tiers for panel in tier.values()], {}
    axes = new_panels(len(panels), max(map(len, tiers)), sharey=y in SHARES)
    for ax, panel in zip(axes, panels, strict=True):
        lines |= _draw_panel(ax, panel, x, y, [], methods, study.level)
        ax.set_title(literal(", ".join(settings_text(panel[0], others))), size="medium")
    if lines:
        place = {"loc": "outside upper center", "ncols": 3, "frameon": False}
        axes[0].figure.legend(lines.values(), lines, handlelength=3, **place)
    return axes[0]


def _of_one_target(rows: list[Row], free: set[str]) -> list[Row]:
    """Those of the first target and of the last arm, as far as the user has left them free."""
    first, last = rows[0]["target"], max(row["arm"] or 0 for row in rows)
    rows = [row for row in rows if "target" not in free or row["target"] == first]
    return [row for row in rows if "arm" not in free or row["arm"] in (last, None)]


def _draw_panel(
    ax: Axes, rows: list[Row], x: str, y: str, keys: list[str], methods: list[str], level: float
) -> dict[str, Line2D]:
    """A line for each method at each value of the keys. Gives those that have a label."""
    lines, named = {}, x != "method"
    for number, line in enumerate(grouped(rows, *["method"] * named, *keys).values()):
        label = ", ".join([line[0]["method"]] * named + settings_text(line[0], keys))
        colour = methods.index(line[0]["method"])
        lines[literal(label)] = _draw_line(ax, line, x, y, colour, number if keys else colour)
    if y == "coverage":
        ax.axhline(level, **TRUTH, zorder=1)
    first, *rest = set(map(target_text, rows))
    subject = "" if rest or y == "regret" else f" for {first}"
    ax.set(xlabel=literal(heading(x)), ylabel=literal(heading(y) + subject))
    return {label: line for label, line in lines.items() if label}


def _draw_line(ax: Axes, line: list[Row], x: str, y: str, colour: int, style: int) -> Line2D:
    """Hollow markers and dashes let a line show through those that are drawn over it."""
    numeric = all(isinstance(row[x], int | float) for row in line)
    line = sorted(line, key=lambda row: row[x]) if numeric else line
    places = [row[x] if numeric else literal(cell_text(x, row[x])) for row in line]
    means, errors = (np.array([row[key] for row in line], float) for key in (y, f"{y}_se"))
    band = means + np.outer([-1.96, 1.96], errors)
    band = band.clip(0, 1) if y in SHARES else band
    shade = COLOURS[colour % len(COLOURS)]
    ax.fill_between(places, *band, color=shade, alpha=0.12, linewidth=0)
    marks = {"marker": MARKERS[style % len(MARKERS)], "linestyle": DASHES[style % len(DASHES)]}
    return ax.plot(places, means, color=shade, fillstyle="none", **marks)[0]
