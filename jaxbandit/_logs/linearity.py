"""A test that the reward is linear in the context.

The test of the rank compares linear models, so it cannot see that all of them are wrong. If one is
right, its residuals are unrelated to anything known before the reward. This test tries powers of
the prediction, which show a bend, and the propensity, which shows a fit that depends on the policy.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import chdtrc

from ..estimators._gram_moments import outer_sum

PROBES = 4


class Probes(NamedTuple):
    """Sums over rounds, with g = (the probes, the context's tangent coordinates)."""

    score: Float[Array, " size"]
    """w e g."""
    gram: Float[Array, "size size"]
    """w g g'."""
    meat: Float[Array, "size size"]
    """(w e)^2 g g', with each round left out of its own residual."""


def probe_sums(
    coordinates: Float[Array, "block parameters"],
    predictions: Float[Array, " block"],
    propensities: Float[Array, " block"],
    weights: Float[Array, " block"],
    residuals: Float[Array, " block"],
    unseen: Float[Array, " block"],
) -> Probes:
    """What a block adds. `predictions` are measured from their mean."""
    rarity = propensities**-0.5
    probes = [predictions**2, predictions**3, rarity, rarity * predictions]
    rows = jnp.column_stack([*probes, coordinates])
    return Probes(
        (weights * residuals) @ rows,
        outer_sum(rows, weights),
        outer_sum(rows, (weights * unseen) ** 2),
    )


def linearity_p_value(probes: Probes) -> float:
    """A score test of the part of the probes that the fit could not have absorbed."""
    score, gram, meat = map(np.asarray, probes)
    units = np.divide(1, np.sqrt(np.diag(gram)), out=np.zeros(len(gram)), where=np.diag(gram) > 0)
    gram = gram * np.outer(units, units)
    if not np.isfinite(gram).all():
        return np.nan
    absorbed = np.linalg.lstsq(gram[PROBES:, PROBES:], gram[PROBES:, :PROBES], rcond=1e-10)[0]
    left = np.vstack([np.eye(PROBES), -absorbed])
    # Constant propensities, for one, leave nothing of their probes.
    sizes, directions = np.linalg.eigh(left.T @ gram @ left)
    left = units[:, None] * left @ directions[:, sizes > 1e-8]
    if not left.size:
        return 1.0
    statistic = score @ left @ np.linalg.pinv(left.T @ meat @ left, hermitian=True) @ left.T @ score
    return float(chdtrc(left.shape[1], statistic))
