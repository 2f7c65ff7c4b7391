"""Running sums behind the checks for drift, dependence and a curved reward, for any estimator.

They use only the learner's scores from before each round, and its residuals.
`_inference/verdicts.py` reads them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .._numerics.linalg import divide, root
from ..estimators._base import MIN_EFFECTIVE, Round

POWERS = np.array([0, 2, 4, 8, 16, 32])
"""Round t of n counts (t / n)^power, so each power is a shorter window on the latest rounds.
Each is twice the last, so a window's squared weights are the next window's weights."""

DECAYS = np.array([0.0, 0.75])
"""A residual is compared with the one before it, and with a fading mean of those before it."""

MAX_PROBE = 2.0
"""z is cut off here in its square and cube, or a few extreme rounds would drown the rest."""

MAX_SCORE = 5.0
MAX_RESIDUAL = 100.0
"""In standard deviations. A tight bound would bias the residuals of rare clicks."""


class Habits(NamedTuple):
    """What earlier rounds say is usual. All counts begin when the checks do."""

    pulls: Int32[Array, " matrices"]
    means: Float[Array, "matrices 3"]
    """Of s, s^2 and e^2 over an arm's pulls, for the score s and the residual e."""
    recent: Float[Array, "decays 2"]
    """Fading sums of u and z: e and s in their own standard deviations."""


class Watched(NamedTuple):
    """The sums. The first two have one row for each window."""

    slope: Float[Array, "powers matrices 5"]
    """1, u z, its square, the pull of the learner's own error on it, and its share of u^2."""
    level: Float[Array, "powers series 3"]
    """1, a doubly robust reward, and its square: for the mean over the arms, then for each."""
    bend: Float[Array, "matrices 8 8"]
    """The outer product of (f, u f) with itself, for f = (1, z, z^2, z^3)."""
    runs: Float[Array, "2+2*decays 2"]
    """For v = u and v = z: v, v^2, v times each fading sum, and those products' squares."""


def unwatched(matrices: int, arms: int, dtype: jnp.dtype) -> tuple[Habits, Watched]:
    """The habits and the sums of no rounds."""
    windows, series = len(POWERS), 1 + arms * (matrices == arms)
    shapes = (
        (windows, matrices, 5),
        (windows, series, 3),
        (matrices, 8, 8),
        (2 + 2 * len(DECAYS), 2),
    )
    means, recent = jnp.zeros((matrices, 3), dtype), jnp.zeros((len(DECAYS), 2), dtype)
    habits = Habits(jnp.zeros(matrices, jnp.int32), means, recent)
    return habits, Watched(*(jnp.zeros(shape, dtype) for shape in shapes))


def watch(
    habits: Habits,
    sums: Watched,
    observed: Round,
    squared_errors: Float[Array, "block arms"],
    available: Bool[Array, "block arms"] | None,
    accepted: Bool[Array, " block"],
    origin: Float[Array, ""],
    parameters: int,
) -> tuple[Habits, Watched, Watched]:
    """The habits after a block, the compensated sums in its unit of time, and what it adds."""
    observed, squared_errors = jax.lax.stop_gradient((observed, squared_errors))
    (block, arms), dtype = observed.scores.shape, origin.dtype
    played = jnp.arange(arms) == observed.action[:, None]
    own = accepted[:, None] & (played if len(habits.pulls) == arms else True)
    earlier = np.tri(block, k=-1, dtype=dtype)

    # A learner's first residuals say more about it than about the world.
    patience = 2 * parameters + MIN_EFFECTIVE
    settled = (habits.pulls - patience).astype(dtype) + earlier @ own.astype(dtype)
    scores = observed.scores - origin
    score, error = (jnp.sum(played * x, axis=1) for x in (scores, squared_errors))
    values = jnp.stack([score, score**2, observed.residual**2], axis=1)
    usual, means = _running_means(habits.means, values, own & (settled >= 0), settled)
    deviation, noise = root(usual[:, 1] - usual[:, 0] ** 2), root(usual[:, 2])
    own_counted = own & (settled >= MIN_EFFECTIVE) & (noise > 0)[:, None]
    counted, members = jnp.any(own_counted, axis=1), own_counted.astype(dtype)
    ratios = divide(
        jnp.stack([observed.residual, score - usual[:, 0], error]),
        jnp.stack([noise, deviation, usual[:, 2]]),
    )
    limits = np.array([[MAX_RESIDUAL], [MAX_SCORE], [1]], dtype)
    u, z, error = jnp.where(counted, jnp.clip(ratios, -limits, limits), 0)

    before, turns = jnp.sum(habits.pulls), np.tri(block, dtype=dtype) @ accepted.astype(dtype)
    pulls = habits.pulls + jnp.sum(own, axis=0, dtype=jnp.int32)
    windows, shrink = _windows(before, before + turns, jnp.sum(pulls))
    # A learner's error is part of its own score, so it pulls u z below 0 by about this much.
    pull = jnp.minimum(divide(error * noise, deviation), root(error))
    slope = (
        members[:, :, None]
        * jnp.stack([counted, u * z, (u * z) ** 2, pull, error], axis=1)[:, None]
    )
    begun = accepted & (before + turns > patience * len(pulls))
    level = _levels(observed, scores, played, available, begun)[:, : sums.level.shape[-2]]
    tame = jnp.clip(z, -MAX_PROBE, MAX_PROBE)
    probes = jnp.stack([jnp.ones_like(z), z, tame**2, tame**3], axis=1)
    probes = jnp.concatenate([probes, u[:, None] * probes], axis=1)
    runs, recent = _runs(habits.recent, jnp.stack([u, z], axis=1), counted)
    terms = Watched(
        jnp.tensordot(windows, slope, 1),
        jnp.tensordot(windows, level, 1),
        jnp.tensordot(members.T, probes[:, :, None] * probes[:, None], 1),
        runs,
    )
    sums = sums._replace(slope=shrink * sums.slope, level=shrink * sums.level)
    return Habits(pulls, means, recent), sums, terms


