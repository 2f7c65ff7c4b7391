"""A start for the published method: nuclear-norm regression on a uniformly explored sample."""

import warnings
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from ..._core.checks import check_count, check_finite, check_positive, check_shape, is_traced
from ..._core.compilation import compiled
from ..._numerics.linalg import divide
from ..._numerics.spectral import decompose

PENALTY_FACTOR = 0.7
"""The penalty over the spectral norm of the noise's gradient. A little under 1 shrinks less, and
`init` cuts off the small singular values that this lets in."""

POWER_STEPS = 20


class Iterate(NamedTuple):
    """The accelerated proximal gradient method's state, for every arm at once."""

    matrices: Float[Array, "arms rows columns"]
    lookahead: Float[Array, "arms rows columns"]
    momentum: Float[Array, "arms 1 1"]
    change: Float[Array, ""]
    steps: Int32[Array, ""]


def nuclear_start(
    Xs: Float[ArrayLike, "n rows columns"],
    actions: ArrayLike,
    rewards: ArrayLike,
    *,
    arms: int,
    penalty: ArrayLike | None = None,
    tolerance: float = 1e-5,
    max_steps: int = 3000,
) -> Float[Array, "arms rows columns"]:
    """For each arm, the M that minimises `mean((y - <M, X>)^2) / 2 + penalty * |M|_*`.

    It is solved by FISTA (Beck and Teboulle, 2009), with restarts of the momentum.

    Args:
        Xs: The contexts of a sample in which the arms were chosen uniformly at random.
        actions: The arms played.
        rewards: The rewards seen.
        arms: How many arms there are.
        penalty: By default 0.7 s x (sqrt(d1) + sqrt(d2)) / sqrt(pulls), where x and s are the root
            mean squares of the contexts' entries and of the solution's own residuals.
        tolerance: Stop when a step moves every arm by less than this, relative to its size.
        max_steps: Stop, with a warning, after so many steps.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> actions = np.arange(2000) % 2
        >>> jb.nuclear_start(Xs, actions, ys[np.arange(2000), actions], arms=2).shape
        (2, 8, 6)
    """
    Xs = jnp.asarray(Xs)
    Xs, actions = Xs.astype(jnp.result_type(Xs, float)), jnp.asarray(actions)
    rewards = jnp.asarray(rewards, Xs.dtype)
    if Xs.ndim > 3:
        raise ValueError("A nuclear start is for matrices. For tensors, start cold.")
    check_shape("Xs", Xs, (None, None, None))
    for name, column in (("actions", actions), ("rewards", rewards)):
        check_shape(name, column, (len(Xs),))
    check_finite("Xs", Xs)
    check_finite("rewards", rewards)
    arms = check_count("arms", arms)
    if not is_traced(actions) and (seen := np.unique(actions).tolist()) != list(range(arms)):
        raise ValueError(
            f"actions must hold every arm from 0 to {arms - 1}, but holds {seen[:20]}."
        )
    if penalty is not None:
        check_positive("penalty", penalty)

    result = _solve(Xs, actions, rewards, penalty, tolerance, max_steps, arms)
    if not is_traced(result) and not float(result.change) <= tolerance:
        warnings.warn(
            f"nuclear_start still moved by {result.change:.2g} after {max_steps} steps. "
            "Use a larger sample, or raise max_steps.",
            RuntimeWarning,
            stacklevel=2,
        )
    return result.matrices


def _shrink(matrix: Float[Array, "rows columns"], threshold: Array) -> Float[Array, "rows columns"]:
    left, values, right = decompose(matrix)
    return left[:, : len(values)] * jnp.maximum(values - threshold, 0) @ right[:, : len(values)].T


# Its time goes into matrix products and SVDs, which the optimiser cannot speed up.
@partial(compiled, optimise=lambda *_: False, static_argnums=6)
def _solve(
    Xs: Array,
    actions: Array,
    rewards: Array,
    penalty: ArrayLike | None,
    tolerance: float,
    max_steps: int,
    arms: int,
) -> Iterate:
    rounds, rows, columns = Xs.shape
    design = Xs.reshape(rounds, -1)
    played = (actions[:, None] == jnp.arange(arms)).astype(Xs.dtype)
    pulls = jnp.sum(played, axis=0)[:, None, None]

    def predictions(matrices: Array) -> Float[Array, "n arms"]:
        return design @ matrices.reshape(arms, -1).T

    def correlate(residuals: Float[Array, "n arms"]) -> Array:
        return ((played * residuals).T @ design).reshape(arms, rows, columns) / pulls

    def norms(matrices: Array) -> Float[Array, "arms 1 1"]:
        return jnp.linalg.norm(matrices, axis=(1, 2), keepdims=True)

    def power_step(_: int, vectors: Array) -> Array:
        return correlate(predictions(divide(vectors, norms(vectors))))

    zeros = jnp.zeros((arms, rows, columns), Xs.dtype)
    # Power iteration comes up to the curvature from below, hence the margin.
    step = divide(1, 1.1 * norms(jax.lax.fori_loop(0, POWER_STEPS, power_step, zeros + Xs[0] + 1)))
    noise_gradient = jnp.sqrt(jnp.mean(Xs**2) / pulls) * (rows**0.5 + columns**0.5)

    def improve(iterate: Iterate) -> Iterate:
        matrices, lookahead, momentum, _, steps = iterate
        residuals = rewards[:, None] - predictions(lookahead)
        spread = jnp.sqrt(jnp.sum(played * residuals**2, axis=0)[:, None, None] / pulls)
        strength = PENALTY_FACTOR * spread * noise_gradient if penalty is None else penalty
        moved = lookahead + step * correlate(residuals)
        moved = jax.vmap(_shrink)(moved, (step * strength)[:, 0, 0])
        # Restart the momentum whenever it points uphill.
        uphill = jnp.sum((lookahead - moved) * (moved - matrices), (1, 2), keepdims=True) > 0
        momentum = jnp.where(uphill, 1, momentum)
        following = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2
        change = jnp.max(divide(norms(moved - lookahead), norms(moved)))
        ahead = moved + (momentum - 1) / following * (moved - matrices)
        return Iterate(moved, ahead, following, change, steps + 1)

    first = Iterate(
        zeros, zeros, jnp.ones_like(pulls), jnp.full((), jnp.inf, Xs.dtype), jnp.int32(0)
    )
    return jax.lax.while_loop(
        lambda iterate: (iterate.change > tolerance) & (iterate.steps < max_steps), improve, first
    )
