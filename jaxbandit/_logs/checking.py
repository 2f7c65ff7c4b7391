"""Check every cell of a table, and keep the good rounds."""

import math
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from .._core.progress import progress_bar
from .columns import Options, check_entries
from .features import MAX_COVARIATES
from .labels import DOUBTFUL_MARKS, spelt
from .layout import GROUPS, Field
from .numerals import EITHER
from .repeats import fingerprints
from .source import Cells, Codebook, Table, batch_length, coded
from .store import Store, compact
from .times import readings
from .wild import WildRows

MAX_ARMS = 1000

LARGEST = 1e30
"""Of a number, and of 1 / propensity, so that no square of their product overflows."""

TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1,0"], 1.0)
TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "0,0"], 0.0)

PARSED = ("available", "time")
"""The roles whose text stands for numbers."""


class Rounds:
    """The good rounds of a table, and an account of the others.

    The store has a field for each role, in which a label is its code in the field's codebook.
    """

    def __init__(self, table: Table, fields: Sequence[Field], options: Options) -> None:
        self.table, self.fields, self.options = table, fields, options
        self.store = Store()
        self.codebooks = {f: Codebook() for f in fields if f.text and f.role not in PARSED}
        self.seen = self.skipped = self.unavailable = self.empty_cells = 0
        self.wild = WildRows()
        self.left_out: list[np.ndarray] = []
        self.first_fault = ""
        self._texts = [field for field in fields if field.text]
        self._numbers = [field for field in fields if not field.text]

    def read(self, progress: bool) -> None:
        labels, numbers = ([f.position for f in part] for part in (self._texts, self._numbers))
        length = batch_length(math.prod(map(len, self.table.labels)) + len(self.fields) - 2)
        with progress_bar("Reading rows", None, progress) as advance:
            for cells in self.table.cells(labels, numbers, length):
                self._add(cells)
                advance(len(cells.rows))
        if not self.store.rounds:
            if self.skipped:
                raise ValueError(f"Every row is bad. {self.first_fault}")
            raise ValueError("No round is available." if self.seen else "The log has no rows.")

    def _add(self, cells: Cells) -> None:
        parsed = [*map(_parsed, self._texts, cells.labels), *cells.numbers.T]
        columns = list(zip(self._texts + self._numbers, parsed, strict=True))
        faults = [self._faults(*column) for column in columns]
        # Most batches have no bad entry, which their extremes show at little cost.
        clean = -LARGEST < cells.entries.min(initial=0) <= cells.entries.max(initial=0) < LARGEST
        if not clean:
            faults += list(_bad_numbers(cells.entries, self.options.fill).T)

        offered = np.ones(len(cells.rows), bool)
        for field, values in columns:
            if field.role == "available":
                offered = (values != 0) | cells.overflowing
        bad = (np.any(faults, axis=0) | cells.overflowing) & offered
        good = offered & ~bad
        if bad.any() and not self.first_fault:
            self._report(cells, int(bad.argmax()), faults)
        self.seen += len(good)
        self.skipped += int(bad.sum())
        self.unavailable += int(np.sum(~offered))
        numbers = [x for f, x in columns if f.role in ("reward", *GROUPS) and not f.text]
        good[good] = ~self.wild.among(cells.rows, good, cells.entries, np.column_stack(numbers))
        self.left_out.append(cells.rows[~good])

        kept = slice(None) if good.all() else good
        roles: dict[str, list[np.ndarray]] = {}
        for field, values in sorted(columns, key=lambda column: self.fields.index(column[0])):
            part = values[kept]
            if field in self.codebooks:
                part = coded(part, self.codebooks[field])
                part = np.where(part < 0, np.nan, part) if field.role in GROUPS else part
            roles.setdefault(field.role, []).append(part)
        self._check_limits()
        self._keep(cells.rows[kept], roles, cells.entries[kept], clean)

    def _keep(
        self, rows: np.ndarray, roles: dict[str, list[np.ndarray]], entries: np.ndarray, clean: bool
    ) -> None:
        groups = {role: np.column_stack(roles[role]) for role in GROUPS if role in roles}
        for part in (*groups.values(), *([] if clean else [entries])):
            self.empty_cells += int(np.isnan(part).sum())
        given = self.options.propensity
        constant = np.full(len(rows), given if isinstance(given, float) else np.nan)
        self.store.append(
            rows=rows,
            actions=roles["action"][0],
            rewards=roles["reward"][0],
            propensities=roles.get("propensity", [constant])[0],
            contexts=compact(entries).reshape(len(rows), *map(len, self.table.labels)),
            fingerprints=fingerprints(entries, *groups.values()),
            **{f"{role}s": roles[role][0] for role in ("unit", "time") if role in roles},
            **{f"{role} cells": cells for role, cells in groups.items()},
        )

    def _faults(self, field: Field, values: np.ndarray) -> Bool[np.ndarray, " n"]:
        may_be_empty = self.options.fill and field.role in GROUPS
        if field in self.codebooks:
            return (values == "") & (not may_be_empty)
        if field.role == "propensity":
            return ~((values > 1 / LARGEST) & (values <= 1))
        bad = _bad_numbers(values, may_be_empty)
        # A date has two readings, and one that fits is enough.
        return np.asarray(bad.all(axis=1)) if bad.ndim > 1 else bad

    def _check_limits(self) -> None:
        counts = {field: len(codebook) for field, codebook in self.codebooks.items()}
        if counts[self.fields[0]] > MAX_ARMS and not self.options.any_arms:
            raise ValueError(
                f"Column {self.fields[0].name!r} holds more than {MAX_ARMS:,} arms, which is "
                "the limit. Check that it is the right column, or pool some arms."
            )
        # A column of labels makes one number fewer than it has levels, and a factor has a constant.
        rows, columns, covariates = (
            sum(max(counts.get(f, 2) - 1, 0) for f in self.fields if f.role == role)
            for role in GROUPS
        )
        check_entries((rows + 1) * (columns + 1), known=False)
        if covariates > MAX_COVARIATES:
            widest = max(
                (f for f in self.fields if f.role == "covariates"), key=lambda f: counts.get(f, 0)
            )
            raise ValueError(
                f"The covariates make more than {MAX_COVARIATES} numbers, which is the limit. "
                f"{widest.name!r} makes most. Pool its labels or, if they name people or other "
                "units, give it as --unit."
            )

    def _report(self, cells: Cells, row: int, faults: list[np.ndarray]) -> None:
        """Put a row's first bad cell in words, and refuse the table unless it is to be skipped."""
        cure = "Correct it"
        if cells.overflowing[row]:
            self.first_fault = f"Data row {cells.rows[row]} has more cells than the header."
        else:
            column, fields = (
                [fault[row] for fault in faults].index(True),
                self._texts + self._numbers,
            )
            field = fields[column] if column < len(fields) else Field("context", "", 0, False)
            place, text = cells.cell(row, column)
            self.first_fault = f"{place}: {_fault(field, text)}."
            if field.role in ("context", *GROUPS):
                if spelt(text).lower() in {"", *DOUBTFUL_MARKS}:
                    cure += ", fill such cells with --missing fill"
                elif field.role in GROUPS:
                    cure += f", read the column as labels with --{field.role} '{field.name}:label'"
        if not self.options.skip_bad_rows:
            raise ValueError(
                f"{self.first_fault} {cure}, or leave such rows out with --skip-bad-rows."
            )


def _parsed(field: Field, labels: np.ndarray) -> np.ndarray:
    if field.role == "available":
        return np.array([TRUTHS.get(label.lower(), np.nan) for label in labels])
    return readings(labels.tolist()) if field.role == "time" else labels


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