def _running_means(
    means: Float[Array, "matrices 3"], values: Array, own: Array, counts: Array
) -> tuple[Float[Array, "block 3"], Float[Array, "matrices 3"]]:
    """Each round's means over its arm's earlier pulls, and every arm's after the block.

    Pull c counts c (c + 1), which forgets a cold start. The first n add up to n (n+1) (n+2) / 3.
    """

    def total(count: Array) -> Array:
        return count * (count + 1) * (count + 2) / 3

    own = own.astype(values.dtype)
    counts, first = jnp.sum(own * counts, axis=1), total(jnp.maximum(counts[0], 0))
    weights = own * ((counts + 1) * (counts + 2))[:, None]
    earlier = np.tri(len(own), k=-1, dtype=own.dtype) * (own @ weights.T)
    values = jnp.where(jnp.any(own > 0, axis=1)[:, None], values, 0)
    each, last = total(counts)[:, None], (first + jnp.sum(weights, axis=0))[:, None]
    return (
        divide(own * first, each) @ means + divide(earlier, each) @ values,
        divide(first[:, None], last) * means + divide(weights.T, last) @ values,
    )


def _windows(before: Array, times: Float[Array, " block"], after: Array) -> tuple[Array, Array]:
    """Each round's weight in each window, and what the earlier sums must be multiplied by.

    Time is measured in the next power of two, so that the sums are rescaled seldom and exactly.
    """
    old, new = (
        jnp.left_shift(jnp.uint32(1), 32 - jax.lax.clz(jnp.uint32(n))) for n in (before, after)
    )
    shares = jnp.append(times, old.astype(times.dtype)) / new.astype(times.dtype)
    weights = jnp.stack([shares ** int(power) for power in POWERS])
    return weights[:, :-1], weights[:, -1:, None]


def _levels(
    observed: Round, scores: Array, played: Array, available: Array | None, begun: Array
) -> Float[Array, "block 1+arms 3"]:
    """Rewards whose means are those of playing at random and of each arm, whatever was learnt."""
    offered = jnp.broadcast_to(
        begun[:, None] & (True if available is None else available), scores.shape
    )
    rewards = jnp.where(
        offered, scores + played * (observed.residual / observed.propensity)[:, None], 0
    )
    counts = offered.astype(scores.dtype)
    mean = divide(jnp.sum(rewards, axis=1), jnp.sum(counts, axis=1))
    counts, rewards = jnp.column_stack([begun, counts]), jnp.column_stack([mean, rewards])
    return jnp.stack([counts, rewards, rewards**2], axis=-1)


def _runs(
    recent: Float[Array, "decays 2"], series: Float[Array, "block 2"], counted: Array
) -> tuple[Array, Array]:
    """The terms of `Watched.runs`, and the fading sums after the block."""
    block, dtype = len(series), series.dtype
    earlier = np.tri(block + 1, block, k=-1, dtype=dtype)
    steps = jnp.dot(earlier, counted.astype(dtype))

    def faded(lags: Array) -> Array:
        return jnp.stack([jnp.exp(lags * np.log(x).item()) if x else lags == 0 for x in DECAYS])

    gaps = jnp.maximum(steps[:, None] - steps[1:], 0)
    sums = (faded(gaps) * earlier) @ series + faded(steps)[..., None] * recent[:, None]
    products = sums[:, :-1] * series
    terms = jnp.concatenate([series[None], series[None] ** 2, products, products**2])
    return jnp.sum(terms, axis=1), sums[:, -1]
