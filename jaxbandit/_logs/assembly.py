"""From a table's good rounds to a `Log`."""

import re
from collections.abc import Callable
from itertools import product

import numpy as np

from .checking import Rounds
from .encoding import Encoding, Term, encoding_of
from .filling import filled
from .labels import Label, about_labels, check_ids, listed, sorted_labels, typed
from .log import FACTORS, Batch, Log, changed, only
from .source import batch_length
from .store import Fields, Store, compact, sampled
from .times import settled


def assemble(name: str, rounds: Rounds, progress: bool) -> Log:
    """The log as it was read, in the order of time."""
    store, count, given = rounds.store, rounds.store.rounds, rounds.options.propensity
    arms, positions = sorted_labels(list(rounds.codebooks[rounds.fields[0]]))

    def column(role: str, default: float = 0) -> np.ndarray:
        fields = rounds.group(role)
        return store.whole(fields[0].key) if fields else np.broadcast_to(default, count)

    every = Batch(
        rows=store.whole("rows"),
        actions=positions.astype(np.int32)[column("action")],
        rewards=column("reward"),
        propensities=column("propensity", given if isinstance(given, float) else np.nan),
        contexts=np.empty((count, 0, 0)),
        places=np.arange(count),
        covariates=np.empty((count, 0)),
        units=np.zeros(count, np.int32),
        times=column("time"),
        fingerprints=store.whole("fingerprints"),
        stored=np.arange(count),
    )
    log = Log(name, every, store, arms, rounds.table.labels)
    rounds.account(log)
    for axis, labels in zip(rounds.options.long[1:-1], rounds.table.labels, strict=False):
        _check_labels(log, axis, labels)
    for field in rounds.group("unit"):
        numbers: dict[Label, int] = {}
        units = [numbers.setdefault(x, len(numbers)) for x in typed(list(rounds.codebooks[field]))]
        log = changed(log, units=np.array(units, np.int32)[column("unit")])
        _check_labels(log, field.name, list(numbers))
    log = _with_features(log, rounds, progress)
    for field in rounds.group("time"):
        log = _in_time(log, field.name)
    return log


def _in_time(log: Log, column: str) -> Log:
    """Rounds of one moment keep the file's order."""
    times = settled(log._rounds.times.reshape(log.rounds, -1), column)
    order = np.argsort(times, kind="stable")
    log = changed(log, times=times, places=np.argsort(order))
    log._timed = True
    if np.any(np.diff(times) < 0):
        log = only(log, order)
        log.notes.append(f"The rounds were put in the order of {column!r}.")
    return log


def _with_features(log: Log, rounds: Rounds, progress: bool) -> Log:
    """With its covariates and an outer product's factors, and with every empty cell filled."""
    store, encodings = rounds.store, dict[str, Encoding]()
    if rounds.options.rows or rounds.options.columns:
        encodings["rows"], rows = _encoded(log, rounds, "rows")
        encodings["columns"], columns = _encoded(log, rounds, "columns")
        log.warnings += _about_ids(rounds)
        length = batch_length(len(encodings["rows"].labels) * len(encodings["columns"].labels))
        lots = np.split(np.arange(log.rounds), range(length, log.rounds, length))
        store = Store(dict(zip(FACTORS, (rows(x), columns(x)), strict=True)) for x in lots)
    encodings["covariates"], numbers = _encoded(log, rounds, "covariates")
    covariates = numbers(np.arange(log.rounds))
    if rounds.empty_cells:
        names = [f"The entry {entry}" for entry in product(*log.labels.values())]
        names += [f"Column {label!r}" for x in encodings.values() for label in x.labels]
        store, log.filled = filled(store, covariates, names, progress), rounds.empty_cells
        log.notes.append(
            f"{log.filled:,} empty cells were filled, each by its regression on the round's other "
            "cells. That assumes that being empty says nothing more about a cell or the reward."
        )

    def informative(role: str, field: str | None = None) -> np.ndarray:
        blocks = (x[field] for x in store.read(field)) if field else [covariates]
        kept = encodings[role].independent(blocks, factor=bool(field))
        if dropped := encodings[role].only(~kept).labels:
            log.warnings.append(
                f"Left out of `{role}`: {listed(dropped)}. Each is constant or follows from the "
                "others, so no log could show its effect."
            )
        return kept

    if "rows" in encodings:
        kept = list(map(informative, encodings, FACTORS))
        log._factors = [encodings["rows"].only(kept[0]), encodings["columns"].only(kept[1])]
        log.row_labels, log.column_labels = (encoding.labels for encoding in log._factors)
        store = Store(_pruned(factors, kept) for factors in store.read(*FACTORS))
    kept = informative("covariates")
    covariates = covariates[:, kept]
    centre = covariates.mean(axis=0)
    log.covariate_encoding, log._store = encodings["covariates"].only(kept, centre), store
    return changed(log, covariates=covariates - centre)


