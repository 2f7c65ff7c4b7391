"""The optimal value against its definition, for a learner whose scores and errors are known."""

import jax.numpy as jnp
import numpy as np
from scipy import integrate, stats

import jaxbandit as jb
from jaxbandit.estimators import Reliability, pytree

from ..own_estimator import WeightedMean
from ..problems import KEY, RANK, SHAPE, near, rounds, world

SQUARED_ERRORS = np.array([0.1, 0.3], np.float32)


@pytree
class Unmoved(WeightedMean):
    """It keeps its start, and owns up to errors of a fixed size."""

    def learn(self, learner, observed):
        return learner, super().learn(learner, observed)[1]

    def reliability(self, learner, scores):
        return Reliability(jnp.float32(1), jnp.asarray(SQUARED_ERRORS))


def test_the_interval_makes_room_for_half_of_what_the_learners_mistakes_may_cost():
    start, (Xs, ys) = near(world(), 0.1), rounds()
    state = jb.init(SHAPE, RANK, method=Unmoved(None), start=start, epsilon=0.5)
    state, infos = jb.rollout(state, Xs, ys, KEY)

    scores = np.einsum("tij,aij->ta", Xs, start).astype(float)
    best, lead = scores.max(axis=1), np.ptp(scores, axis=1)
    greedy = np.asarray(infos.action) == scores.argmax(axis=1)
    terms = best + greedy * (np.asarray(infos.reward) - best) / 0.75
    # The mean of max(error - lead, 0) is the integral of the error's tail beyond the lead.
    tail = stats.norm(scale=np.sqrt(SQUARED_ERRORS.sum())).sf
    half = integrate.quad(lambda x: tail(lead + x).mean(), 0, np.inf)[0] / 2

    found = jb.optimal_value(state)
    expected = terms.mean() + half, np.hypot(stats.sem(terms), half)
    np.testing.assert_allclose((found.value, found.stderr), expected, rtol=1e-4)
