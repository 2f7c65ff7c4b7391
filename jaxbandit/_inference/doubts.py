"""What a state's running checks have found."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from .._core.arrays import namespace
from .._core.compilation import compiled
from .._core.loops import fixed
from .._core.status import Status, flag
from .._numerics.linalg import divide, root
from .._numerics.summation import totals
from .._online.choice import probabilities_for
from .._online.monitor import MAX_FOREIGN_SHARE, anisotropy, far_from_normal
from .._online.pending import ahead_of
from .._online.state import State
from .._online.watch import Moments
from .verdicts import verdicts

MIN_CURVATURE = 0.01
"""An arm is played where its learner errs upwards, which bends the residuals a little for as long
as it errs. Not every learner reports that error, so a curve must explain this share."""

MAX_ZEROS = 0.25
"""With more rewards of 0, they are likely the absence of a click, which is reported after clicks
are. The order of arrival then makes runs of its own, so runs are no cause for a warning."""


class Findings(NamedTuple):
    """The findings by the answers that they spoil, and the measurements behind them."""

    matrix: Int32[Array, " matrices"]
    """These spoil every answer about an arm."""
    level: Int32[Array, " matrices"]
    """These spoil its intercept and its mean reward."""
    measures: Float[Array, "matrices 3"]
    """As in `Diagnosis`: drift, autocorrelation and curvature."""
    pairs: Float[Array, ""]
    """The factor on a sum over pairs of neighbours, which is 0 unless they are alike."""
    inflation: Float[Array, ""]
    """The variance of the residuals' sum, over what it would be for independent ones."""


def findings(state: State) -> Findings:
    """Every check on the rewards."""
    xp, (sums, _, usual, products) = namespace(state.sums), totals(fixed(state.sums.watched))
    # Without an intercept the level leaks into the slopes, unless weights centre the contexts.
    uneven = xp.asarray(getattr(state.estimator, "weight_power", 1.0)) < 1
    exposed, corrected = uneven & (not state.estimator.intercept), state.estimator.corrected
    found = verdicts(sums, exposed, MIN_CURVATURE, corrected)
    sorted_on_arrival = xp.sum(usual[:, -1]) > MAX_ZEROS * xp.sum(usual[:, 0])
    told = found._replace(alike=found.alike & ~sorted_on_arrival)
    if state.estimator.half_life is not None:  # The answers are about a moving average.
        told = told._replace(stepped=told.stepped & False)
    drift = xp.max(xp.abs(found.steps), axis=1)
    measures = xp.stack(xp.broadcast_arrays(drift, found.correlations[0], found.curvature), axis=1)
    # Of correlations r^k, a window of L rounds takes in L (1 - r) / (1 + L (1 - r)). Its length
    # grows as sqrt(t), so over a run it is sqrt(n) / 2 in the harmonic mean.
    missed = divide(2, root(state.round.astype(state.dtype)) * (1 - found.correlations[0]))
    pairs = found.alike.any() * (1 + missed)
    squares = xp.sum(sums.curve[:, Moments._fields.index("meat"), 0, 0])
    inflation = 1 + xp.maximum(divide(2 * pairs * products, squares), 0)
    return Findings(*told.statuses(exposed, uneven & (not corrected)), measures, pairs, inflation)


def foreign_share(state: State) -> Float[Array, ""]:
    """The share of rounds whose propensity the state's own policy would not have given."""
    return divide(state.memory.counts[2].astype(state.dtype), state.round.astype(state.dtype))


def experiment_status(state: State) -> Int32[Array, ""]:
    """The findings that concern every arm."""
    contexts, isotropic = totals(state.sums.contexts), state.estimator.assumes_isotropy
    distorted = anisotropy(contexts)[1] & isotropic
    tails = far_from_normal(contexts, math.prod(state.shape)) & isotropic & ~distorted
    # Only a method that leans on the contexts' law must undo what its own policy did to them.
    foreign = (foreign_share(state) > MAX_FOREIGN_SHARE) & isotropic
    invalid = _has_no_probabilities(ahead_of(state)[0])
    return (
        flag(Status.SKIPPED_ROUNDS, state.skipped > 0)
        | flag(Status.NOT_ISOTROPIC, distorted)
        | flag(Status.NOT_NORMAL, tails)
        | flag(Status.FOREIGN_PROPENSITIES, foreign & (state.logged_by == "self"))
        | flag(Status.INVALID_SETTING, namespace(contexts).asarray(invalid))
    )


@compiled
def _has_no_probabilities(state: State) -> Bool[Array, ""]:
    scores = jnp.zeros(state.arms, state.dtype)
    return jnp.any(jnp.isnan(probabilities_for(state, state.round, None, scores)))
