"""A recommender's policy. It is NumPy's, so no number of items or requests costs a compilation.

Epsilon-greedy would seldom return to one of many items that are known only by their ids.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from .._numerics.linalg import divide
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


def policy_of(state: State) -> Policy:
    """The spread is that of a ridge regression on the items' columns alone, from the same sums."""
    sums = jax.tree.map(lambda pair: np.asarray(pair)[0, 0], state.sums.estimator.recent)
    places = np.r_[-1, 1 : state.shape[1]]  # The intercept stands for the constant.
    sizes, directions = np.linalg.eigh(sums.information[np.ix_(places, places)].astype(float))
    precisions = np.maximum(sizes, 0) + divide(sums.mass, sums.weight)
    spread = directions * np.sqrt(divide(divide(sums.surprise, sums.mass), precisions))
    return Policy(np.asarray(learner_estimate(state), float)[0], spread)
