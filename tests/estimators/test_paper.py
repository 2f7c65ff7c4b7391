"""The published method against its plain NumPy version and its closed forms."""

import jax
import numpy as np
import optax
import pytest

import jaxbandit as jb
from jaxbandit._online.value import measured_shortfall

from ..problems import (
    KEY,
    RANK,
    ROUNDS,
    SHAPE,
    assert_mean,
    findings,
    finished,
    near,
    new_state,
    rounds,
    unit_target,
    world,
)
from .plain import PlainPaper, cut, published_step, tangent, top


@pytest.mark.parametrize(
    ("singular_values", "scale"),
    [((1, 1), 0.1), ((1, 0.01), 0.1), ((100, 1), 0.001), ((1, 0.5), 1)],
)
def test_replay_equals_the_plain_version(float64, singular_values, scale):
    environment = world(singular_values, sigma=[0.1, 0.2])
    targets = np.stack([unit_target(), np.random.default_rng(2).normal(size=SHAPE)])
    start, (Xs, ys) = near(environment, 0.001), rounds(environment)
    plain = PlainPaper(start, RANK, 0.2, lambda t: 10 * scale * published_step(t), targets)
    log = []
    for X, y, uniform in zip(Xs, ys, np.random.default_rng(3).random(ROUNDS), strict=True):
        action, propensity = plain.act(X, uniform)
        plain.observe(X, action, y[action], propensity)
        log.append((action, y[action], propensity))

    step_size = jb.schedules.Power(scale)
    state = new_state("paper", start=start, epsilon=0.2, step_size=step_size, targets=targets)
    state, _ = jb.replay(state, Xs, *map(np.array, zip(*log, strict=True)))

    def check(estimate, expected):
        np.testing.assert_allclose((estimate.value, estimate.stderr), expected, rtol=1e-8)

    np.testing.assert_allclose(jb.learner_estimate(state), plain.estimates, atol=1e-8)
    check(jb.optimal_value(state), plain.value())
    for arm in (0, 1):
        for form in ("tangent", "published"):
            for target in (0, 1, *targets):
                check(
                    jb.infer(state, target, arm=arm, variance=form), plain.infer(target, arm, form)
                )
    (first, first_error), (second, second_error) = (plain.infer(targets[1], arm) for arm in (0, 1))
    expected = second - first, np.hypot(first_error, second_error)
    check(jb.contrast(state, targets[1], arm=1, baseline=0), expected)
    assert jb.diagnose(state).foreign_share == 0


def test_closed_forms_hold_from_the_truth_with_no_steps():
    sigma, epsilon, reps = 0.5, 0.2, 600
    environment, target = world(sigma=sigma), unit_target()
    truth = np.asarray(environment.matrices, float)
    state = new_state("paper", start=truth, epsilon=epsilon, step_size=0.0, targets=target[None])

    def measure(state):
        return jb.infer(state, 0, arm=0), jb.optimal_value(state)

    entry, value = jb.simulate(environment, state, measure, steps=ROUNDS, reps=reps).measurements
    left, _, right = top(truth[0], RANK)
    spread = np.sum(tangent(target, left, right, "tangent") ** 2) * 2 / (epsilon * (2 - epsilon))
    best = np.linalg.norm(truth[1] - truth[0]) / np.sqrt(2 * np.pi)
    variance = np.sum(truth**2) / 2 - best**2 + sigma**2 / (1 - epsilon / 2)
    assert_mean(ROUNDS * entry.stderr**2, sigma**2 * spread)
    assert_mean(ROUNDS * (entry.value - truth[0, 0, 0]) ** 2, sigma**2 * spread)
    assert_mean(value.value, best)
    assert_mean(ROUNDS * value.stderr**2, variance)
    assert environment.optimal_value() == pytest.approx(best)


