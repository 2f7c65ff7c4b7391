"""Check every cell of a table, and keep the good rounds."""

import math
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from .._core.progress import progress_bar
from .._numerics.wild import MULTIPLE, Sizes, screen_rows
from .columns import GROUPS, Field, Options, check_entries
from .labels import DOUBTFUL_MARKS, listed, spelt
from .log import Log
from .numerals import EITHER
from .repeats import fingerprints
from .source import Cells, Codebook, Table, batch_length
from .store import Store, compact
from .times import readings

MAX_ARMS, MAX_COVARIATES = 1000, 200

LARGEST = 1e30
"""Of a number, and of 1 / propensity, so that no square of their product overflows."""

TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1,0"], 1.0)
TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "0,0"], 0.0)

PARSED = ("available", "time")
"""The roles whose text stands for numbers."""


class Rounds:
    """The good rounds of a table, and an account of the others.

    The store has each field under its key. A label is there as its code in the field's codebook.
    """

    def __init__(
        self, table: Table, fields: Sequence[Field], options: Options, progress: bool
    ) -> None:
        self.table, self.fields, self.options, self.store = table, fields, options, Store()
        self.codebooks = {f: Codebook() for f in fields if f.text and f.role not in PARSED}
        self.empty_cells = self._seen = self._bad = self._unavailable = 0
        self._first_fault, self._wild, self._left_out = "", list[int](), list[np.ndarray]()
        self._sizes: dict[int, Sizes] = {}
        length = batch_length(math.prod(map(len, table.labels)) + len(fields) - 2)
        with progress_bar("Reading rows", None, progress) as advance:
            for cells in table.cells(fields, length):
                self._add(cells)
                advance(len(cells.rows))
        if not self.store.rounds:
            if self._bad:
                raise ValueError(f"Every row is bad. {self._first_fault}")
            raise ValueError("No round is available." if self._seen else "The log has no rows.")

    def group(self, role: str) -> list[Field]:
        return [field for field in self.fields if field.role == role]

    def account(self, log: Log) -> None:
        """Tell a log what became of the rows that it lacks."""
        log.skipped, log.unavailable = self._bad + len(self._wild), self._unavailable
        log._left_out, index = np.concatenate(self._left_out), self.table.index
        log._index = index if index is not None and len(index) == self._seen else None
        if self._bad:
            log.warnings.append(
                f"Skipped {self._bad:,} of {self._seen:,} rows for a bad cell. Unless they are bad "
                f"at random, that biases the results. The first: {self._first_fault}"
            )
        if self._wild:
            log.warnings.append(
                f"Wild values: left out data row {listed(self._wild)}. Each holds a number over "
                f"{MULTIPLE:g} times the size of any before it in its column, as a slip or a code "
                "for a missing value does. Correct it, or if it is right, take the column's "
                "logarithm."
            )
        if self._unavailable:
            log.notes.append(
                f"No choice was made in {self._unavailable:,} of {self._seen:,} rounds. They are "
                "left out, so the results hold for rounds that are available."
            )

    def _add(self, cells: Cells) -> None:
        columns = {f: _parsed(f, x) for f, x in zip(self.fields, cells.columns, strict=True)}
        faults = [self._faults(*column) for column in columns.items()]
        # Most batches have no bad entry, which their extremes show at little cost.
        clean = -LARGEST < cells.entries.min(initial=0) <= cells.entries.max(initial=0) < LARGEST
        if not clean:
            faults += list(_bad_numbers(cells.entries, self.options.fill).T)
        offered = np.ones(len(cells.rows), bool)
        for field in self.group("available"):
            offered = (columns[field] != 0) | cells.overflowing
        bad = (np.any(faults, axis=0) | cells.overflowing) & offered
        if bad.any() and not self._first_fault:
            self._report(cells, int(bad.argmax()), faults)
        good = offered & ~bad
        amounts = [x for f, x in columns.items() if f.role in ("reward", *GROUPS) and not f.text]
        good[good] = ~self._wild_among(cells.rows, good, cells.entries, np.column_stack(amounts))
        self._seen += len(good)
        self._bad += int(bad.sum())
        self._unavailable += int(np.sum(~offered))
        self._left_out.append(cells.rows[~good])

        kept = slice(None) if good.all() else good
        entries, features = cells.entries[kept], []
        for field, values in columns.items():
            book = self.codebooks.get(field)
            columns[field] = values = values[kept] if book is None else book.codes(values[kept])
            if field.role in GROUPS:
                features.append(values)
                self.empty_cells += int(np.sum(values < 0 if field.text else np.isnan(values)))
        self.empty_cells += 0 if clean else int(np.isnan(entries).sum())
        self._check_limits()
        self.store.append(
            rows=cells.rows[kept],
            contexts=compact(entries).reshape(len(entries), *map(len, self.table.labels)),
            fingerprints=fingerprints(entries, features),
            **{field.key: values for field, values in columns.items()},
        )

    def _wild_among(
        self, rows: np.ndarray, good: Bool[np.ndarray, " n"], *parts: np.ndarray
    ) -> Bool[np.ndarray, " good"]:
        """By the rule that a state follows. Each of `parts` holds some of the rows' columns."""
        wild, kept = np.zeros(good.sum(), bool), slice(None) if good.all() else good
        for place, part in enumerate(parts):
            if len(wild) and part.size:
                self._sizes[place], found = screen_rows(self._sizes.get(place), part[kept])
                wild |= found
        self._wild += rows[good][wild].tolist()
        return wild

    def _faults(self, field: Field, values: np.ndarray) -> Bool[np.ndarray, " n"]:
        may_be_empty = self.options.fill and field.role in GROUPS
        if field in self.codebooks:
            return (values == "") & (not may_be_empty)
        if field.role == "propensity":
            return ~((values > 1 / LARGEST) & (values <= 1))
        # A date has two readings, and one that fits is enough.
        bad = _bad_numbers(values, may_be_empty)
        return bad if bad.ndim == 1 else bad[:, 0] & bad[:, 1]

    def _check_limits(self) -> None:
        if len(self.codebooks[self.fields[0]]) > MAX_ARMS and not self.options.any_arms:
            raise ValueError(
                f"Column {self.fields[0].name!r} holds more than {MAX_ARMS:,} arms, which is "
                "the limit. Check that it is the right column, or pool some arms."
            )

        def width(field: Field) -> int:
            """Labels make one number fewer than they have levels, and a factor has a constant."""
            return max(len(self.codebooks[field]) - 1, 0) if field.text else 1

        rows, columns, covariates = (sum(map(width, self.group(role))) for role in GROUPS)
        check_entries((rows + 1) * (columns + 1), known=False)
        if covariates > MAX_COVARIATES:
            raise ValueError(
                f"The covariates make more than {MAX_COVARIATES} numbers, which is the limit. "
                f"{max(self.group('covariates'), key=width).name!r} makes most. Pool its labels "
                "or, if they name people or other units, give it as `unit`."
            )

    def _report(self, cells: Cells, row: int, faults: list[np.ndarray]) -> None:
        """Put a row's first bad cell in words, and refuse the table unless it is to be skipped."""
        cure = "Correct it"
        if cells.overflowing[row]:
            self._first_fault = f"Data row {cells.rows[row]} has more cells than the header."
        else:
            column = [fault[row] for fault in faults].index(True)
            field = self.fields[column] if column < len(self.fields) else Field("context", "", 0)
            place, text = cells.cell(row, column)
            self._first_fault = f"{place}: {_fault(field, text)}."
            if field.role in ("context", *GROUPS) and spelt(text).lower() in {"", *DOUBTFUL_MARKS}:
                cure += ', fill such cells with missing="fill"'
            elif field.role in GROUPS:
                cure += f", read the column as labels with {field.role}={field.name + ':label'!r}"
        if not self.options.skip_bad_rows:
            raise ValueError(
                f"{self._first_fault} {cure}, or leave such rows out with skip_bad_rows=True."
            )


