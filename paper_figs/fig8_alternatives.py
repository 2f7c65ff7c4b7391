"""`paper` and `streaming` against least squares that ignores the rank."""

from matplotlib.figure import Figure

from experiments.article import alternatives
from experiments.article.common import column, where
from experiments.article.results import Results

from .style import METHOD_COLOURS, THEORY, Z, band, panels

LABELS = {"coverage": "coverage", "length": "mean interval length", "regret": "regret"}


def draw(results: Results) -> Figure:
    """Statistics against the rounds above; time and memory below."""
    rows = results.rows(alternatives)
    methods = list(dict.fromkeys(row["method"] for row in rows))
    figure, (top, (key, time, memory)) = panels(2, 3, 4.0, height_ratios=(3, 2))
    for method in methods:
        chosen, colour = where(rows, method=method), METHOD_COLOURS[method.split(",")[0]]
        cold = method.endswith("cold")
        line = {"linestyle": ":", "marker": "s"} if cold else {"marker": "o"}
        line |= {"linewidth": 3, "markersize": 6} if method.startswith("paper") else {}
        for ax, name in zip(top, LABELS, strict=True):
            band(ax, column(chosen, "steps"), chosen, name, color=colour, label=method, **line)
        row, bar = chosen[0], {"color": colour, "hatch": "..." * cold, "hatchcolor": "white"}
        bars = time.barh(
            method, row["cpu_microseconds"], xerr=Z * row["cpu_microseconds_se"], **bar
        )
        time.bar_label(bars, fmt="%.1f", padding=2, size=7)
        memory.bar_label(
            memory.barh(method, row["bytes"] / 1024, **bar), fmt="{:,.0f}", padding=2, size=7
        )

    for ax, label in zip(top, LABELS.values(), strict=True):
        ax.set(xlabel="rounds n", ylabel=label)
    top[0].axhline(0.95, **THEORY)
    top[1].set_yscale("log")
    top[2].set_ylim(bottom=0)
    for ax, label in ((time, "CPU time a round (µs)"), (memory, "size of the state (KiB)")):
        ax.set(xlabel=label, yticks=[], xmargin=0.3, yinverted=True)
    key.legend(*top[0].get_legend_handles_labels(), loc="center", labelspacing=1.7)
    key.set_axis_off()
    figure.suptitle(f"T1 of arm 1, {rows[0]['reps']:,} replications on the same contexts")
    return figure
