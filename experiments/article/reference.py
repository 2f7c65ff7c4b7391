"""The article's setting, for `paper` and `streaming` from the same start and the same contexts."""

from pathlib import Path

import jaxbandit as jb

from ..tables import RESULTS, markdown

FOLDER = RESULTS / "article"
RANKS, STEPS, REPS = (3, 5, 7), (1000, 2000, 3000), 5000
METHODS = ("paper", "streaming")

AUTHORS = {
    ("T1", 3, 1000): ((0.909, 0.018), (0.913, 0.010)),
    ("T1", 3, 2000): ((0.923, 0.013), (0.925, 0.008)),
    ("T1", 3, 3000): ((0.929, 0.011), (0.936, 0.006)),
    ("T2", 3, 1000): ((0.906, 0.065), (0.908, 0.042)),
    ("T2", 3, 2000): ((0.924, 0.048), (0.923, 0.031)),
    ("T2", 3, 3000): ((0.931, 0.039), (0.930, 0.026)),
    ("T1", 5, 3000): ((0.917, 0.015), (0.921, 0.014)),
    ("T1", 7, 3000): ((0.913, 0.021), (0.906, 0.021)),
}
"""(target, rank, rounds): each arm's coverage and mean length in arXiv 2212.11385v1."""


def run(rank: int, reps: int = REPS, folder: Path = FOLDER) -> jb.Study:
    """One rank's study. What the folder already holds is not run again."""
    environment = jb.environments.low_rank((50, 50), (1.0,) * rank)
    out = folder / f"rank{rank}"
    return jb.study(environment, METHODS, start="nuclear", steps=STEPS, reps=reps, out=out)


def main() -> None:
    """Write the table of the reference setting."""
    rows = [
        [
            row["method"],
            row["target"],
            "" if row["arm"] is None else row["arm"],
            f"{row['coverage']:.4f} ({row['coverage_se']:.4f})",
            *(f"{row[key]:.3g}" for key in ("length", "bias", "empirical_se", "reported_se")),
            row["failed"],
            row["flagged"],
        ]
        for row in run(3).rows
        if row["steps"] == 3000 and row["target"] not in ("T1", "T2")
    ]
    header = ["Method", "Target", "Arm", "Coverage (MC SE)", "Length", "Bias", "Empirical SE"]
    FOLDER.with_suffix(".md").write_text(
        "# Coverage at the reference setting\n\n"
        f"`python -m experiments.article.reference`: 50 x 50, rank 3, 3,000 rounds, "
        f"{REPS:,} replications, "
        "95% intervals, both methods from one nuclear start and on the same contexts. "
        "T1 and T2 are in [the article's table](../../paper_figs/fig3_table.md).\n\n"
        + markdown([*header, "Reported SE", "Failed", "Flagged"], rows)
    )


if __name__ == "__main__":
    main()
