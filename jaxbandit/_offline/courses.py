"""The strongest patterns of a matrix that has moved, period by period."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.status import Status, has
from .._core.threads import one_blas_thread
from .._logs.labels import Label
from .fitted import Fitted, Request
from .glm.checks import is_informative
from .glm.pilot import pilot
from .glm.rows import Problem

PERIODS, MAX_ARMS = 3, 3


class Course(NamedTuple):
    """An arm's fit in each period, at the rank that the period bears. It has no intervals."""

    arm: Label
    last_round: Int[np.ndarray, " periods"]
    estimate: Float[np.ndarray, "periods rows columns"]


@one_blas_thread()
def courses(request: Request, fitted: Fitted) -> list[Course]:
    """For the first few arms whose matrices drift."""
    log, found = request.log, []
    ends = np.arange(1, PERIODS + 1) * log.rounds // PERIODS
    for arm in np.flatnonzero(has(fitted.joint.status, Status.DRIFT))[:MAX_ARMS]:
        periods = np.searchsorted(ends, request.rounds[arm].turns, "right")
        parts = [request.rounds[arm].only(periods == period) for period in range(PERIODS)]
        if min(log.shape) and all(map(is_informative, parts)):
            problems = (Problem(x, x.weights(fitted.weight_power), request.link) for x in parts)
            matrices = [pilot(problem, lowest=1).point.matrix for problem in problems]
            found.append(Course(log.arms[arm], ends, np.stack(matrices)))
    return found
