"""A study's results: every replication, and summaries with their Monte Carlo errors."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core.files import csv_text
from .._core.status import Status
from .._inference.estimate import Estimate

SHOWN = ("bias", "empirical_se", "reported_se", "coverage", "length", "power", "regret")
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


@dataclass(frozen=True, repr=False)
class Study:
    """The results of `study`. Row i of `estimates` and `regret` belongs to `rows[i]`.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> jb.study(world, "streaming", steps=2000, reps=2).estimates.value.shape
        (8, 2)
    """

    cells: list[dict[str, Any]]
    """What each row is about: its method, settings, horizon, arm, target and true value."""
    estimates: Estimate
    """Every replication's value, standard error and status, shaped (rows, reps)."""
    regret: Float[np.ndarray, "rows reps"]
    settings: dict[str, Any]
    level: float = 0.95
    seconds_setup: float = 0.0
    seconds_run: float = 0.0
    devices: int = 0

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each cell with its summaries. A key that ends in `_se` is a Monte Carlo standard error.

        A failed replication is one with no finite interval. It counts as a miss and as no
        rejection; only the averages, which it would make infinite, are over the others.
        """
        parts = (self.estimates.value, self.estimates.stderr, self.estimates.status, self.regret)
        return [
            cell | _summarise(cell["truth"], self.level, *(np.asarray(x[i], float) for x in parts))
            for i, cell in enumerate(self.cells)
        ]

    @property
    def warnings(self) -> list[str]:
        """Each finding that came with more than 5% of some row's intervals, or with a failure."""
        status, failed = np.asarray(self.estimates.status), ~np.isfinite(self.estimates.stderr)
        found = {finding: (status & int(finding)) != 0 for finding in Status}
        return [
            f"In up to {share:.1%} of a row's replications: {finding.messages[0]}"
            for finding, where in found.items()
            if (share := where.mean(axis=1).max()) > 0.05 or (where & failed).any()
        ]

    def table(self) -> list[list[str]]:
        """A header and rows of text. Settings that every row shares are left out."""
        labels = [key for key in self.cells[0] if key != "truth"]
        varying = [
            key
            for key in labels
            if key in ("method", "steps", "arm", "target")
            or any(cell[key] != self.cells[0][key] for cell in self.cells)
        ]
        header = [*varying, *SHOWN, "failed", "flagged"]
        return [[name.replace("_se", " SE") for name in header]] + [
            [_text(row, name) for name in header] for row in self.rows
        ]

    def to_csv(self) -> str:
        """Every key of every row."""
        return csv_text([list(self.rows[0]), *(list(row.values()) for row in self.rows)])

    def to_latex(self) -> str:
        """`table` as a LaTeX tabular."""
        header, *body = (
            " & ".join(cell.translate(LATEX_ESCAPES) for cell in line) + r" \\"
            for line in self.table()
        )
        begin = rf"\begin{{tabular}}{{l{'r' * (len(self.table()[0]) - 1)}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, line, widths)) for line in table]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])


def _text(row: dict[str, Any], name: str) -> str:
    value = row[name]
    if name in ("coverage", "power"):
        return f"{value:.3f} ({row[f'{name}_se']:.3f})"
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def _summarise(
    truth: float,
    level: float,
    value: np.ndarray,
    stderr: np.ndarray,
    status: np.ndarray,
    regret: np.ndarray,
) -> dict[str, Any]:
    usable = np.isfinite(value) & np.isfinite(stderr)
    margin = NormalDist().inv_cdf((1 + level) / 2) * stderr
    errors = value[usable] - truth
    squares = (errors - errors.mean()) ** 2 if len(errors) else errors
    variance, variance_error = _mean(squares * len(errors) / max(len(errors) - 1, 1))
    spread = variance**0.5 if len(errors) > 1 else np.nan
    summaries = {
        "bias": _mean(errors),
        "empirical_se": (spread, variance_error / (2 * spread) if spread else 0.0),
        "reported_se": _mean(stderr[usable]),
        "coverage": _share(usable & (np.abs(value - truth) <= margin)),
        "length": _mean(2 * margin[usable]),
        "power": _share(usable & (np.abs(value) > margin)),
        "regret": _mean(regret),
    }
    row: dict[str, Any] = {}
    for name, (summary, error) in summaries.items():
        row |= {name: summary, f"{name}_se": error}
    counts = {"reps": len(value), "failed": np.sum(~usable), "flagged": np.count_nonzero(status)}
    return row | {name: int(count) for name, count in counts.items()}


def _mean(sample: np.ndarray) -> tuple[float, float]:
    size = len(sample)
    error = float(np.std(sample, ddof=1)) / size**0.5 if size > 1 else np.nan
    return float(np.mean(sample)) if size else np.nan, error


def _share(hits: np.ndarray) -> tuple[float, float]:
    share = float(np.mean(hits))
    return share, (share * (1 - share) / len(hits)) ** 0.5
