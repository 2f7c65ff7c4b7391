"""The report's page."""

import base64
import io
import warnings
from importlib.resources import files
from itertools import product
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from .._core.progress import progress_bar
from .._core.pytree import take
from .._inference.estimate import Estimate
from .._offline.analysis import Analysis
from .._offline.findings import headlines, rounded, side_labels
from ..plots import heat_map
from ..plots._style import COLOURS, GUIDE, TRUTH, literal
from .tables import TABLES, TESTED, Results, cells, lines

MAX_LISTED = 20
"""Discoveries under each map. The CSV tables hold every entry."""

MAX_BARS = 12
"""On each side of a pattern."""

LONGEST_TICK = 24

MAX_SLICES = 12
"""Of one tensor. Beyond that, those with the largest entries are drawn."""


class Map(NamedTuple):
    """A heat map, with its largest discoveries."""

    title: str
    image: str
    found: int
    largest: list[dict[Any, Any]]


def page(analysis: Analysis, results: Results, progress: bool) -> str:
    """The HTML, with its pictures inside it."""
    arms = [
        (f"{arm}", take(analysis.entries, place), {name: results[name][place] for name in TESTED})
        for place, arm in enumerate(analysis.arms)
    ]
    differences = [
        (f"{matrix['arm']} minus {analysis.baseline}", take(analysis.differences, place), matrix)
        for place, matrix in enumerate(results["differences"])
    ]
    maps: dict[str, list[Map]] = {"arms": [], "differences": []}
    groups = (arms, differences) if analysis.row_labels else ()
    with progress_bar("Drawing maps", sum(map(len, groups)), progress) as advance:
        for group, members in zip(maps.values(), groups, strict=False):
            limit = max((_largest(estimate) for _, estimate, _ in members), default=0) or 1.0
            for member in members:
                group.append(_map(results, *member, limit))
                advance(1)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["rounded"] = rounded
    environment.filters["lines"] = lines
    environment.filters["largest"] = _largest_weights
    environment.tests["finite"] = np.isfinite
    template = environment.from_string(
        (files("jaxbandit._report") / "report.html.jinja").read_text("utf-8")
    )
    periods = results["lift"] and results["lift"]["over_time"]
    return template.render(
        analysis=analysis,
        results=results,
        maps=maps,
        courses=[
            (x, _over_time(results, x, "effect", x["arm"], x["baseline"]))
            for x in results["effects_over_time"]
        ],
        lift_course=periods and _over_time(results, periods, "lift"),
        moves=[(x["arm"], _periods(results, x)) for x in results["patterns_over_time"]],
        tables=list(TABLES),
        headlines=headlines(results),
    )


def _largest(estimate: Estimate) -> float:
    """The size at which the colours end. A few wild guesses may not wash the others out."""
    known = np.isfinite(estimate.stderr) & (estimate.stderr <= 10 * np.median(estimate.stderr))
    return float(np.max(np.abs(estimate.value), where=known, initial=0))


def _largest_weights(side: list[Results]) -> list[Results]:
    """The largest entries of a pattern's vector, in their own order."""
    kept = sorted(np.argsort([-abs(line["estimate"]) for line in side])[:MAX_BARS])
    return [side[place] for place in kept]


def _drawn(results: Results, estimate: Estimate, marked: Any, limit: float) -> str:
    """One map, or a tensor's slices side by side, with one colour bar."""
    rows, columns, *further = ([*map(_tick, side)] for side in side_labels(results).values())
    names, sizes = [*product(*further)], np.nan_to_num(abs(estimate.value)).max(axis=(0, 1))
    shown = np.sort(np.argsort(-sizes, axis=None, kind="stable")[:MAX_SLICES])
    across = min(len(shown), 4)
    down, labels = -(-len(shown) // across), {"row_labels": rows, "column_labels": columns}
    figure = Figure((11, 0.5 + 2.4 * down) if further else (4.8, 4), layout="constrained")
    for number, place in enumerate(shown, start=1):
        one, dots = take((estimate, marked), (..., *np.unravel_index(place, sizes.shape)))
        ax = figure.add_subplot(down, across, number)
        heat_map(one, marked=dots, rate=None, limit=limit, ax=ax, **labels)
        if further:
            ax.set_title(literal(", ".join(names[place])), fontsize="medium")
            ax.images[0].colorbar.remove()  # pyright: ignore[reportOptionalMemberAccess]
    if further:
        figure.colorbar(figure.axes[0].images[0], ax=figure.axes, label="estimate")
    if len(shown) < len(names):
        figure.suptitle(f"The {len(shown)} of {len(names)} slices with the largest entries")
    return _encoded(figure)


def _periods(results: Results, course: Results) -> list[tuple[int, int, str]]:
    """Each period's first and last round and its map, all on one scale."""
    ends, limit = course["last_round"].tolist(), float(np.max(abs(course["estimate"]))) or 1.0
    return [
        (before + 1, last, _drawn(results, Estimate(x, 0 * x, 0 * x), None, limit))
        for before, last, x in zip([0, *ends], ends, course["estimate"], strict=False)
    ]


def _map(results: Results, title: str, estimate: Estimate, matrix: Results, limit: float) -> Map:
    image = _drawn(results, estimate, matrix["discovery"], limit)
    keys = *side_labels(results), *TESTED
    named = [dict(zip(keys, x, strict=True)) for x in cells(results, matrix)]
    found = sorted((x for x in named if x["discovery"]), key=lambda x: -abs(x["estimate"]))
    return Map(title, image, len(found), found[:MAX_LISTED])


def _over_time(results: Results, effect: Results, name: str, *arms: Any) -> str:
    """Each period's effect, with a line where one of some arms changed."""
    figure, edges = Figure(figsize=(4.8, 2.6), layout="constrained"), np.r_[0, effect["last_round"]]
    ax = figure.add_subplot(xlabel="round", ylabel=name, xlim=(0, edges[-1]))
    ax.use_sticky_edges = False
    low, high = (np.where(np.isfinite(effect[end]), effect[end], np.nan) for end in ("low", "high"))
    ax.stairs(high, edges, baseline=low, fill=True, color=COLOURS[0], alpha=0.25)
    ax.stairs(effect["estimate"], edges, baseline=None, color=COLOURS[0], linewidth=1.5)
    ax.axhline(0, **GUIDE)
    for change in results["changes"]:
        if change["arm"] in arms:
            ax.axvline(change["round"], **TRUTH)
    return _encoded(figure)


def _encoded(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text with its own fonts, so Matplotlib's gaps do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}):
            figure.savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _tick(label: object) -> str:
    """Short enough to leave room for the map, and without what SVG cannot hold."""
    text = "".join(filter(str.isprintable, str(label)))
    return text if len(text) <= LONGEST_TICK else f"{text[:11]}\u2026{text[-12:]}"
