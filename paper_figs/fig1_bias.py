"""The two sources of bias."""

import numpy as np
from matplotlib.figure import Figure

from experiments.article import bias
from experiments.article.common import replications, summary, where
from experiments.article.results import Results
from jaxbandit.plots._style import BLUE, ORANGE, PURPLE

from .style import THEORY, Z, histogram, note, panels

COLUMNS = {
    "unweighted": ("Debiased, no propensity weight", ORANGE),
    "sgd": ("SGD estimate alone", PURPLE),
    "weighted": ("Doubly debiased", BLUE),
}


def draw(results: Results) -> Figure:
    """A row for each setting and target, and a column for each estimator."""
    settings, rows = results.settings(bias), results.rows(bias)
    for target in bias.TARGETS:
        cell = {"method": "paper", "steps": settings.steps, "arm": bias.ARM, "target": target}
        row, values, _ = replications(results.article(settings.rank), **cell)
        rows.append(row | {"lead": 0, "estimator": "weighted", "values": values})

    figure, axes = panels(3, 3, 5.2, sharex="row")
    shown = [(0, "T1"), (0, "T3"), (settings.lead, "T3")]
    for line, (lead, target) in zip(axes, shown, strict=True):
        cases = [where(rows, lead=lead, target=target, estimator=name)[0] for name in COLUMNS]
        samples = [np.array(case["values"], float) for case in cases]
        edges = np.linspace(*np.nanquantile(samples[-1], [0.001, 0.999]), 61)
        for ax, case, sample in zip(line, cases, samples, strict=True):
            histogram(ax, sample, edges, COLUMNS[case["estimator"]][1])
            ax.axvline(case["truth"], ymax=0.75, **THEORY)
            mean, error = summary("bias", sample - case["truth"]).values()
            ratio = abs(mean) / sample.std(ddof=1)
            found = f"bias {mean:+.5f} ± {Z * error:.5f}"
            note(ax, f"{found}\n{ratio:.2f} SD; {len(sample):,} replications")
            ax.locator_params("x", nbins=5)
            ax.set(
                xlabel=f"estimate of {target} (dashed: truth)", ylim=(0, 1.35 * ax.get_ylim()[1])
            )
        setting = f"Intercepts {lead:g} and 0" if lead else "Reference setting"
        line[0].set_ylabel(f"{setting}\ndensity")
    for ax, (title, _) in zip(axes[0], COLUMNS.values(), strict=True):
        ax.set_title(title, weight="bold")
    return figure
