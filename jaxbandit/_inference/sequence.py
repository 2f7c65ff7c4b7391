"""Intervals that hold at all times at once, so that one may look, and stop, at any time.

The boundary is the two-sided normal mixture of Howard, Ramdas, McAuliffe and Sekhon, Annals of
Statistics 49(2), 2021.
"""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from .._core.checks import check_positive
from .._core.compilation import compiled
from .._online.state import State
from .estimate import Estimate, miss_rate, within
from .fits import Rank
from .information import clock
from .named import answer, subject, trusted


def confidence_sequence(
    state: State,
    T: ArrayLike | str,
    *,
    arm: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    level: ArrayLike = 0.95,
    tuned_for: ArrayLike = 10_000,
    joint: bool = False,
    rank: Rank = None,
) -> tuple[Array, Array]:
    """Today's lower and upper bound, from a sequence that ever misses with probability 1 - level.

    This is the normal mixture of Howard, Ramdas, McAuliffe and Sekhon (2021).
    The bounds are infinite while the estimate carries any warning other than skipped rounds:
    it may then be biased, and a sequence would stop on that.

    Args:
        state: The experiment so far.
        T: A target as in `infer`, or `"entries"`, `"intercept"` or `"value"`.
        arm: The arm. The value needs none.
        baseline: Another arm, for the difference from it.
        level: The probability that the bounds hold at every look.
        tuned_for: The number of rounds around which the bounds are tightest, at 1.55 times a fixed
            95% interval. Choose it before the first look. Ten times too few costs 7% in length,
            and ten times too many, 27%.
        joint: Whether all the bounds are to hold together.
        rank: As in `infer`.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> low, high = jb.confidence_sequence(state, "entries", arm=1, tuned_for=2000)
        >>> low.shape
        (8, 6)
    """
    check_positive("tuned_for", tuned_for)
    estimate = answer(state, T, arm, baseline, rank)
    miss = miss_rate(estimate, level, joint)
    return bounds(estimate, clock(state, subject(state, T, arm), baseline) / tuned_for, miss)


@compiled
def bounds(estimate: Estimate, progress: Array, miss: Array) -> tuple[Array, Array]:
    """The sequence, when the information is `progress` times that for which it is tuned."""
    started = trusted(estimate) & (progress > 0)
    multiple = boundary(jnp.where(started, progress, 1), miss)
    return within(estimate, jnp.where(started, multiple, jnp.inf))


@compiled
def boundary(progress: ArrayLike, miss: Array) -> Array:
    """u(v) / sqrt(v) at v = progress * v_opt: the bound in standard errors.

    Information times the error is a martingale whose variance v is that information, and
    u(v)^2 = (v + rho) (log(1 + v / rho) + 2 log(1 / miss)).
    """
    surprise = -2 * jnp.log(miss)
    ratio = progress * (surprise + jnp.log1p(surprise))  # v / rho
    return jnp.sqrt((1 + 1 / ratio) * (jnp.log1p(ratio) + surprise))
