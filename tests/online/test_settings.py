"""A method's settings as an object, and optimisers under a step size."""

import chex
import jax
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit.estimators import Gram, Paper, Streaming, pytree
from jaxbandit.estimators._debiased.optimizer import optimizer_step

from ..problems import KEY, RANK, SHAPE, near, new_state, rounds, world

START = near(world())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Paper, {}),
        (Streaming, {}),
        (Gram, {}),
        (Paper, {"step_size": 0.01, "optimizer": optax.adam, "targets": np.ones((1, *SHAPE))}),
        (Streaming, {"weight_power": 0.5, "context_mean": 1.0}),
        (Gram, {"weight_power": 1, "intercept": False}),
    ],
)
def test_an_object_is_its_keywords_and_needs_no_like(kind, settings, tmp_path):
    state = jb.init(SHAPE, RANK, method=kind(**settings), start=START)
    jb.save(state, tmp_path / "state")
    by_keywords = new_state(kind.__name__.lower(), start=START, **settings)
    again = new_state(state.estimator, start=START)
    for other in (by_keywords, again, jb.load(tmp_path / "state")):
        chex.assert_trees_all_equal(other, state)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Paper(step_size=-1.0), "step_size must be"),
        (Paper(intercept=True), "intercept is not a setting"),
        (Paper(optimizer=optax.lbfgs), "need the loss itself"),
        (Paper(optimizer=optax.polyak_sgd), "need the loss itself"),
        (Streaming(weight_power=2), "weight_power must be in"),
        (Streaming(row_covariance=np.ones((8, 8))), "row_covariance must be symmetric"),
        (Gram(targets=np.ones(SHAPE)), "targets has shape"),
        (Gram, r"write Gram\(\)"),
    ],
)
def test_an_object_is_checked_as_the_keywords_are(method, message):
    with pytest.raises(ValueError, match=message):
        jb.init(SHAPE, RANK, method=method, start=START)


def test_a_subclass_keeps_its_own_code_and_takes_keywords():
    @pytree
    class Optimist(Streaming):
        def predict(self, learner, context):
            return super().predict(learner, context) + 1

    state = new_state(Optimist(), weight_power=0.5)
    assert state.estimator.weight_power == 0.5
    np.testing.assert_array_equal(jb.predict(state, np.ones(SHAPE)), [1, 1])


def test_a_study_takes_objects_and_resumes_with_them(tmp_path):
    settings = {"steps": 100, "reps": 2}
    expected = jb.study(world(), "streaming", weight_power=0.5, **settings)
    for methods in (Streaming(weight_power=0.5), {"streaming": Streaming(weight_power=0.5)}):
        assert jb.study(world(), methods, out=tmp_path, **settings).to_csv() == expected.to_csv()
    with pytest.raises(ValueError, match=r"weight_power was 0\.5 and is now 1"):
        jb.study(world(), Streaming(weight_power=1), out=tmp_path, **settings)


def test_an_injected_step_size_follows_the_schedule():
    schedule = jb.schedules.Power(0.01, 0.5, 1.0)
    states = [
        new_state("paper", optimizer=optimizer, step_size=schedule)
        for optimizer in (optax.sgd, optax.inject_hyperparams(optax.sgd))
    ]
    plain, injected = (
        jb.learner_estimate(jb.rollout(s, *rounds(count=50), KEY)[0]) for s in states
    )
    np.testing.assert_allclose(injected, plain, atol=1e-5)


@pytest.mark.parametrize(
    "optimizer", [optax.rprop, optax.adagrad, optax.inject_hyperparams(optax.adam)]
)
def test_a_constant_step_size_gives_optaxs_own_steps(optimizer):
    weights = np.ones(3, np.float32)
    ours, theirs = optimizer(1.0).init(weights), optimizer(0.01).init(weights)
    step_ours, step_theirs = (
        jax.jit(optimizer_step, static_argnums=0),
        jax.jit(optimizer(0.01).update),
    )
    for gradient in np.random.default_rng(0).normal(1, 1, (6, 3)).astype(np.float32):
        step, ours = step_ours(optimizer, 0.01, gradient, ours, weights)
        expected, theirs = step_theirs(gradient, theirs, weights)
        np.testing.assert_allclose(step, expected, rtol=1e-5)


def test_a_step_size_of_zero_does_not_stop_later_steps():
    optimizer, ones = optax.inject_hyperparams(optax.sgd), np.ones(1, np.float32)
    _, memory = optimizer_step(optimizer, 0.0, ones, optimizer(1.0).init(ones), ones)
    assert optimizer_step(optimizer, 0.5, ones, memory, ones)[0] == -0.5
