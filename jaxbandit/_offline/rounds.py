"""A log's rounds, sorted by arm, so that an arm can be fitted in many passes over its own."""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._logs.log import Log, batches
from .._logs.store import Store

MAX_NUMBERS_IN_MEMORY = 2**25
NUMBERS_IN_A_BLOCK = 2**17
"""Few enough to stay in a core's cache while several products are taken."""


class Blocks:
    """One tall array as blocks of rows: in memory if it will have few `numbers`, else on disk."""

    def __init__(self, numbers: int) -> None:
        self._store = Store() if numbers > MAX_NUMBERS_IN_MEMORY else None
        self._arrays: list[np.ndarray] = []
        self._length = 0

    def append(self, block: np.ndarray) -> None:
        self._length += len(block)
        if self._store is None:
            self._arrays.append(block)
        else:
            self._store.append(block=block)

    def first(self, count: int) -> "Blocks":
        """The first rows, without a copy."""
        view = copy.copy(self)
        view._length = count
        return view

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block, after the rows that it holds."""
        stored = () if self._store is None else self._store.read("block")
        start = 0
        for block in self._arrays or (fields["block"] for fields in stored):
            if start >= self._length:
                return
            block = block[: self._length - start]
            yield slice(start, start + len(block)), block
            start += len(block)


class ArmRounds(NamedTuple):
    """The rounds in which one arm was played. Only the contexts may be too many for memory."""

    turns: Int[np.ndarray, " n"]
    """Each round's position in the whole log's order for analysis."""
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]
    covariates: Float[np.ndarray, "n terms"]
    """z: a 1, then the log's covariates."""
    units: Int[np.ndarray, " n"]
    contexts: Blocks

    def before(self, turn: int) -> "ArmRounds":
        """The rounds that came before a position in the whole log."""
        return self.first(int(np.searchsorted(self.turns, turn)))

    def first(self, count: int) -> "ArmRounds":
        turns, rewards, propensities, covariates, units = (x[:count] for x in self[:-1])
        contexts = self.contexts.first(count)
        return ArmRounds(turns, rewards, propensities, covariates, units, contexts)

    def only(self, chosen: Bool[np.ndarray, " n"]) -> "ArmRounds":
        """Some of the rounds. Unless that is all of them, their contexts are copied."""
        if chosen.all():
            return self
        contexts = Blocks(int(chosen.sum()) * next(iter(self.contexts))[1][0].size)
        for rows, block in self.contexts:
            if chosen[rows].any():
                contexts.append(block[chosen[rows]])
        turns, rewards, propensities, covariates, units = (x[chosen] for x in self[:-1])
        return ArmRounds(turns, rewards, propensities, covariates, units, contexts)


def with_constant(covariates: Float[np.ndarray, "n q"]) -> Float[np.ndarray, "n q+1"]:
    """z, whose leading 1 belongs to the intercept."""
    return np.column_stack([np.ones(len(covariates)), covariates])


def by_arm(log: Log) -> list[ArmRounds]:
    """Each arm's rounds, from one pass over the log."""
    entries = math.prod(log.shape)
    length = max(64, NUMBERS_IN_A_BLOCK // max(entries, 64))
    contexts = [Blocks(log.rounds * entries) for _ in log.arms]
    waiting = [np.empty((0, *log.shape), np.float32) for _ in log.arms]
    columns = []
    for batch in batches(log):
        covariates = with_constant(batch.covariates)
        columns.append((batch.actions, batch.rewards, batch.propensities, covariates, batch.units))
        for arm in np.unique(batch.actions):
            held = np.concatenate([waiting[arm], batch.contexts[batch.actions == arm]])
            *full, rest = np.split(held, range(length, len(held), length))
            for block in full:
                contexts[arm].append(block)
            waiting[arm] = rest.copy()

    actions, *wholes = map(np.concatenate, zip(*columns, strict=True))
    arms = []
    for arm, blocks in enumerate(contexts):
        blocks.append(waiting[arm])
        turns = np.flatnonzero(actions == arm)
        rewards, propensities, covariates, units = (whole[turns] for whole in wholes)
        arms.append(ArmRounds(turns, rewards, propensities, covariates, units, blocks))
    return arms
