"""A log's rounds, sorted by arm, so that an arm can be fitted in many passes over its own."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._core.pytree import take
from .._logs.log import Log, rounds_at
from .._logs.store import Store
from .means import fading

MAX_NUMBERS_IN_MEMORY = 2**25
NUMBERS_IN_A_BLOCK = 2**17
"""Few enough to stay in a core's cache while several products are taken."""


class Blocks:
    """One tall array as blocks of rows: in memory if it will have few `numbers`, else on disk."""

    def __init__(self, numbers: int) -> None:
        self._store = Store() if numbers > MAX_NUMBERS_IN_MEMORY else None
        self._arrays: list[np.ndarray] = []
        self._dtypes = {np.dtype(np.float32)}

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*self._dtypes)

    def append(self, block: np.ndarray) -> None:
        self._dtypes.add(block.dtype)
        if self._store is None:
            self._arrays.append(block)
        else:
            self._store.append(block=block)

    def joined(self, rows: int) -> Iterator[tuple[slice, np.ndarray]]:
        """In blocks of about so many rows or more."""
        for _, group in groupby(self, lambda item: item[0].start // rows):
            spans, blocks = zip(*group, strict=True)
            yield slice(spans[0].start, spans[-1].stop), np.concatenate(blocks)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block, after the rows that it holds."""
        stored, start = () if self._store is None else self._store.read("block"), 0
        for block in self._arrays or (fields["block"] for fields in stored):
            yield slice(start, start := start + len(block)), block


class ArmRounds(NamedTuple):
    """The rounds in which one arm was played. Only the contexts may be too many for memory."""

    turns: Int[np.ndarray, " n"]
    """Each round's position in the whole log's order for analysis."""
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]
    covariates: Float[np.ndarray, "n terms"]
    """z: a 1, then the log's covariates."""
    units: Int[np.ndarray, " n"] | None
    """A unit's rounds may depend on each other in any way, whichever arms they played."""
    contexts: Blocks
    fading: Float[np.ndarray, " n"]
    """What a half-life leaves of each round's weight."""

    def weights(self, power: float) -> Float[np.ndarray, " n"]:
        return self.fading * self.propensities**-power

    def only(self, chosen: Bool[np.ndarray, " n"]) -> "ArmRounds":
        """Some of the rounds. Unless that is all of them, their contexts are copied."""
        if chosen.all():
            return self
        contexts = Blocks(int(chosen.sum()) * next(iter(self.contexts))[1][0].size)
        for rows, block in self.contexts:
            if chosen[rows].any():
                contexts.append(block[chosen[rows]])
        return take(self._replace(contexts=None), chosen)._replace(contexts=contexts)


def with_constant(covariates: Float[np.ndarray, "n q"]) -> Float[np.ndarray, "n q+1"]:
    """z, whose leading 1 belongs to the intercept."""
    return np.column_stack([np.ones(len(covariates)), covariates])


def by_arm(log: Log, half_life: float | None = None) -> list[ArmRounds]:
    """Each arm's rounds."""
    entries, arms = math.prod(log.shape), []
    left, length = fading(log.rounds, half_life), max(64, NUMBERS_IN_A_BLOCK // max(entries, 64))
    for arm in range(len(log.arms)):
        turns, contexts = np.flatnonzero(log._rounds.actions == arm), Blocks(log.rounds * entries)
        for start in range(0, len(turns), length):
            contexts.append(rounds_at(log, turns[start : start + length]).contexts)
        own = take(log._rounds, turns)
        covariates, units = with_constant(own.covariates), own.units if log.unit_count else None
        outcomes = own.rewards, own.propensities
        arms.append(ArmRounds(turns, *outcomes, covariates, units, contexts, left[turns]))
    return arms
