"""A study's results: every replication, and summaries with their Monte Carlo errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from .._core.checks import check_choice
from .._core.files import csv_text, printable
from .._core.status import MESSAGES, Status, causes, has, with_cure
from .._inference.estimate import Estimate
from .labels import SHARES, SHOWN, Row, cell_text, grouped, heading, summary_text
from .tables import Table, by_method, by_run, latex, markdown

if TYPE_CHECKING:
    import pandas

ALWAYS = ("steps", "arm", "target")
FOR_A_PAPER = ("coverage", "length", "flagged")
ON_A_TERMINAL = (
    "coverage",
    "flagged",
    "failed",
    "length",
    "bias",
    "empirical_se",
    "reported_se",
    "power",
)
CURES = {
    Status.RANK_TOO_LOW: "Give a higher `rank`.",
    Status.SKIPPED_ROUNDS: "Check the world's contexts and rewards.",
    Status.DEPENDENT_ROUNDS: "Check the world's noise.",
}
"""In place of those that need a state or a log, since a study gives its user neither."""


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
        each, flagged = self._measures(), np.count_nonzero(self.estimates.status, axis=1)
        return [
            cell
            | _summarise({name: x[i] for name, x in each.items()})
            | {"flagged": int(flagged[i])}
            for i, cell in enumerate(self.cells)
        ]

    def _measures(self) -> dict[str, np.ma.MaskedArray]:
        """What each row's replications gave. A failed one's error and length are masked."""
        value, stderr = (
            np.asarray(x, float) for x in (self.estimates.value, self.estimates.stderr)
        )
        errors = value - np.array([[cell["truth"]] for cell in self.cells])
        margins = NormalDist().inv_cdf((1 + self.level) / 2) * stderr
        usable = np.isfinite(value) & np.isfinite(stderr)
        return {
            "bias": np.ma.array(errors, mask=~usable),
            "reported_se": np.ma.array(stderr, mask=~usable),
            "coverage": np.ma.array(usable & (np.abs(errors) <= margins), float),
            "length": np.ma.array(2 * margins, mask=~usable),
            "power": np.ma.array(usable & (np.abs(value) > margins), float),
            "regret": np.ma.array(self.regret, float),
        }

    @property
    def warnings(self) -> list[str]:
        """Each finding that came with more than 5% of some row's intervals, or with a failure."""
        status, failed = causes(self.estimates.status), ~np.isfinite(self.estimates.stderr)
        warnings = []
        for finding in Status:
            shares = (found := has(status, finding)).mean(axis=1)
            if len(places := np.flatnonzero((shares > 0.05) | (found & failed).any(axis=1))):
                methods = ", ".join(
                    x for (x,) in grouped([self.cells[i] for i in places], "method")
                )
                told = with_cure(finding, CURES[finding]) if finding in CURES else MESSAGES[finding]
                warnings.append(
                    f"With {methods}, in up to {shares.max():.1%} of a row's replications: {told}"
                )
        return warnings

    def _varying(self, rows: Sequence[Row], within: bool, *kept: str) -> list[str]:
        """The `kept` settings, and those in which the rows differ, or do so `within` a method."""
        firsts = {row["method"]: row if within else rows[0] for row in rows}
        return [
            key
            for key in self.cells[0]
            if key in kept
            or (key != "truth" and any(x[key] != firsts[x["method"]][key] for x in rows))
        ]

    def table(
        self,
        *,
        rows: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        digits: int = 3,
    ) -> list[list[str]]:
        """A header, and a line of text for each row. The arguments are as for `to_latex`."""
        shown = chosen_rows(self.rows, rows)
        summaries = self._chosen_columns(columns or (*SHOWN, "failed", "flagged"))
        keys = self._varying(shown, bool(rows), "method", *(() if rows else ALWAYS))
        names = [*(key for key in keys if key not in summaries), *summaries]
        lines = [[summary_text(row, name, digits) for name in names] for row in shown]
        return [list(map(heading, names)), *lines]

    def _chosen_columns(self, columns: Sequence[str]) -> list[str]:
        for name in (names := [columns] if isinstance(columns, str) else list(columns)):
            check_choice("each of columns", name, tuple(self.rows[0]))
        return names

    def _for_a_paper(
        self, rows: Mapping[str, Any] | None, columns: Sequence[str] | None, digits: int
    ) -> Table:
        shown, names = chosen_rows(self.rows, rows), self._chosen_columns(columns or FOR_A_PAPER)
        names += [x for x in ("flagged", "failed") if x not in names and any(y[x] for y in shown)]
        keys = self._varying(shown, True, *(() if rows else ALWAYS))
        return by_method(shown, [key for key in keys if key not in names], names, digits)

    def to_csv(self) -> str:
        """Every key of every row."""
        return csv_text([list(self.rows[0]), *(list(row.values()) for row in self.rows)])

    def to_frame(self) -> "pandas.DataFrame":
        """`rows` as a pandas data frame. A setting that is not a number is there as text."""
        return _frame(self.rows)

    def to_latex(
        self,
        *,
        rows: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        digits: int = 3,
    ) -> str:
        """A LaTeX tabular, which needs no package. Several methods have a column each.

        Args:
            rows: For some keys, the value to keep or a set of them, as in
                `{"target": "T1", "steps": {1000, 3000}}`.
            columns: The summaries to show: by default coverage, length and how many replications
                were warned. Those that were warned or failed are always counted, if there are any.
            digits: Decimals of coverage and power, and significant digits of the rest. A bias
                has no more decimals than its empirical standard error.
        """
        return latex(self._for_a_paper(rows, columns, digits))

    def to_markdown(
        self,
        *,
        rows: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        digits: int = 3,
    ) -> str:
        """The table of `to_latex`, in Markdown."""
        return markdown(self._for_a_paper(rows, columns, digits))

    def compare(self, method: str, baseline: str) -> "pandas.DataFrame":
        """A method's `coverage`, `length`, `squared_error` and `regret` less the baseline's.

        The differences are taken within each replication, so their Monte Carlo standard errors,
        under `_se`, allow for the contexts that the methods share. A failed replication is a miss,
        and is left out of the length and the error.
        """
        labels = [cell["method"] for cell in self.cells]
        for name, label in (("method", method), ("baseline", baseline)):
            check_choice(name, label, tuple(dict.fromkeys(labels)))
        each, rows = self._measures(), []
        each["squared_error"] = each["bias"] ** 2
        # Every method has the same cells, in the same order.
        places = (np.flatnonzero(np.array(labels) == x) for x in (method, baseline))
        for own, other in zip(*places, strict=True):
            rows.append(self.cells[own] | {"baseline": baseline})
            for name in ("coverage", "length", "squared_error", "regret"):
                rows[-1][name], rows[-1][f"{name}_se"] = _mean(each[name][own] - each[name][other])
        return _frame(rows)

    def _for_a_terminal(self) -> str:
        names = [x for x in ON_A_TERMINAL if x != "failed" or any(row[x] for row in self.rows)]
        keys = self._varying(self.rows, False, "steps")
        return by_run(self.rows, [x for x in keys if x not in ("method", "arm", "target")], names)

    def __repr__(self) -> str:
        warnings = (f"Warning: {printable(warning)}" for warning in self.warnings)
        return "\n".join([self._for_a_terminal(), *warnings])


