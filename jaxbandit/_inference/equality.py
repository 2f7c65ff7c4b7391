"""One test that two arms have the same matrix."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core.checks import check_value, is_traced
from .._core.pytree import compiled, pytree, take
from .._core.status import NO_INTERVAL, Status, flag, has
from .._online.state import State
from .fits import Rank, checked_arm, checked_ranks, combined, fit_arm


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
    """
    arms = [checked_arm("arm", arm, state), checked_arm("baseline", baseline, state)]
    check_value("arm and baseline", arms, lambda x: x[0] != x[1], "two different arms")
    return _equal_arms(state, jnp.asarray(arms), checked_ranks(rank, state))


@compiled
def _equal_arms(
    state: State, arms: Int32[Array, "2"], ranks: Int32[Array, " arms"] | None
) -> Comparison:
    state = jax.lax.stop_gradient(state)
    fits, statuses = jax.lax.map(lambda arm: fit_arm(state, arm, ranks), arms)
    statistic, degrees = take(fits, 0).discrepancy(take(fits, 1))
    status = combined(statuses) | flag(Status.INVALID_SETTING, arms[0] == arms[1])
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
