"""From a table's good rounds to a `Log`."""

from itertools import product

import numpy as np

from .checking import Rounds
from .encoding import Encoding, Term
from .features import encoding_of, without_redundancy
from .filling import fill
from .labels import Label, doubtful, listed, sorted_labels, typed
from .layout import GROUPS, Field
from .log import Log
from .source import batch_length
from .store import Store, compact
from .times import order_in_time

STORED_AS = {"rows": "row_factors", "columns": "column_factors", "covariates": "covariates"}


def assemble(name: str, rounds: Rounds, progress: bool) -> Log:
    store, table = rounds.store, rounds.table
    roles = {field.role: field for field in rounds.fields}
    arms, positions = sorted_labels(list(rounds.codebooks[roles["action"]].codes))
    _recode(rounds, "actions", positions)
    log = Log(name, store, arms, table.labels)
    _account_for_rows(log, rounds)

    if "unit" in roles:
        units: dict[Label, int] = {}
        labels = typed(list(rounds.codebooks[roles["unit"]].codes))
        _recode(rounds, "units", np.array([units.setdefault(u, len(units)) for u in labels]))
        log.unit_count = len(units)
        _warn_of_marks(log, roles["unit"].name, list(units))

    outer = "rows" in roles or "columns" in roles
    groups = [role for role in GROUPS if (role in roles if role == "covariates" else outer)]
    encodings = {role: _encoding(log, rounds, role) for role in groups}
    if outer:
        # Only now is the contexts' size known, and with it the length of a batch.
        length = batch_length(len(encodings["rows"].labels) * len(encodings["columns"].labels))
        store = rounds.store = log._store = store.reordered(np.arange(log.rounds), length)
    for role, encoding in encodings.items():
        _expand(rounds, role, encoding)
    if rounds.empty_cells:
        _fill(log, rounds, encodings, progress)
    for role, encoding in encodings.items():
        encodings[role], dropped = without_redundancy(encoding, store, STORED_AS[role])
        if dropped:
            log.warnings.append(
                f"Left out of --{role}: {listed(dropped)}. Each is constant or follows from the "
                "others, so no log could show its effect."
            )
    log.covariate_encoding = encodings.get("covariates", Encoding())
    if outer:
        log.row_labels, log.column_labels = encodings["rows"].labels, encodings["columns"].labels
        log.warnings += _about_ids(rounds)
        _compact_factors(store)

    if "time" in roles:
        order = order_in_time(store.whole("times").reshape(log.rounds, -1), roles["time"].name)
        if np.any(np.diff(order) < 0):
            log._store = store.reordered(order)
            log.notes.append(f"The rounds were put in the order of {roles['time'].name!r}.")
    return log


def _recode(rounds: Rounds, field: str, positions: np.ndarray) -> None:
    for chunk, fields in enumerate(rounds.store.read(field)):
        rounds.store.update(chunk, **{field: positions.astype(np.int32)[fields[field]]})


def _account_for_rows(log: Log, rounds: Rounds) -> None:
    log.skipped, log.unavailable = rounds.skipped, rounds.unavailable
    log._left_out, index = np.concatenate(rounds.left_out), rounds.table.index
    log._index = index if index is not None and len(index) == rounds.seen else None
    if log.skipped:
        log.warnings.append(
            f"Skipped {log.skipped:,} of {rounds.seen:,} rows for a bad cell. Unless they are bad "
            f"at random, that biases the results. The first: {rounds.first_fault}"
        )
    if log.unavailable:
        log.notes.append(
            f"No choice was made in {log.unavailable:,} of {rounds.seen:,} rounds. They are left "
            "out, so the results hold for rounds that are available."
        )


def _warn_of_marks(log: Log, column: str, labels: list[Label]) -> None:
    if marks := doubtful(labels):
        log.warnings.append(
            f"In column {column!r}, {listed(marks)} is read as a label, but may mark a missing "
            "value. If it does, empty those cells. If it is a name, renaming it ends this warning."
        )


def _encoding(log: Log, rounds: Rounds, role: str) -> Encoding:
    terms = []
    for field in _group(rounds, role):
        levels = None
        if field.text:
            levels, _ = sorted_labels(list(rounds.codebooks[field].codes))
            if not levels:
                raise ValueError(f"Column {field.name!r} is empty in every round. Leave it out.")
            _warn_of_marks(log, field.name, levels)
            log.notes.append(f"In --{role}, {field.name!r} is read as {len(levels):,} labels.")
        terms.append(Term(field.name, levels))
    return encoding_of(terms, role)


def _expand(rounds: Rounds, role: str, encoding: Encoding) -> None:
    """Store a group's numbers, uncentred and with NaN where a cell is empty."""
    lookups = {
        number: np.append(sorted_labels(list(rounds.codebooks[field].codes))[1], np.nan)
        for number, field in enumerate(_group(rounds, role))
        if field.text
    }
    for chunk, fields in enumerate(
        rounds.store.read(f"{role} cells" if encoding.terms else "rows")
    ):
        (cells,) = fields.values() if encoding.terms else [np.empty((len(fields["rows"]), 0))]
        for number, lookup in lookups.items():
            cells[:, number] = lookup[np.nan_to_num(cells[:, number], nan=-1).astype(int)]
        rounds.store.update(chunk, **{STORED_AS[role]: encoding.expand(cells)})


def _group(rounds: Rounds, role: str) -> list[Field]:
    return [field for field in rounds.fields if field.role == role]


def _fill(log: Log, rounds: Rounds, encodings: dict[str, Encoding], progress: bool) -> None:
    names = [f"The entry {entry}" for entry in product(log.row_labels, log.column_labels)]
    names += [f"Column {label!r}" for encoding in encodings.values() for label in encoding.labels]
    fill(rounds.store, ["contexts", *(STORED_AS[role] for role in encodings)], names, progress)
    log.filled = rounds.empty_cells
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
