"""One test that two arms have the same matrix."""

from typing import Any

from jaxtyping import Array, Float, Int32

from .._core.arrays import namespace, special
from .._core.checks import is_traced
from .._core.loops import fixed
from .._core.pytree import pytree
from .._core.status import NO_INTERVAL, Status, causes, flag, has
from .fits import Rank, combined
from .joint import Arms, JointFit
from .sources import source_of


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
        return "\n".join(
            [test, *(f"Warning: {m}" for m in Status(int(causes(self.status))).messages)]
        )

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.p_value, "shape", None) != ():
            return f"Comparison(p_value={self.p_value}, status={self.status})"
        return self.summary()


def equal_arms(source: Any, *, arm: Any = 1, baseline: Any = 0, rank: Rank = None) -> Comparison:
    """Test that M_arm = M_baseline. Their intercepts and noise levels may differ.

    The test has r (d1 + d2 - r) degrees of freedom, not d1 d2, which is where its power comes
    from. It is for one look at the data. The arguments are as in `infer`.

    Examples:
        >>> Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0)).sample(jax.random.key(0), 2000)
        >>> state, _ = jb.rollout(jb.init((8, 6), 2), Xs, ys, jax.random.key(1))
        >>> print(jb.equal_arms(state).p_value < 0.001)
        True
    """
    asked = source_of(source)
    return asked.answer(_equal_arms, asked.fitted(arm, baseline, rank, low=True))


def _equal_arms(fit: JointFit, arms: Arms) -> Comparison:
    xp, status = namespace(fit.status), combined(fit.status[arms])
    (statistic, degrees), sample = fit.discrepancy(arms), xp.min(fixed(fit.sample_sizes)[arms])
    statistic = statistic if fit.inflation is None else statistic / fit.inflation[0]
    if fit.degrees_of_freedom is not None:  # The covariance came from so few units (Hotelling).
        statistic, sample = statistic * (sample - degrees + 1) / sample, sample - degrees + 1
    unusable = ~(xp.isfinite(statistic) & (degrees > 0) & (sample > 0))
    status |= flag(Status.NOT_IDENTIFIED, unusable & ~has(status, NO_INTERVAL))
    unknown = has(status, NO_INTERVAL)
    statistic = xp.where(unknown, 0, xp.maximum(statistic, 0))
    # An error in the estimated variance scales every term at once, so it matters more here than
    # in one interval. Snedecor's F allows for it, with the poorer arm's effective sample size.
    p_value = xp.where(unknown, 1, _f_tail(statistic, degrees, sample))
    return Comparison(statistic, degrees, p_value, status)


def _f_tail(statistic: Array, degrees: Array, sample: Array) -> Array:
    """P(F > statistic / degrees), for F on (degrees, sample) degrees of freedom."""
    # Beyond this F is all but chi-squared, and float32 loses the tail's digits.
    xp = namespace(statistic)
    sample = xp.minimum(sample, 100 * degrees + 1000)
    return xp.minimum(
        special(statistic).betainc(sample / 2, degrees / 2, sample / (sample + statistic)), 1
    )
