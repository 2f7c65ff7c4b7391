"""The optimal value against its definition, for a learner whose scores and errors are known."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import integrate, stats

import jaxbandit as jb
from experiments.gauntlet.laws import lasting
from experiments.gauntlet.world import World
from jaxbandit._inference.information import clock
from jaxbandit.estimators import Reliability, pytree

from ..own_estimator import WeightedMean
from ..problems import KEY, RANK, SHAPE, assert_mean, near, new_state, rounds, world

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


def test_the_value_covers_while_the_learner_is_still_lost():
    large = jb.environments.low_rank((20, 20), rank=3)
    rows = jb.study(large, "streaming", steps=250, reps=100, progress=False).rows
    assert rows[-1]["target"] == "value"
    assert rows[-1]["coverage"] > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 100)


def test_the_variance_allows_for_noise_that_lasts():
    lasts, errors = World(sigma=1.0, noise=lasting(0.8, shared=True)), []
    for seed in range(60):
        Xs, _, ys = lasts.sample(seed)
        found = jb.optimal_value(jb.rollout(new_state("paper"), Xs, ys, jax.random.key(seed))[0])
        assert not found.status & jb.Status.DEPENDENT_ROUNDS
        errors.append((float(found.value) - lasts.averages[0]) / float(found.stderr))
    assert_mean(np.square(errors), 1)  # With independent rounds' variance it would be over 4.


@pytree
class Clicks(Unmoved):
    reward_range = (0.0, 1.0)


def test_the_value_of_a_rate_and_its_interval_stay_within_zero_and_one():
    state, (Xs, ys) = jb.init(SHAPE, RANK, method=Clicks(None)), rounds(count=200)
    found = jb.optimal_value(jb.rollout(state, Xs, np.ones_like(ys), KEY)[0])
    assert (found.value, found.conf_int()[1]) == (1, 1) and np.isfinite(found.stderr)


@pytree
class Warming(Unmoved):
    """Its rounds weigh as much as its first entry, which grows by 1 a round."""

    def learn(self, learner, observed):
        return learner.at[0, 0, 0].add(1), super().learn(learner, observed)[1]

    def reliability(self, learner, scores):
        return Reliability(learner[0, 0, 0], jnp.zeros(2))


def test_a_sequence_counts_rounds_of_little_weight_for_little():
    state = jb.rollout(jb.init(SHAPE, RANK, method=Warming(None)), *rounds(count=300), KEY)[0]
    # Round t weighs t - 1, and the next weighs 300. The effective rounds would be 225.
    np.testing.assert_allclose(clock(state, None, None), np.sum(np.arange(300) ** 2) / 300**2, 1e-5)
