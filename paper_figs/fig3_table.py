"""The article's table of coverage and length, beside ours."""

from experiments.article.common import where
from experiments.article.reference import AUTHORS, METHODS, RANKS
from experiments.article.results import Results
from experiments.tables import markdown

HEADER = ["Target", "r", "n", "Arm"] + [
    name for source in ("Authors", *METHODS) for name in (f"{source}: coverage", "length")
]


def draw(results: Results) -> dict[str, str]:
    """The 16 cells as Markdown and as LaTeX."""
    studies = {rank: results.article(rank) for rank in RANKS}
    lines, shown = [], []
    for (target, rank, steps), arms in AUTHORS.items():
        for arm, published in enumerate(arms):
            line = [target, str(rank), f"{steps:,}", str(arm), *(f"{x:.3f}" for x in published)]
            for method in METHODS:
                (row,) = where(
                    studies[rank].rows, method=method, steps=steps, arm=arm, target=target
                )
                line += [
                    f"{row['coverage']:.3f} ({row['coverage_se']:.3f})",
                    f"{row['length']:.4f}",
                ]
                shown.append(row)
            lines.append(line)

    reps = "; ".join(f"{study.rows[0]['reps']:,} for r = {r}" for r, study in studies.items())
    caption = (
        f"Coverage (Monte Carlo SE) and mean length of 95% intervals. Our replications: {reps}. "
        f"Intervals that failed, and count as misses: {sum(row['failed'] for row in shown)}. "
        "Authors: arXiv 2212.11385v1."
    )
    groups = " & ".join(rf"\multicolumn{{2}}{{c}}{{{name}}}" for name in ("Authors", *METHODS))
    header = ["Target", "$r$", "$n$", "Arm", *3 * ["Coverage", "Length"]]
    latex = [
        f"% {caption}",
        r"\begin{tabular}{lrrrrrrrrr}",
        r"\hline",
        rf" & & & & {groups} \\",
        " & ".join(header) + r" \\ \hline",
        *(" & ".join(line) + r" \\" for line in lines),
        r"\hline",
        r"\end{tabular}",
    ]
    title = f"# The article's table\n\n`python -m paper_figs --only 3`. {caption}\n\n"
    return {".md": title + markdown(HEADER, lines), ".tex": "\n".join(latex) + "\n"}
