"""From a table's good rounds to a `Log`."""

import re
from itertools import product

import numpy as np

from .checking import Rounds
from .encoding import Encoding, Term
from .features import encoding_of, without_redundancy
from .filling import fill
from .labels import Label, check_ids, doubtful, listed, sorted_labels, twins, typed
from .layout import Field
from .log import Log
from .source import batch_length
from .store import Store, compact
from .times import settled

STORED_AS = {"rows": "row_factors", "columns": "column_factors", "covariates": "covariates"}


def assemble(name: str, rounds: Rounds, progress: bool) -> Log:
    arms, positions = sorted_labels(list(rounds.codebooks[rounds.fields[0]]))
    _recode(rounds.store, "actions", positions)
    log = Log(name, rounds.store, arms, rounds.table.labels)
    _account_for_rows(log, rounds)
    if rounds.options.long:
        for column, labels in zip(rounds.options.long[1:3], rounds.table.labels, strict=True):
            log.warnings += _about_labels(column, labels)
    for field in _group(rounds, "unit"):
        _number_units(log, field.name, list(rounds.codebooks[field]))
    _build_features(log, rounds, progress)
    for field in _group(rounds, "time"):
        _sort_by_time(log, field.name)
    return log


def _number_units(log: Log, column: str, texts: list[str]) -> None:
    units: dict[Label, int] = {}
    _recode(log._store, "units", np.array([units.setdefault(u, len(units)) for u in typed(texts)]))
    log.unit_count = len(units)
    log.warnings += _about_labels(column, list(units))


def _sort_by_time(log: Log, column: str) -> None:
    """Rounds of one moment keep the file's order."""
    times = settled(log._store.whole("times").reshape(log.rounds, -1), column)
    log._store.put("times", times)
    if np.any(np.diff(times) < 0):
        log._store = log._store.reordered(np.argsort(times, kind="stable"))
        log.notes.append(f"The rounds were put in the order of {column!r}.")


def _build_features(log: Log, rounds: Rounds, progress: bool) -> None:
    """The covariates and an outer product's factors, with every empty cell filled."""
    outer = bool(rounds.options.rows or rounds.options.columns)
    roles = ["rows", "columns"] * outer + ["covariates"] * bool(rounds.options.covariates)
    encodings = {role: _encoding(log, rounds, role) for role in roles}
    if outer:
        log.warnings += _about_ids(rounds)
        # Only now is the contexts' size known, and with it the length of a batch.
        length = batch_length(len(encodings["rows"].labels) * len(encodings["columns"].labels))
        log._store = log._store.reordered(np.arange(log.rounds), length)
    for role, encoding in encodings.items():
        _expand(log._store, rounds, role, encoding)
    if rounds.empty_cells:
        _fill(log, rounds.empty_cells, encodings, progress)
    for role, encoding in encodings.items():
        encodings[role], dropped = without_redundancy(encoding, log._store, STORED_AS[role])
        if dropped:
            log.warnings.append(
                f"Left out of --{role}: {listed(dropped)}. Each is constant or follows from the "
                "others, so no log could show its effect."
            )
    log.covariate_encoding = encodings.get("covariates", Encoding())
    if outer:
        log.row_labels, log.column_labels = encodings["rows"].labels, encodings["columns"].labels
        _compact_factors(log._store)


def _recode(store: Store, field: str, positions: np.ndarray) -> None:
    for chunk, fields in enumerate(store.read(field)):
        store.update(chunk, **{field: positions.astype(np.int32)[fields[field]]})


def _account_for_rows(log: Log, rounds: Rounds) -> None:
    log.skipped, log.unavailable = rounds.skipped, rounds.unavailable
    log._left_out, index = np.concatenate(rounds.left_out), rounds.table.index
    log._index = index if index is not None and len(index) == rounds.seen else None
    if log.skipped:
        log.warnings.append(
            f"Skipped {log.skipped:,} of {rounds.seen:,} rows for a bad cell. Unless they are bad "
            f"at random, that biases the results. The first: {rounds.first_fault}"
        )
    log.skipped += len(rounds.wild.rows)
    log.warnings += rounds.wild.warnings()
    if log.unavailable:
        log.notes.append(
            f"No choice was made in {log.unavailable:,} of {rounds.seen:,} rounds. They are left "
            "out, so the results hold for rounds that are available."
        )


