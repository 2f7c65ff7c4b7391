"""The optimal value of a state, with the findings that bear on it."""

from jaxtyping import Array, Bool, Float

from .._core.loops import for_each
from .._core.status import Status, flag
from .._numerics.linalg import root
from .._numerics.spectral import tangent_dimension
from .._numerics.summation import totals
from .._online.state import State
from .._online.value import allows_for_mistakes, measured_shortfall, signal_share, value_estimate
from ..estimators._base import MIN_EFFECTIVE, MIN_PULLS
from .estimate import Estimate, bounded, from_variance
from .fits import combined
from .joint import IndependentArms

LIKELY_LOSS = 0.75
"""Standard errors. A 95% interval that is off by this much misses more than once in ten."""


def value_from(state: State, fitted: IndependentArms) -> Estimate:
    """The optimal value, which inherits the findings about every arm's fit.

    Where neighbouring rounds are alike, its variance allows for that, so that finding is cured.
    """
    sums, neighbours = totals((state.sums.value, state.sums.neighbours))
    pairs = fitted.found.pairs * neighbours
    value, variance, effective = value_estimate(sums, state.memory.origin, pairs)
    status = combined(fitted.status | fitted.level_status) & ~int(Status.DEPENDENT_ROUNDS)
    status |= flag(Status.NO_INFORMATION, effective < MIN_PULLS)
    if state.estimator.assumes_isotropy and not state.estimator.intercept:
        low = ~allows_for_mistakes(sums) & _reads_low(state, fitted, variance)
        status |= flag(Status.NOT_CONVERGED, low & (effective >= MIN_EFFECTIVE))
    few = (effective >= MIN_PULLS) & (effective < MIN_EFFECTIVE)
    estimate = from_variance(value, variance, status | flag(Status.FEW_OBSERVATIONS, few))
    return bounded(estimate, state.estimator.reward_range)


def _reads_low(
    state: State, fitted: IndependentArms, variance: Float[Array, ""]
) -> Bool[Array, ""]:
    """Whether the learner's mistakes surely cost half a standard error, or may well cost more.

    The learner and the fit saw the same noise, so its errors hide from the first measure. The
    second takes the fit for the truth, as far as the arms differ by more than noise.
    """
    noise = for_each(lambda fit: fit.entry_variances().sum(), fitted.fits)
    # A fit's squared error is about chi-squared: allow two of its standard deviations.
    noise *= 1 + 2 * (2 / tangent_dimension(state.shape, state.rank) / (state.arms - 1)) ** 0.5
    learnt, error = state.estimator.matrices(state.learner), root(variance)
    sure, likely = (measured_shortfall(learnt, fitted.matrices, x) for x in (noise, 0 * noise))
    return (sure > error / 2) | (
        likely * signal_share(fitted.matrices, noise) > LIKELY_LOSS * error
    )