def _encoded(
    log: Log, rounds: Rounds, role: str
) -> tuple[Encoding, Callable[[np.ndarray], np.ndarray]]:
    """A group's encoding; and for any rounds, its uncentred numbers with NaN for an empty cell."""
    fields, terms, lookups = rounds.group(role), [], {}
    for field in fields:
        levels = None
        if field.text:
            levels, positions = sorted_labels(list(rounds.codebooks[field]))
            if not levels:
                raise ValueError(f"Column {field.name!r} is empty in every round. Leave it out.")
            lookups[field.key] = np.append(positions, np.nan)
            _check_labels(log, field.name, levels)
            log.warnings += [] if field.declared else _about_amounts(field.name, levels)
            log.notes.append(f"In `{role}`, {field.name!r} is read as {len(levels):,} labels.")
        terms.append(Term(field.name, levels))
    encoding = encoding_of(terms, factor=role != "covariates")

    def numbers(indices: np.ndarray) -> np.ndarray:
        stored = rounds.store.take(indices, [field.key for field in fields])
        cells = [lookups[key][x] if key in lookups else x for key, x in stored.items()]
        return encoding.expand(cells, len(indices))

    return encoding, numbers


def _pruned(factors: Fields, kept: list[np.ndarray]) -> Fields:
    """A product with 0 or 1 is exact, so single precision serves if it holds both factors."""
    factors = {name: factors[name][:, own] for name, own in zip(FACTORS, kept, strict=True)}
    exact = any(np.all((factor == 0) | (factor == 1)) for factor in factors.values())
    return {name: compact(factor) if exact else factor for name, factor in factors.items()}


def _check_labels(log: Log, column: str, labels: list[Label]) -> None:
    check_ids(column, labels)
    log.warnings += about_labels(f"In column {column!r}", labels)


def _about_ids(rounds: Rounds) -> list[str]:
    """One column of whole numbers on either side is more likely ids than amounts."""
    groups, warnings = [rounds.group(role) for role in ("rows", "columns")], []
    for (field,) in groups if all(len(group) == 1 for group in groups) else ():
        cells = rounds.store.whole(field.key)[sampled(rounds.store.rounds, 1000)]
        values, name = np.unique(cells[~np.isnan(cells)]), field.name
        if not (field.text or field.declared) and len(values) > 2 and not np.any(values % 1):
            warnings.append(
                f"The whole numbers of {name!r} are read as amounts. If they name things, as ids "
                f"do, write '{name}:label'. If they are amounts, write '{name}:number'."
            )
    return warnings


def _about_amounts(name: str, levels: list[Label]) -> list[str]:
    """Such as $12.50 or 40%, which are text to the reader."""
    amounts = [v for v in levels if re.fullmatch(r"[$€£¥] ?[0-9.,]+|[0-9.,]+ ?[%$€£]", str(v))]
    if len(amounts) < 5:
        return []
    return [
        f"Column {name!r} is read as labels, such as {amounts[0]!r}. If they are amounts, "
        f"remove the symbol. If they are labels, write '{name}:label'."
    ]
