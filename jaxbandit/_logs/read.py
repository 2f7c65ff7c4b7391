"""Read a log: open it, check its cells, assemble its rounds and screen them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._core.checks import check_choice
from .._core.files import printable
from .assembly import assemble
from .checking import LARGEST, Rounds
from .columns import Options, lay_out, plain
from .formats import open_table
from .formats.experiment import Recorded
from .formats.vowpal import Vowpal
from .labels import listed
from .log import Log
from .long import Pivoted, refuse_if_long
from .propensities import estimate_propensities
from .screening import screened

Names = str | Sequence[str] | None


def read_log(
    source: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | float | None = None,
    context: str | None = None,
    covariates: Names = None,
    unit: str | None = None,
    time: str | None = None,
    available: str | None = None,
    rows: Names = None,
    columns: Names = None,
    long: Names = None,
    missing: str = "refuse",
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    progress: bool = False,
) -> Log:
    """Read a logged experiment, and check every cell of it.

    A list of columns may also be one string with commas. In `covariates`, `rows` and `columns`,
    text becomes indicators. So do numbers, if the name ends in `id` or is followed by `:label`.

    Args:
        source: The path of a CSV or TSV file (also gzipped), a Parquet file or an .npz file; Vowpal
            Wabbit's DSJSON or `--cb_adf` text; the folder of an `Experiment` or a `Recommender`;
            a pandas, Polars or Arrow table; or a mapping of arrays.
        action: The column of the arms played, if it is not `action` or `arm`.
        reward: The column of the rewards, if it is not `reward`.
        propensity: The column of the played arms' probabilities, if it is not `propensity`,
            `pscore`, `probability` or `propensity_score`; one number for every round; or
            `"estimate"`, to fit them from the contexts and covariates.
        context: What comes before `.<row>.<column>` in the entries' names, if it is not `x`;
            for arrays, the contexts' name, if it is not `context`.
        covariates: Columns that get a coefficient of their own for each arm. They are centred.
        unit: The column of the person or other unit, whose rounds may depend on each other.
        time: The column that orders the rounds. Without it, the file's order is that of time.
        available: A column that is false where no choice was made. Such rounds are left out.
        rows: The context is the outer product of these columns with those of `columns`.
        columns: See `rows`. A group with no text column gets a leading 1.
        long: For a table with one line for each cell of a context, the columns that hold the
            round's key, the row, the column, any further sides, and the value.
        missing: `"refuse"` an empty cell of a context or a covariate, or `"fill"` it with its
            regression on the round's other cells.
        encoding: A text file's encoding, if it is not UTF-8.
        skip_bad_rows: Whether to leave out and count the rounds with a bad cell, and go on.
        progress: Whether to show progress on standard error.

    Examples:
        >>> table = {"arm": [0, 1], "reward": [3, 4], "site": ["a", "b"], "dose": [0.5, 2]}
        >>> log = jb.read_log(table, propensity=0.5, rows="site", columns="dose")
        >>> log.row_labels, log.column_labels, log.contexts[1].tolist()
        (['a', 'b'], ['constant', 'dose'], [[0.0, 0.0], [1.0, 2.0]])
    """
    check_choice("missing", missing, ("refuse", "fill"))
    options = Options(
        action=action,
        reward=reward,
        propensity=propensity if isinstance(propensity, str | None) else _probability(propensity),
        context=context,
        covariates=_split(covariates),
        unit=unit,
        time=time,
        available=available,
        rows=_split(rows),
        columns=_split(columns),
        long=_split(long),
        fill=missing == "fill",
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )
    _check_contexts(options)
    source = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    name = printable(source.name) if isinstance(source, Path) else type(source).__name__
    try:
        log = _read(name, source, options, progress)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return screened(log)


def as_log(source: Any, **options: Any) -> Log:
    """A `Log` as it is, and anything else through `read_log`."""
    if not isinstance(source, Log):
        return read_log(source, **options)
    if unused := sorted(options.keys() - {"progress"}):
        raise ValueError(f"The log has been read already. Pass {listed(unused)} to read_log.")
    return source


def _read(name: str, source: Any, options: Options, progress: bool) -> Log:
    with open_table(source, options) as table:
        recorded = table if isinstance(table, Recorded | Vowpal) else None
        options = recorded.options if recorded else options
        fields = lay_out(table.header, options, table.hold_text)
        if options.long:
            table = Pivoted(table, fields, options, progress)
        elif options.wide and not table.labels[0]:
            refuse_if_long(table, fields)
        log = assemble(name, Rounds(table, fields, options, progress), progress)
        if recorded:
            recorded.annotate(log)
    if options.propensity == "estimate" and all(field.role != "propensity" for field in fields):
        estimate_propensities(log, progress)
    return log


def _probability(value: Any) -> float:
    if not 1 / LARGEST < float(value) <= 1:
        raise ValueError(f"propensity must be in (0, 1], but is {value}.")
    return float(value)


def _split(names: Names) -> tuple[str, ...]:
    parts = names.split(",") if isinstance(names, str) else () if names is None else names
    return tuple(name for part in parts if (name := str(part).strip()))


def _check_contexts(options: Options) -> None:
    if options.long and len(options.long) < 4:
        raise ValueError(
            "long must name four columns: the round's key, the row, the column and the value. "
            f"Any further sides come before the value. It names {listed(options.long)}."
        )
    if sum(map(bool, (options.context, options.rows + options.columns, options.long))) > 1:
        raise ValueError(
            "Give the contexts in one way: `context`, `rows` and `columns`, or `long`."
        )
    factors = {plain(name) for name in options.rows + options.columns}
    if both := [name for name in options.covariates if plain(name) in factors]:
        raise ValueError(
            f"{listed(both)} is part of the context already, so its effect as a covariate could "
            "not be told apart. Leave it out of `covariates`."
        )
