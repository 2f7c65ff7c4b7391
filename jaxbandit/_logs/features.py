"""Covariates, and the two factors of an outer product, from groups of ordinary columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from .encoding import Encoding, Term
from .labels import Label
from .store import Store

MAX_COVARIATES = 200

MIN_NEW_VARIANCE = 1e-9
"""The share of a column's variance that earlier columns must leave unexplained."""


def encoding_of(terms: Sequence[Term], role: str) -> Encoding:
    """Each text column loses its first level, but a factor keeps one way to make a constant.

    That is its first text column, with all its levels, or else a leading 1.
    """
    texts = [number for number, term in enumerate(terms) if term.levels is not None]
    factor = role != "covariates"
    parts: list[tuple[Label, int, int]] = [("constant", -1, -1)] if factor and not texts else []
    for number, (name, levels) in enumerate(terms):
        if levels is None:
            parts.append((name, number, -1))
            continue
        # A lone level stays, so that it is found to be constant and named in a warning.
        first = 0 if (factor and number == texts[0]) or len(levels) == 1 else 1
        for level, label in list(enumerate(levels))[first:]:
            parts.append(
                (label if factor and len(terms) == 1 else f"{name}={label}", number, level)
            )
    labels, sources, levels = zip(*parts, strict=True)
    return Encoding(
        tuple(terms), list(labels), np.array(sources), np.array(levels), np.zeros(len(parts))
    )


def without_redundancy(
    encoding: Encoding, store: Store, field: str
) -> tuple[Encoding, list[Label]]:
    """Less the numbers that are constant or follow from the others; and those numbers' labels.

    Covariates come back centred. A factor keeps the numbers that make its constant.
    """
    factor = field != "covariates"
    if factor and len(encoding.terms) == 1 and encoding.terms[0].levels:
        return encoding, []
    mean, covariance = _moments(store, field)
    lead = np.zeros(len(mean), bool)
    if factor:
        indicators = encoding.sources[encoding.levels >= 0]
        lead = encoding.sources == (indicators[0] if len(indicators) else -1)
    order = np.argsort(~lead, kind="stable")
    kept = lead.copy()
    kept[order] |= _independent(covariance[np.ix_(order, order)], mean[order])
    centre = np.zeros(kept.sum()) if factor else mean[kept]
    for chunk, fields in enumerate(store.read(field)):
        store.update(chunk, **{field: fields[field][:, kept] - centre})
    labels = np.array(encoding.labels, object)
    pruned = replace(
        encoding,
        labels=labels[kept].tolist(),
        sources=encoding.sources[kept],
        levels=encoding.levels[kept],
        centre=centre,
    )
    return pruned, labels[~kept].tolist()


def _moments(store: Store, field: str) -> tuple[Float[np.ndarray, " q"], Float[np.ndarray, "q q"]]:
    mean = sum(part[field].sum(axis=0, dtype=float) for part in store.read(field)) / store.rounds
    deviations = (part[field] - mean for part in store.read(field))
    return np.asarray(mean), np.asarray(sum(part.T @ part for part in deviations)) / store.rounds


def _independent(
    covariance: Float[np.ndarray, "q q"], mean: Float[np.ndarray, " q"]
) -> Bool[np.ndarray, " q"]:
    """A Cholesky factorisation that passes over each column which adds nothing to earlier ones."""
    factor = np.zeros_like(covariance)
    for column in range(len(mean)):
        rest = covariance[column:, column] - factor[column:, :column] @ factor[column, :column]
        rounding = (1e-11 * mean[column]) ** 2
        if rest[0] > MIN_NEW_VARIANCE * covariance[column, column] + rounding:
            factor[column:, column] = rest / np.sqrt(rest[0])
    return np.diag(factor) > 0