def _about_labels(column: str, labels: list[Label]) -> list[str]:
    check_ids(column, labels)
    warnings = []
    if marks := doubtful(labels):
        warnings.append(
            f"In column {column!r}, {listed(marks)} is read as a label, but may mark a missing "
            "value. If it does, empty those cells. If it is a name, renaming it ends this warning."
        )
    if alike := twins(labels):
        warnings.append(
            f"In column {column!r}, {listed(alike)} look like one name, and are kept apart."
        )
    return warnings


def _encoding(log: Log, rounds: Rounds, role: str) -> Encoding:
    terms = []
    for field in _group(rounds, role):
        levels = None
        if field.text:
            levels, _ = sorted_labels(list(rounds.codebooks[field]))
            if not levels:
                raise ValueError(f"Column {field.name!r} is empty in every round. Leave it out.")
            log.warnings += _about_labels(field.name, levels) + _about_amounts(field, levels)
            log.notes.append(f"In --{role}, {field.name!r} is read as {len(levels):,} labels.")
        terms.append(Term(field.name, levels))
    return encoding_of(terms, role)


def _expand(store: Store, rounds: Rounds, role: str, encoding: Encoding) -> None:
    """Store a group's numbers, uncentred and with NaN where a cell is empty."""
    lookups = {
        number: np.append(sorted_labels(list(rounds.codebooks[field]))[1], np.nan)
        for number, field in enumerate(_group(rounds, role))
        if field.text
    }
    for chunk, fields in enumerate(store.read(f"{role} cells" if encoding.terms else "rows")):
        (cells,) = fields.values() if encoding.terms else [np.empty((len(fields["rows"]), 0))]
        for number, lookup in lookups.items():
            cells[:, number] = lookup[np.nan_to_num(cells[:, number], nan=-1).astype(int)]
        store.update(chunk, **{STORED_AS[role]: encoding.expand(cells)})


def _group(rounds: Rounds, role: str) -> list[Field]:
    return [field for field in rounds.fields if field.role == role]


def _fill(log: Log, count: int, encodings: dict[str, Encoding], progress: bool) -> None:
    names = [f"The entry {entry}" for entry in product(log.row_labels, log.column_labels)]
    names += [f"Column {label!r}" for encoding in encodings.values() for label in encoding.labels]
    fill(log._store, ["contexts", *(STORED_AS[role] for role in encodings)], names, progress)
    log.filled = count
    log.notes.append(
        f"{log.filled:,} empty cells were filled, each by its regression on the round's other "
        "cells. That assumes that being empty says nothing more about a cell or the reward."
    )


def _compact_factors(store: Store) -> None:
    """A product with 0 or 1 is exact, so single precision serves if it holds both factors."""
    for chunk, fields in enumerate(store.read("row_factors", "column_factors")):
        if any(np.all((factor == 0) | (factor == 1)) for factor in fields.values()):
            store.update(chunk, **{name: compact(factor) for name, factor in fields.items()})


def _about_ids(rounds: Rounds) -> list[str]:
    """One column of whole numbers on either side is more likely ids than amounts."""
    groups, unsure = [_group(rounds, role) for role in ("rows", "columns")], []
    if any(len(group) != 1 for group in groups):
        return []
    for (field,) in groups:
        (cells,) = rounds.store.sample(1000, [f"{field.role} cells"]).values()
        values = np.unique(cells[~np.isnan(cells)])
        if not (field.text or field.declared) and len(values) > 2 and not np.any(values % 1):
            unsure.append(field.name)
    return [
        f"The whole numbers of {name!r} are read as amounts. If they name things, as ids do, "
        f"write '{name}:label'. If they are amounts, write '{name}:number'."
        for name in unsure
    ]


def _about_amounts(field: Field, levels: list[Label]) -> list[str]:
    """Such as $12.50 or 40%, which are text to the reader."""
    amounts = [v for v in levels if re.fullmatch(r"[$€£¥] ?[0-9.,]+|[0-9.,]+ ?[%$€£]", str(v))]
    if field.declared or len(amounts) < 5:
        return []
    return [
        f"Column {field.name!r} is read as labels, such as {amounts[0]!r}. If they are amounts, "
        f"remove the symbol. If they are labels, write '{field.name}:label'."
    ]
