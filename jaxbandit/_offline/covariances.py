"""Which rounds may depend on each other. A new kind of covariance is one more class here.

A covariance turns the rounds' terms, such as w e f, into the meat of a sandwich.
"""

import abc
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .._logs.log import Log
from .design import Design

MAX_LEVERAGE = 0.99
"""A group that alone identifies a direction has a leverage of 1, and a residual that says nothing
about its noise. Past this leverage, a residual of the usual size stands in for it."""

MIN_UNITS = 20
"""Effective units, under which a standard error is itself too uncertain to go unremarked."""

ROUNDS_AT_ONCE = 100_000


class Covariance(abc.ABC):
    """Rounds fall into groups that are independent of each other."""

    @abc.abstractmethod
    def groups(self, units: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Each round's group, numbered from 0."""

    @abc.abstractmethod
    def empty(self, size: int) -> np.ndarray:
        """The sums of no rounds, for so many terms a round."""

    @abc.abstractmethod
    def add(self, sums: np.ndarray, units: np.ndarray, terms: Float[np.ndarray, "n size"]) -> None:
        """Add some rounds' terms to the sums, in place."""

    @abc.abstractmethod
    def meat(self, sums: np.ndarray) -> Float[np.ndarray, "size size"]:
        """The sum over the groups of the outer product of each one's total."""

    @abc.abstractmethod
    def left_out(self, design: Design, units: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Each weighted residual as it would be if its group had been left out of the fit.

        A fit follows its own rounds, so their residuals are too small. This is a jackknife.
        """

    def among(self, units: np.ndarray) -> tuple[np.ndarray | None, np.ndarray, "Covariance"]:
        """For one arm's rounds: which units they hold, if other arms may share those; the rounds'
        places in that list; and a covariance whose sums have room for no others."""
        return None, units, self

    def effective_units(self, units: np.ndarray, weights: np.ndarray) -> float | None:
        """How many equal units would be as informative as these; None if that sets no limit."""
        return None


class IndependentRounds(Covariance):
    """No round depends on another. The jackknife is then MacKinnon and White's HC3 (1985)."""

    def groups(self, units: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return np.arange(len(units))

    def empty(self, size: int) -> np.ndarray:
        return np.zeros((size, size))

    def add(self, sums: np.ndarray, units: np.ndarray, terms: Float[np.ndarray, "n size"]) -> None:
        sums += terms.T @ terms

    def meat(self, sums: np.ndarray) -> Float[np.ndarray, "size size"]:
        return sums

    def left_out(self, design: Design, units: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        standard, roots = _standardised(design, residuals)
        return roots * _inflated(standard, design.leverages, _usual(standard, design))


@dataclass(frozen=True)
class Units(Covariance):
    """The rounds of one unit may depend on each other in any way, whichever arms they played."""

    count: int

    def groups(self, units: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return np.unique(units, return_inverse=True)[1]

    def empty(self, size: int) -> np.ndarray:
        return np.zeros((self.count, size))

    def add(self, sums: np.ndarray, units: np.ndarray, terms: Float[np.ndarray, "n size"]) -> None:
        order = np.argsort(units)
        present, starts = np.unique(units[order], return_index=True)
        sums[present] += np.add.reduceat(terms[order], starts)

    def meat(self, sums: np.ndarray) -> Float[np.ndarray, "size size"]:
        return sums.T @ sums

    def among(self, units: np.ndarray) -> tuple[np.ndarray | None, np.ndarray, Covariance]:
        present, own = np.unique(units, return_inverse=True)
        return present, own, Units(len(present))

    def left_out(self, design: Design, units: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        # A unit's residuals are multiplied by (I - G G')^-1, for its standardised rows G.
        (standard, roots), sizes = _standardised(design, residuals), np.bincount(units)
        usual = _usual(standard, design)
        lots = (np.cumsum(sizes) // ROUNDS_AT_ONCE)[units]
        for lot in np.unique(lots):
            rounds = np.flatnonzero(lots == lot)
            rows, owners = design.standardised(rounds), units[rounds]
            order = np.argsort(owners)
            for size in np.unique(sizes[owners]):
                alike = order[sizes[owners[order]] == size].reshape(-1, size)
                left, values, _ = np.linalg.svd(rows[alike], full_matrices=False)
                along = np.einsum("gnk,gn->gk", left, standard[rounds[alike]])
                along = _inflated(along, values**2, usual) - along
                standard[rounds[alike]] += np.einsum("gnk,gk->gn", left, along)
        return standard * roots

    def effective_units(self, units: np.ndarray, weights: np.ndarray) -> float:
        return effective_count(np.bincount(units, weights))


def covariance_for(log: Log) -> Covariance:
    """The covariance that a log's columns call for."""
    return Units(log.unit_count) if log.unit_count else IndependentRounds()


def effective_count(weights: Float[np.ndarray, " n"]) -> float:
    """How many equal weights would give a mean as precise as these do (Kish, 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def degrees_of_freedom(units: Any) -> Any:
    """Those of Student's t, for standard errors that rest on so many effective units."""
    return None if units is None else np.maximum(np.subtract(units, 1), 1.0)


def _standardised(design: Design, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residuals on the scale of `Design.standardised`, and the factors that undo that."""
    roots = np.sqrt(np.maximum(design.weights, 1e-30 * design.weights.max()))
    return residuals / roots, roots


def _usual(standard: np.ndarray, design: Design) -> float:
    """The root mean square, in which a round that was all but certain counts for little."""
    return float(np.average(standard**2, weights=design.weights) ** 0.5)


def _inflated(residuals: np.ndarray, leverages: np.ndarray, usual: float) -> np.ndarray:
    inflated = residuals / (1 - np.minimum(leverages, MAX_LEVERAGE))
    return np.where(leverages > MAX_LEVERAGE, usual, inflated)
