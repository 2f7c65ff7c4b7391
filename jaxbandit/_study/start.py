"""The start that a study shares among its replications."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.checks import is_traced
from .._core.keys import key_of
from .._numerics.sides import Ranked, capped, ranked_sides, unfolded
from .._numerics.spectral import tangent_dimension
from ..environments import Environment
from ..estimators._debiased.nuclear import nuclear_start

PULLS_PER_PARAMETER = 4
"""Enough for an error near the noise level in Frobenius norm: 0.1 at the reference setting."""

MAX_BYTES = 2**30


def true_rank(environment: Environment) -> Ranked:
    """The largest rank among the environment's matrices."""
    matrices = np.asarray(environment.matrices, np.float32)
    sides = (unfolded(matrices, side, 1) for side in ranked_sides(matrices.shape[1:]))
    return capped([np.linalg.matrix_rank(x).max(initial=1) for x in sides], matrices.shape[1:])


def explored_start(
    environment: Environment, *, pulls: int | None = None, seed: int = 0
) -> Float[Array, "arms rows columns"]:
    """`nuclear_start` on a fresh sample with `pulls` of each arm: by default 4 r (d1 + d2 - r).

    Examples:
        >>> jb.explored_start(jb.environments.low_rank((8, 6), (1.0, 1.0))).shape
        (2, 8, 6)
    """
    arms, *shape = environment.matrices.shape
    if arms != environment.arms or environment.available:
        raise ValueError(
            "A nuclear start needs a matrix for each arm, and every arm on offer. Pass a start of "
            'your own, or use method="newton".'
        )
    rank = true_rank(environment)
    rounds = arms * (pulls or PULLS_PER_PARAMETER * tangent_dimension(shape, rank))
    if (size := rounds * environment.matrices.nbytes // arms) > MAX_BYTES:
        raise ValueError(
            f"A nuclear start would store {size / 2**30:.1f} GiB of contexts, and the limit is 1. "
            "Start cold, or pass a start of your own."
        )
    # Replications fold in the indices below 2^31, so none of them meets this sample again.
    sample = environment.at(0).sample(jax.random.fold_in(key_of(seed), 2**31), rounds)
    actions = np.arange(rounds) % arms
    rewards = (jnp if is_traced(sample) else np).asarray(sample.rewards)[np.arange(rounds), actions]
    return nuclear_start(sample.context, actions, rewards, arms=arms)