def test_the_step_runs_through_the_optimiser_for_the_played_arm_only():
    state = new_state("paper", optimizer=lambda rate: optax.sgd(rate, momentum=0.5), step_size=1e-3)
    start = np.asarray(jb.learner_estimate(state))
    X = rounds(count=1)[0][0]
    once, info = jb.observe(state, X, 1, 3.0, 0.5)
    # With no residual the second time, only the momentum moves the arm: by half its first step.
    twice, _ = jb.observe(once, X, 1, jb.predict(once, X)[1], 0.5)
    once, twice = (np.asarray(jb.learner_estimate(state)) for state in (once, twice))
    plain = PlainPaper(start, RANK, step_size=lambda t: 1e-3)
    plain.observe(X, 1, float(info.reward), 0.5)
    np.testing.assert_allclose(once, plain.estimates, atol=1e-5)
    step = once[1] - start[1]
    np.testing.assert_allclose(twice[1] - once[1], step / 2, atol=0.02 * np.abs(step).max())
    np.testing.assert_array_equal(twice[0], start[0])


def test_the_start_is_cut_to_the_rank():
    start = near(world(), 0.3)
    expected = [cut(matrix, RANK) for matrix in start]
    np.testing.assert_allclose(
        jb.learner_estimate(new_state("paper", start=start)), expected, atol=1e-5
    )


def test_divergence_is_named_and_gives_no_interval():
    environment = world((100, 100), sigma=10.0)
    estimate = jb.entries(state := finished("paper", environment), arm=0)
    assert jb.Status.DIVERGED in findings(estimate)
    assert "step_size" in estimate.summary()
    low, high = estimate.conf_int()
    assert np.all(np.isneginf(low) & np.isposinf(high))
    assert jb.Status.DIVERGED in findings(jb.optimal_value(state))


def test_a_round_holds_no_decomposition():
    Xs, ys = rounds(count=1)
    program = jax.jit(jb.update).lower(new_state("paper"), Xs[0], ys[0], KEY).as_text()
    assert "custom_call" not in program
    assert "custom_call" in jax.jit(jb.optimal_value).lower(new_state("paper")).as_text()


@pytest.mark.parametrize("arms", [2, 6])
def test_the_measured_shortfall_is_what_the_rule_loses(arms):
    truth, learnt = np.asarray(world().matrices), near(world(), 0.1)
    if arms > 2:  # Orthogonal matrices and errors put all arms equally far apart.
        truth, errors = np.eye(truth[0].size)[: 2 * arms].reshape(2, arms, *truth.shape[1:])
        learnt = truth + errors / 2
    means, scores = (np.einsum("tij,aij->ta", rounds(count=100_000)[0], m) for m in (truth, learnt))
    losses = means.max(axis=1) - means[np.arange(len(means)), scores.argmax(axis=1)]
    assert_mean(losses, measured_shortfall(learnt, truth, np.zeros(arms)))


@pytest.mark.parametrize(("arms", "reads_low"), [([0, 1], True), ([0, 0], False)])
def test_a_value_that_the_learners_mistakes_pull_down_says_so(arms, reads_low):
    environment = jb.Environment(np.asarray(world().matrices)[arms], sigma=0.1)
    state = new_state("paper", start=near(environment, 0.04), step_size=0.0)
    state, _ = jb.rollout(state, *rounds(environment, count=200_000), KEY)
    value = jb.optimal_value(state)
    assert (environment.optimal_value() - value.value > 2 * value.stderr) == reads_low
    assert findings(value) == findings(jb.diagnose(state)) == reads_low * jb.Status.NOT_CONVERGED
    assert not findings(jb.entries(state, arm=1, baseline=0))


@pytest.mark.parametrize("equal", [False, True])
def test_a_value_that_noise_among_many_arms_pulls_down_says_so(equal):
    matrices = np.asarray(jb.environments.low_rank((8, 6), (1.0, 1.0), arms=10).matrices)
    environment = jb.Environment(matrices[[0] * 10] if equal else matrices, sigma=0.5)
    state = jb.init((8, 6), 2, arms=10, method="paper", start=near(environment, 0.02))
    Xs, means, ys = environment.sample(KEY, 10_000)
    state, info = jb.rollout(state, Xs, ys, KEY)
    value = jb.optimal_value(state)
    greedy = info.propensity > 0.5
    lost = (means.max(axis=1) - means[np.arange(len(means)), info.action])[greedy].mean()
    assert (lost > value.stderr) == (jb.Status.NOT_CONVERGED in findings(value)) == (not equal)
