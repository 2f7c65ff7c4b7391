"""Fill each empty cell with its regression on the round's other cells.

The regression is a normal model's conditional mean, fitted by EM. It is pooled over the arms and
sees neither action nor reward. With P the precision, and deviations from the mean split into an
empty part and an observed one, the filled values are -inv(P[empty, empty]) P[empty, observed] x.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .._core.progress import progress_bar
from .._core.threads import one_blas_thread
from .log import context_fields
from .source import batch_length
from .store import Fields, Store, sampled

MAX_BLOCK = 400
"""A larger context is cut into blocks of consecutive entries, each with a model of its own."""

MAX_SAMPLED_ROUNDS = 6000
MAX_SAMPLED_NUMBERS = 20_000_000
MAX_STEPS = 6

MIN_GAIN = 0.05
"""EM stops once a step changes the cells' residual variances by less than this, on average."""


class Normal(NamedTuple):
    """A model of cells, with the precision of their standardised values."""

    mean: Float[np.ndarray, " p"]
    scale: Float[np.ndarray, " p"]
    precision: Float[np.ndarray, "p p"]


def filled(
    store: Store, covariates: Float[np.ndarray, "rounds q"], names: Sequence[str], progress: bool
) -> Store:
    """The contexts without a NaN. The covariates are filled in place. Both have their `names`."""

    def side_by_side(parts: Fields, rounds: np.ndarray | slice) -> Float[np.ndarray, "n numbers"]:
        return np.hstack([*(x.reshape(len(x), -1) for x in parts.values()), covariates[rounds]])

    fields, size = context_fields(store), len(names) - covariates.shape[1]
    rounds = sampled(store.rounds, min(MAX_SAMPLED_ROUNDS, MAX_SAMPLED_NUMBERS // len(names)))
    sample = side_by_side(store.take(rounds, fields), rounds)
    if (unseen := np.isnan(sample).all(axis=0)).any():
        raise ValueError(
            f"{names[int(unseen.argmax())]} is empty in all or nearly all rounds, so nothing "
            "shows how to fill it. Leave it out."
        )
    blocks = np.array_split(np.arange(size), max(math.ceil(size / MAX_BLOCK), 1))
    blocks = [np.r_[block, size : len(names)] for block in blocks]
    model, whole = cache(lambda number: fit_normal(sample[:, blocks[number]])), Store()

    with one_blas_thread(), progress_bar("Filling empty cells", store.rounds, progress) as advance:
        for parts in store.read(*fields):
            rounds = slice(whole.rounds, whole.rounds + len(parts[fields[0]]))
            cells = side_by_side(parts, rounds)
            found = cells.copy()
            for number, block in enumerate(blocks):
                if np.isnan(values := cells[:, block]).any():
                    found[:, block] = conditional_means(values, model(number))
            *own, covariates[rounds] = np.hsplit(
                found, np.cumsum([x[0].size for x in parts.values()])
            )
            for part, values in zip(parts.values(), own, strict=True):
                part[:] = values.reshape(part.shape)
            whole.append(**parts)
            advance(len(cells))
    return whole


def conditional_means(cells: Float[np.ndarray, "n p"], model: Normal) -> Float[np.ndarray, "n p"]:
    """The cells, with the model's expectation in place of each NaN."""
    deviations = _expected((cells - model.mean) / model.scale, model.precision)
    return np.where(np.isnan(cells), model.mean + model.scale * deviations, cells)


def fit_normal(cells: Float[np.ndarray, "n p"]) -> Normal:
    """EM from independent cells, with the covariance shrunk at each step."""
    mean, scale = np.nanmean(cells, axis=0), np.nanstd(cells, axis=0)
    scale = np.where(scale > 1e-11 * np.abs(mean), scale, 1.0)
    standard, empty = (cells - mean) / scale, np.isnan(cells)
    centre = np.zeros(len(mean))
    deviations, uncertainty = np.where(empty, 0, standard), np.diag(empty.mean(axis=0))
    precision = np.eye(len(mean))
    for step in range(MAX_STEPS + 1):
        if step:
            deviations = _expected(standard - centre, precision)
            # This small term is the dearest, so about a thousand rounds stand in for all.
            uncertainty = _uncertainty(empty[:: len(empty) // 1500 + 1], precision)
        centre += deviations.mean(axis=0)
        deviations -= deviations.mean(axis=0)
        covariance = deviations.T @ deviations / len(cells) + uncertainty
        before, precision = precision, np.linalg.inv(_shrunk(covariance, len(cells)))
        if np.mean(np.abs(np.log(np.diag(precision) / np.diag(before)))) < MIN_GAIN:
            break
    return Normal(mean + scale * centre, scale, precision)


def _shrunk(covariance: Float[np.ndarray, "p p"], rounds: int) -> Float[np.ndarray, "p p"]:
    """Towards the identity, by the share of the correlations' squares that is sampling noise."""
    size = len(covariance)
    noise = size * (size - 1) / rounds
    total = np.sum(covariance**2) - np.sum(np.diag(covariance) ** 2)
    share = noise / total if total > noise else 1.0
    return (1 - share) * covariance + share * np.eye(size)


def _expected(
    deviations: Float[np.ndarray, "n p"], precision: Float[np.ndarray, "p p"]
) -> Float[np.ndarray, "n p"]:
    empty = np.isnan(deviations)
    filled = np.where(empty, 0, deviations)
    pulls = filled @ precision
    for rounds, columns, pairs in _equally_empty(empty):
        steps = np.linalg.solve(precision.take(pairs), pulls[rounds, columns][..., None])
        filled[rounds, columns] = -steps[..., 0]
    return filled


def _uncertainty(
    empty: Bool[np.ndarray, "n p"], precision: Float[np.ndarray, "p p"]
) -> Float[np.ndarray, "p p"]:
    """The mean over rounds of the empty cells' covariance, given the others."""
    total = np.zeros(precision.size)
    for _, _, pairs in _equally_empty(empty):
        total += np.bincount(
            pairs.ravel(), np.linalg.inv(precision.take(pairs)).ravel(), len(total)
        )
    return total.reshape(precision.shape) / len(empty)


def _equally_empty(empty: Bool[np.ndarray, "n p"]) -> Iterator[tuple[np.ndarray, ...]]:
    """Rounds with equally many empty cells, those cells, and their pairs' places in a matrix."""
    counts = empty.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        group, length = np.flatnonzero(counts == count), batch_length(count**2)
        for start in range(0, len(group), length):
            rounds = group[start : start + length]
            columns = np.nonzero(empty[rounds])[1].reshape(-1, count)
            yield rounds[:, None], columns, columns[:, :, None] * empty.shape[1] + columns[:, None]
