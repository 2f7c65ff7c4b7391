"""A recommender's policy. It is NumPy's, so no number of items or requests costs a compilation.

Epsilon-greedy would seldom return to one of many items that are known only by their ids.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._links import LINKS, Link
from .._online.driver import learner_estimate
from .._online.state import State

UNIFORM_SHARE = 0.1
"""The lift's interval rests on these choices."""

SHARPNESS = 2.5
"""By how much the log of an item's chance falls for each standard error by which it trails."""


class Policy(NamedTuple):
    matrix: Float[np.ndarray, "rows columns"]
    spread: Float[np.ndarray, "columns columns"]
    """Times the difference of two items, its length is roughly the standard error of their gap."""

    def __call__(
        self, user: Float[np.ndarray, " rows"], items: Float[np.ndarray, "items columns"]
    ) -> Float[np.ndarray, " items"]:
        tastes = user @ self.matrix
        differences = items - items[(items @ tastes).argmax()]
        errors = np.sqrt(np.square(differences @ self.spread).sum(axis=1)) + 1e-30
        weights = np.exp(-SHARPNESS * np.abs(differences @ tastes) / errors)
        return UNIFORM_SHARE / len(items) + weights * ((1 - UNIFORM_SHARE) / weights.sum())


def policy_of(state: State, moments: Float[np.ndarray, "columns+1 columns+1"]) -> Policy:
    estimator: Any = state.estimator
    matrix = np.asarray(learner_estimate(state), float)[0]
    return Policy(matrix, spread_of(moments, LINKS[estimator.link]))


def spread_of(moments: np.ndarray, link: Link) -> Float[np.ndarray, "columns columns"]:
    """The root of the covariance in a ridge regression of the reward on the items' columns."""
    count, total, squares = max(moments[0, 0], 1), moments[0, -1], moments[-1, -1]
    noise = np.sqrt(max(squares / count - (total / count) ** 2, 0))
    sizes, directions = np.linalg.eigh(moments[:-1, :-1])
    scale = noise / float(link.slope(link.level(total, count)))
    return scale * directions / np.sqrt(np.maximum(sizes, 0) + 1)