def chosen_rows(rows: list[Row], wanted: Mapping[str, Any] | None) -> list[Row]:
    """Those that hold the wanted values. A value may be given as it is shown, as in `"8 x 6"`."""
    if not isinstance(wanted or {}, Mapping):
        raise ValueError('rows must map keys to values, as in {"target": "T1", "arm": 1}.')
    for key, given in (wanted or {}).items():
        check_choice("each key of rows", key, tuple(rows[0]))
        # A list could be one setting, such as a shape, or several.
        several = list(given) if isinstance(given, set | list | tuple) else []
        texts = {cell_text(key, x) for x in (given, *several)}
        present = dict.fromkeys(cell_text(key, row[key]) for row in rows)
        if not (rows := [row for row in rows if cell_text(key, row[key]) in texts]):
            raise ValueError(f"No row has {key} = {given!r}. There are: {'; '.join(present)}.")
    return rows


def _frame(rows: list[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas  # It takes a while to import.

    return pandas.DataFrame(
        {key: cell_text(key, x) if isinstance(x, list | dict) else x for key, x in row.items()}
        for row in rows
    )


def _summarise(measures: dict[str, np.ma.MaskedArray]) -> dict[str, Any]:
    found = {x: (_share if x in SHARES else _mean)(y) for x, y in measures.items()}
    errors, reps = measures["bias"].compressed(), len(measures["bias"])
    squares = (errors - found["bias"][0]) ** 2
    variance, variance_error = _mean(squares * len(errors) / max(len(errors) - 1, 1))
    spread = variance**0.5 if len(errors) > 1 else np.nan
    found["empirical_se"] = spread, variance_error / (2 * spread) if spread else 0.0
    row: dict[str, Any] = {}
    for name in SHOWN:
        row[name], row[f"{name}_se"] = found[name]
    return row | {"reps": reps, "failed": reps - len(errors)}


def _mean(sample: np.ndarray) -> tuple[float, float]:
    size = len(sample := np.ma.compressed(sample))
    error = float(np.std(sample, ddof=1)) / size**0.5 if size > 1 else np.nan
    return float(np.mean(sample)) if size else np.nan, error


def _share(hits: np.ndarray) -> tuple[float, float]:
    share = float(np.mean(hits))
    return share, (share * (1 - share) / len(hits)) ** 0.5
