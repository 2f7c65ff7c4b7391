"""What a state's running checks have found."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from .._core.arrays import namespace
from .._core.compilation import eager_on_cpu, precisely
from .._core.status import Status, flag
from .._numerics.linalg import divide
from .._numerics.summation import totals
from .._online.choice import probabilities_for
from .._online.monitor import MAX_FOREIGN_SHARE, anisotropy, far_from_normal
from .._online.state import State
from .._online.watch import Watch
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
    measures: Float[Array, "matrices 4"]
    """As in `Diagnosis`: drift, autocorrelation and curvature. Then 1 if neighbours are alike."""


def findings(state: State) -> Findings:
    """Every check on the rewards."""
    estimator = state.estimator
    pairs, power = state.sums.watched, getattr(estimator, "weight_power", 1.0)
    if not eager_on_cpu():
        return precisely(_findings)(jax.lax.stop_gradient(pairs), power, estimator.intercept)
    with np.errstate(all="ignore"):  # The sums are few, and NumPy has nothing to compile.
        return _findings(jax.device_get(pairs), np.asarray(power), estimator.intercept)


def _findings(pairs: Watch, weight_power: Any, intercept: bool) -> Findings:
    xp, (sums, _, usual) = namespace(pairs), totals(pairs)
    # Without an intercept the level leaks into the slopes, unless weights centre the contexts.
    exposed = (weight_power < 1) & (not intercept)
    found = verdicts(sums, exposed, MIN_CURVATURE)
    sorted_on_arrival = xp.sum(usual[:, -1]) > MAX_ZEROS * xp.sum(usual[:, 0])
    told = found._replace(alike=found.alike & ~sorted_on_arrival)
    drift = xp.max(xp.abs(found.steps), axis=1)
    measures = xp.broadcast_arrays(drift, found.correlations[0], found.curvature, found.alike.any())
    return Findings(*told.statuses(exposed), xp.stack(measures, axis=1))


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
    probabilities = probabilities_for(state, state.round, None, jnp.zeros(state.arms, state.dtype))
    return (
        flag(Status.SKIPPED_ROUNDS, state.skipped > 0)
        | flag(Status.NOT_ISOTROPIC, distorted)
        | flag(Status.NOT_NORMAL, tails)
        | flag(Status.FOREIGN_PROPENSITIES, foreign & (state.logged_by == "self"))
        | flag(Status.INVALID_SETTING, jnp.any(jnp.isnan(probabilities)))
    )
