"""One test that two arms have the same matrix."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core.checks import is_traced
from .._core.compilation import compiled
from .._core.pytree import pytree, take
from .._core.status import NO_INTERVAL, Status, flag, has
from .._online.state import State
from .fits import Rank, checked_arms, checked_ranks, combined, fit_arms
from .joint import IndependentArms


@pytree
class Comparison:
    """The result of `equal_arms`. With no information the statistic is 0 and the p-value is 1."""

    statistic: Float[Array, ""]
    """About `degrees_of_freedom` if the arms are equal, and larger if not."""
    degrees_of_freedom: Float[Array, ""]
    p_value: Float[Array, ""]
    status: Int32[Array, ""]
    """Both arms' findings, to be decoded by `Status`."""

    def summary(self) -> str:
        """The test in a line, followed by every warning."""
        test = (
            f"chi-squared {self.statistic:.1f} on {self.degrees_of_freedom:.0f} degrees of "
            f"freedom, p-value {self.p_value:.4g}"
        )
        return "\n".join([test, *(f"Warning: {m}" for m in Status(int(self.status)).messages)])

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.p_value, "shape", None) != ():
            return f"Comparison(p_value={self.p_value}, status={self.status})"
        return self.summary()


def equal_arms(
    state: State, *, arm: ArrayLike = 1, baseline: ArrayLike = 0, rank: Rank = None
) -> Comparison:
    """Test that M_arm = M_baseline. Their intercepts and noise levels may differ.

    The test has r (d1 + d2 - r) degrees of freedom, not d1 d2, which is where its power comes
    from. It is for one look at the data. `rank` is as in `infer`.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.equal_arms(state).p_value < 0.001)
        True
    """
    fitted = fit_arms(state, checked_ranks(rank, state), checked_arms(arm, baseline, state))
    return _equal_arms(fitted)


@compiled
def _equal_arms(fitted: IndependentArms) -> Comparison:
    fitted = jax.lax.stop_gradient(take(fitted, slice(2)))
    fits = fitted.fits
    statistic, degrees = take(fits, 0).discrepancy(take(fits, 1))
    status = combined(fitted.status)
    unusable = ~(jnp.isfinite(statistic) & (degrees > 0))
    status |= flag(Status.NOT_IDENTIFIED, unusable & ~has(status, NO_INTERVAL))
    unknown = has(status, NO_INTERVAL)
    statistic = jnp.where(unknown, 0, jnp.maximum(statistic, 0))
    # An error in the estimated variance scales every term at once, so it matters more here than
    # in one interval. Snedecor's F allows for it, with the poorer arm's effective sample size.
    sample = jnp.min(fits.evidence.effective_observations)
    p_value = jnp.where(unknown, 1, _f_tail(statistic, degrees, sample))
    return Comparison(statistic, degrees, p_value, status)


def _f_tail(statistic: Array, degrees: Array, sample: Array) -> Array:
    """P(F > statistic / degrees), for F on (degrees, sample) degrees of freedom."""
    # Beyond this F is all but chi-squared, and float32 loses the tail's digits.
    sample = jnp.minimum(sample, 100 * degrees + 1000)
    return jnp.minimum(betainc(sample / 2, degrees / 2, sample / (sample + statistic)), 1)