def _parsed(field: Field, values: np.ndarray) -> np.ndarray:
    if field.role == "available":
        return np.array([TRUTHS.get(label.lower(), np.nan) for label in values])
    return readings(values.tolist()) if field.role == "time" and field.text else values


def _bad_numbers(values: np.ndarray, may_be_empty: bool) -> Bool[np.ndarray, "..."]:
    return np.abs(values) >= LARGEST if may_be_empty else ~(np.abs(values) < LARGEST)


def _fault(field: Field, text: str) -> str:
    shown = repr(text[:40])
    if not text:
        return "the cell is empty"
    if field.role == "available":
        return f"{shown} is neither true nor false"
    if field.role == "time" and field.text:
        return f"{shown} is not a date such as 2024-01-31 or 2024-01-31 13:05"
    if field.text:
        kind = "an arm" if field.role == "action" else "a label"
        return f"{shown} is not {kind}, but marks a missing value (if it is a name, rename it)"
    if field.role == "propensity":
        return f"{shown} is not a probability above 0 and at most 1"
    if re.fullmatch(EITHER, text):
        return f"{shown} is ambiguous, since no cell shows whether its mark is a decimal one"
    if re.fullmatch(r"[+-]?[0-9]*[.,][0-9]+", text) and len(text) < 30:
        return f"{shown} has another decimal mark than the rest of the column"
    if re.fullmatch(r"[+-]?[0-9.,]+[eE][+]?[0-9]+|[0-9.]{30,}", text):
        return f"{shown} is not a number below {LARGEST:g} in size"
    return f"{shown} is not a number"
