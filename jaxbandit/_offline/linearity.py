"""A test that the score is linear in the context.

The test of the rank compares linear models, so it cannot see that all of them are wrong. If one is
right, its residuals are unrelated to anything known before the reward. This test tries powers of
the score, which show a bend (Ramsey's RESET, 1969), and the propensity, which shows a fit that
depends on the policy.
"""

import numpy as np
from jaxtyping import Float

from .._core.arrays import special
from .._logs.log import Log
from .covariances import covariance_for
from .design import Design
from .rounds import ArmRounds


def linearity_p_value(
    log: Log,
    rounds: ArmRounds,
    design: Design,
    scores: Float[np.ndarray, " n"],
    residuals: Float[np.ndarray, " n"],
    left_out: Float[np.ndarray, " n"],
    variances: Float[np.ndarray, " n"] | None = None,
) -> float:
    """A score test of the part of those probes that the fit could not have absorbed.

    `residuals` are w e, and `left_out` the same after `Covariance.left_out`. A probe may
    rest on a few extreme rounds, and if those hold no rare event their residuals understate its
    variance. So where a link gives the `variances` of w e, the test must reject under those too.
    """
    centred = scores - np.average(scores, weights=design.weights)
    centred /= np.abs(centred).max() or 1
    # A policy that saw the cells which are now empty ties its propensities to the residuals.
    rarity, squares = rounds.propensities**-0.5 * (not log.filled), centred**2
    probes = np.column_stack([squares, squares * centred, rarity, rarity * centred])
    sizes = np.sqrt(design.weights @ probes**2)
    probes = design.unexplained(probes / np.where(sizes > 0, sizes, np.inf))
    # Constant propensities, for one, leave nothing of their probes.
    kept, directions = np.linalg.eigh(design.weights * probes.T @ probes)
    probes = probes @ directions[:, kept > 1e-8]
    if not probes.size:
        return 1.0
    covariance = covariance_for(log)
    sums = covariance.empty(probes.shape[1])
    covariance.add(sums, rounds.units, probes * left_out[:, None])
    score = residuals @ probes
    meats = [covariance.meat(sums), *([] if variances is None else [variances * probes.T @ probes])]
    statistic = min(score @ np.linalg.pinv(meat, hermitian=True) @ score for meat in meats)
    return float(special().chdtrc(len(score), statistic))
