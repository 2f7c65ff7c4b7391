"""A study's results: every replication, and summaries with their Monte Carlo errors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from .._core.checks import check_choice, check_count
from .._core.files import csv_text
from .._core.status import Status
from .._inference.estimate import Estimate
from .labels import cell_text

if TYPE_CHECKING:
    import pandas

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
        status, failed = np.asarray(self.estimates.status), ~np.isfinite(self.estimates.stderr)
        found = {finding: (status & int(finding)) != 0 for finding in Status}
        return [
            f"In up to {share:.1%} of a row's replications: {finding.messages[0]}"
            for finding, where in found.items()
            if (share := where.mean(axis=1).max()) > 0.05 or (where & failed).any()
        ]

    def _varying(self, rows: Sequence[Mapping[str, Any]], by_method: bool) -> list[str]:
        """The settings in which these rows differ; or, `by_method`, those of some one method."""
        firsts = {row["method"]: row if by_method else rows[0] for row in rows}
        keys = (key for key in self.cells[0] if key != "truth")
        return [key for key in keys if any(x[key] != firsts[x["method"]][key] for x in rows)]

    def table(
        self,
        *,
        rows: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        digits: int = 3,
    ) -> list[list[str]]:
        """A header and rows of text. The arguments are as for `to_latex`."""
        shown, digits = chosen_rows(self.rows, rows), check_count("digits", digits)
        kept = {
            *self._varying(shown, bool(rows)),
            *(() if rows else ("steps", "arm", "target")),
            "method",
        }
        summaries = (
            [columns] if isinstance(columns, str) else columns or (*SHOWN, "failed", "flagged")
        )
        for name in summaries:
            check_choice("each of columns", name, tuple(shown[0]))
        header = [*(x for x in self.cells[0] if x in kept and x not in summaries), *summaries]
        return [[re.sub("_se$", " SE", name).replace("_", " ") for name in header]] + [
            [_text(row, name, digits) for name in header] for row in shown
        ]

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
        """A LaTeX tabular, which needs no package.

        Args:
            rows: For some keys, the value to keep or a set of them, as in
                `{"target": "T1", "steps": {1000, 3000}}`.
            columns: The summaries to show, after the settings in which the rows differ.
            digits: Decimals of coverage and power, and significant digits of the rest.
        """
        table = self.table(rows=rows, columns=columns, digits=digits)
        header, *body = (
            " & ".join(cell.translate(LATEX_ESCAPES) for cell in line) + r" \\" for line in table
        )
        begin = rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])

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

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, line, widths)) for line in table]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])


def chosen_rows(
    rows: list[dict[str, Any]], wanted: Mapping[str, Any] | None
) -> list[dict[str, Any]]:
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


def _text(row: dict[str, Any], name: str, digits: int) -> str:
    value = row[name]
    if name in ("coverage", "power"):
        return f"{value:.{digits}f} ({row[f'{name}_se']:.{digits}f})"
    if name.removesuffix("_se") in SHOWN or name in SHOWN:
        return np.format_float_positional(value, digits, fractional=False, trim="-")
    return cell_text(name, value)


def _summarise(measures: dict[str, np.ma.MaskedArray]) -> dict[str, Any]:
    found = {x: (_share if x in ("coverage", "power") else _mean)(y) for x, y in measures.items()}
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
