"""Read a log and check every cell of it."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from .._core.checks import check_value
from .._core.progress import progress_bar
from .arrays import Archive, open_arrays
from .columns import Names
from .labels import listed, order, tidy, typed
from .log import Log
from .numbers import EITHER
from .screening import screen
from .source import Cells, Source
from .store import Store, compact

MOST_ARMS = 1000

LARGEST = 1e30
"""Of a number, and of 1 / propensity, so that no square of their product overflows."""


def read_log(
    source: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | float | None = None,
    context: str | None = None,
    covariates: str | Sequence[str] | None = None,
    unit: str | None = None,
    time: str | None = None,
    available: str | None = None,
    rows: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    long: str | Sequence[str] | None = None,
    missing: str = "refuse",
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    progress: bool = False,
) -> Log:
    """Read a logged experiment, in batches. Its rows must be in the order of time.

    Args:
        source: The path of a CSV or TSV file (also gzipped), a Parquet file or an .npz file; a
            pandas, Polars or Arrow table; or a mapping of arrays, named as in an .npz file.
        action: The column of the arms played, if it is not `action` or `arm`.
        reward: The column of the rewards, if it is not `reward`.
        propensity: The column of the played arms' probabilities, if it is not `propensity`,
            `pscore`, `probability` or `propensity_score`; or one number for every round.
        context: What comes before `.<row>.<column>` in the entries' names, if it is not `x`;
            for arrays, the contexts' name, if it is not `context`.
        encoding: A text file's encoding, if it is not UTF-8.
        skip_bad_rows: Whether to leave out and count the rows with a bad cell, and go on.
        progress: Whether to show progress on standard error.
    """
    if any((covariates, unit, time, available, rows, columns, long, missing != "refuse")):
        raise NotImplementedError("Only wide tables without further columns can be read.")
    if not isinstance(propensity, str | None):
        check_value("propensity", propensity, lambda p: (p > 1 / LARGEST) & (p <= 1), "in (0, 1]")
        propensity = float(propensity)
    names = Names(action, reward, propensity, context)
    source = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    name = source.name if isinstance(source, Path) else type(source).__name__
    try:
        with _opened(source, names, encoding) as opened:
            log = _checked(name, opened, names, skip_bad_rows, progress)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    log.warnings += screen(log)
    return log


def as_log(source: Any, **options: Any) -> Log:
    """A `Log` as it is, and anything else through `read_log`."""
    if not isinstance(source, Log):
        return read_log(source, **options)
    if unused := sorted(options.keys() - {"progress"}):
        raise ValueError(f"The log has been read already. Pass {listed(unused)} to read_log.")
    return source


@contextmanager
def _opened(source: Any, names: Names, encoding: str | None) -> Iterator[Source]:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, Path):
            source.stat()
        if isinstance(source, Mapping):
            yield open_arrays(source, names)
        elif isinstance(source, Path) and source.suffix.lower() == ".npz":
            yield open_arrays(Archive(source, Path(folder)), names)
        elif isinstance(source, Path) or hasattr(source, "columns"):
            from .tables import open_table  # so that importing the package loads no table library

            with open_table(source, names, encoding, Path(folder)) as table:
                yield table
        else:
            raise ValueError("A log must be a path, a data frame or a mapping of arrays.")


def _checked(name: str, source: Source, names: Names, skip_bad_rows: bool, progress: bool) -> Log:
    store, codes, seen, first_bad = Store(), dict[str, int](), 0, None
    shape = tuple(map(len, source.labels))
    with progress_bar("Reading rows", None, progress) as advance, closing(source.cells):
        for cells in source.cells:
            arms = list(map(tidy, cells.arms))
            faults = _faults(cells, arms)
            good = ~(faults.any(axis=1) | cells.overflowing)
            if first_bad is None and not good.all():
                row = int(np.argmin(good))
                first_bad = (
                    seen + row,
                    None if cells.overflowing[row] else int(faults[row].argmax()),
                )
                if not skip_bad_rows:
                    break
            kept = slice(None) if good.all() else good
            outcomes, played = cells.outcomes[kept], cells.codes[kept]
            lookup = np.zeros(len(arms), np.int32)
            for code in np.unique(played):
                lookup[code] = codes.setdefault(arms[code], len(codes))
            if len(codes) > MOST_ARMS:
                raise ValueError(
                    f"Column {source.columns[0]!r} holds more than {MOST_ARMS:,} arms, which is "
                    "the limit. Check that it is the right column, or pool some arms."
                )
            constant = isinstance(names.propensity, float)
            propensities = np.full(len(played), names.propensity) if constant else outcomes[:, 1]
            rows = seen + 1 + np.flatnonzero(good)
            contexts = cells.entries[kept].reshape(len(rows), *shape)
            store.append(
                rows=rows,
                actions=lookup[played],
                rewards=outcomes[:, 0],
                propensities=propensities,
                contexts=compact(contexts),
            )
            seen += len(good)
            advance(len(good))

    example = "" if first_bad is None else _fault(source, names, *first_bad)
    if example and not skip_bad_rows:
        raise ValueError(f"{example} Correct it, or leave such rows out with --skip-bad-rows.")
    if not store.rounds:
        raise ValueError(f"Every row is bad. {example}" if seen else "The log has no rows.")
    labels = typed(list(codes))
    arms = sorted(set(labels), key=order)
    positions = np.array([arms.index(label) for label in labels], np.int32)
    for chunk, fields in enumerate(store.read("actions")):
        store.update(chunk, actions=positions[fields["actions"]])
    log = Log(name, store, arms, source.labels)
    log.skipped = seen - store.rounds
    if log.skipped:
        log.warnings.append(
            f"Skipped {log.skipped:,} of {seen:,} rows for a bad cell. Unless they are bad at "
            f"random, that biases the results. The first: {example}"
        )
    return log


def _faults(cells: Cells, arms: list[str]) -> Bool[np.ndarray, "n columns"]:
    absent = np.array([arm.lower() in ("", "nan", "#n/a") for arm in arms], bool)
    outcomes = ~(np.abs(cells.outcomes) < LARGEST)
    outcomes[:, 1:] |= (cells.outcomes[:, 1:] <= 1 / LARGEST) | (cells.outcomes[:, 1:] > 1)
    faults = [absent[cells.codes], outcomes]
    # Most batches have no bad entry, which their extremes show at little cost.
    if not -LARGEST < cells.entries.min(initial=0) <= cells.entries.max(initial=0) < LARGEST:
        faults.append(~(np.abs(cells.entries) < LARGEST))
    return np.column_stack(faults)


def _fault(source: Source, names: Names, row: int, column: int | None) -> str:
    """A bad cell in words. No column stands for cells beyond the header."""
    if column is None:
        return f"Data row {row + 1} has more cells than the header."
    text = source.text(row, column).strip()
    if not text:
        fault = "the cell is empty"
    elif column == 0:
        fault = f"{text!r} is not an arm"
    elif column == 2 and "propensity" in names.roles():
        fault = f"{text[:40]!r} is not a probability above 0 and at most 1"
    elif re.fullmatch(EITHER, text):
        fault = f"{text!r} is ambiguous, since no cell shows whether its mark is a decimal one"
    elif re.fullmatch(r"[+-]?[0-9]*[.,][0-9]+", text) and len(text) < 30:
        fault = f"{text!r} has another decimal mark than the rest of the column"
    else:
        fault = f"{text[:40]!r} is not a number" + (
            f" below {LARGEST:g} in size"
            if re.fullmatch(r"[+-]?[0-9.,]+[eE][+]?[0-9]+|[0-9.]{30,}", text)
            else ""
        )
    return f"Data row {row + 1}, column {source.columns[column]!r}: {fault}."
