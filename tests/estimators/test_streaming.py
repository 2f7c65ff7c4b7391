"""`streaming`: against a plain version of its sums, and in simulation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb

from ..problems import (
    KEY,
    RANK,
    ROUNDS,
    SHAPE,
    answers,
    assert_rate,
    findings,
    finished,
    new_state,
    rounds,
    unit_target,
    world,
)
from .plain import PlainScale, cut, tangent, top


def test_inverse_propensity_weighting_equals_a_plain_version(float64):
    state = new_state("streaming", logged_by="other", targets=unit_target()[None])
    total, weights, squares, declared = np.zeros(SHAPE), 0.0, 0.0, 0.0
    scale = PlainScale(SHAPE, RANK)
    for Xs, ys in zip(*(np.split(part, 40) for part in rounds(count=1000)), strict=True):
        estimate = np.asarray(jb.learner_estimate(state))[0]
        state, info = jb.rollout(state, Xs, ys, KEY)
        played, (left, _, right) = np.asarray(info.action) == 0, top(estimate, RANK)
        residuals = ys[played, 0] - np.tensordot(Xs[played], estimate)
        for X, residual, p in zip(
            Xs[played], residuals, np.asarray(info.propensity)[played], strict=True
        ):
            weight = scale.precision / float(p)
            total += weight * (estimate + residual * X)
            declared += (weight * residual * tangent(X, left, right, "tangent")[0, 0]) ** 2
            weights, squares = weights + weight, squares + (weight * residual) ** 2
        scale.add(residuals)
    estimate = jb.infer(state, 0, arm=0)
    assert estimate.value == pytest.approx(cut(total / weights, RANK)[0, 0], rel=1e-5)
    left, values, right = top(total / weights, RANK)
    beyond = np.sum((unit_target() - tangent(unit_target(), left, right, "tangent")) ** 2)
    curvature = (squares / weights**2 / values[-1]) ** 2 * beyond
    assert estimate.stderr == pytest.approx(np.sqrt(declared / weights**2 + curvature), rel=1e-5)


def test_the_correction_removes_the_bias_of_unweighted_rounds():
    environment = world(intercepts=[1.5, 0.0, 0.5], arms=3)
    truth = np.asarray(environment.matrices)
    gap = truth[1] - truth[0]
    corrected = new_state("streaming", arms=3, intercept=True)
    plain = new_state("streaming", arms=3, intercept=True, logged_by="other", weight_power=0)

    def measure(state):
        return jb.infer(state, gap, arm=1), jb.intercept(state, arm=1)

    outcomes = jb.simulate(environment, [corrected, plain], measure, steps=3000, reps=400)
    hits = [
        [
            np.abs(e.value - true) <= 1.96 * e.stderr
            for e, true in zip(o.measurements, (np.sum(truth[1] * gap), 0), strict=True)
        ]
        for o in outcomes
    ]
    for covered in hits[0]:
        assert_rate(covered, 0.95)
    assert np.mean(hits[1][0]) < 0.95 - 4 * (0.95 * 0.05 / 400) ** 0.5


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_results_follow_the_rewards_units(scale):
    Xs, ys = rounds()
    scaled, _ = jb.rollout(new_state("streaming"), Xs, scale * ys, KEY)
    np.testing.assert_allclose(
        answers(scaled) / scale, answers(finished("streaming")), rtol=1e-3, atol=1e-6
    )


@pytest.mark.parametrize("method", ["streaming", "paper"])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_rewards_that_are_all_zero_give_no_nan_and_no_point_interval(method, start):
    Xs, ys = rounds()
    state = new_state(method, start=start * world().matrices)
    state, _ = jb.rollout(state, Xs, 0 * ys, KEY)
    assert all(np.all(np.isfinite(leaf)) for leaf in jax.tree.leaves(state))
    for estimate in (jb.entries(state, arm=0), jb.optimal_value(state)):
        assert np.all(np.isfinite(estimate.value) & (estimate.stderr > 0))
        assert estimate.status.any() or np.all(abs(estimate.value) < 4 * estimate.stderr)


def test_a_start_of_zero_is_a_cold_start():
    zero = finished("streaming", start=np.zeros((2, *SHAPE)))
    np.testing.assert_array_equal(answers(zero), answers(finished("streaming")))
    assert not jb.diagnose(finished("paper", start=np.zeros((2, *SHAPE)))).ok


def test_rewards_without_noise_give_intervals_that_still_cover():
    environment = world(sigma=0.0)
    low, high = jb.entries(finished("streaming", environment), arm=0).conf_int(0.999, joint=True)
    assert np.all((low < environment.matrices[0]) & (environment.matrices[0] < high))
    assert np.max(high - low) < 1e-3


def test_known_moments_are_the_same_as_whitening_by_hand(float64):
    generator = np.random.default_rng(0)
    rows, columns = (np.tril(generator.uniform(-0.3, 0.3, (n, n)), -1) + np.eye(n) for n in SHAPE)
    mean, (white, ys) = generator.normal(size=SHAPE), rounds()
    state = new_state(
        "streaming",
        context_mean=mean,
        row_covariance=rows @ rows.T,
        column_covariance=columns @ columns.T,
    )
    state, _ = jb.rollout(state, mean + rows @ white @ columns.T, ys + 3, KEY)
    by_hand, _ = jb.rollout(new_state("streaming", intercept=True), white, ys + 3, KEY)
    targets = np.einsum("ki,lj->ijkl", np.linalg.inv(rows), np.linalg.inv(columns))
    entries, expected = jb.entries(state, arm=1), jb.infer(by_hand, targets, arm=1)
    np.testing.assert_allclose(
        (entries.value, entries.stderr), (expected.value, expected.stderr), rtol=1e-6
    )
    truth = np.linalg.inv(rows).T @ np.asarray(world().matrices[1]) @ np.linalg.inv(columns)
    intercept = jb.intercept(state, arm=1)
    assert abs(intercept.value - (3 - np.sum(truth * mean))) < 4 * intercept.stderr < 0.2
    assert jb.diagnose(state).ok


def test_arms_of_different_rank_are_told_apart_under_a_bound():
    matrices = jnp.stack([world((1.0,)).matrices[0], world().matrices[1]])
    state = finished("streaming", jb.Environment(matrices), rank=4)
    assert jb.select_rank(state).tolist() == [1, 2]
    assert jb.diagnose(state).share.tolist() == [1, 1]
    chosen, stated = (jb.entries(state, arm=1, baseline=0, rank=rank) for rank in ("auto", (1, 2)))
    np.testing.assert_allclose(
        (chosen.value, chosen.stderr), (stated.value, stated.stderr), atol=1e-6
    )
    assert findings(chosen) == jb.Status.OK


def test_a_poor_start_is_soon_forgotten():
    poor = finished("streaming", start=5 * world(seed=9).matrices)
    errors = [
        np.linalg.norm(jb.learner_estimate(s) - world().matrices)
        for s in (poor, finished("streaming"))
    ]
    assert errors[0] < 2 * errors[1] < 10 * 0.1 * np.sqrt(2 * 24 / (ROUNDS / 2))
