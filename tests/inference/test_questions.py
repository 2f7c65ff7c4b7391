"""Are the arms equal, can I stop, and how much longer?"""

import dataclasses
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit._core.pytree import take
from jaxbandit._inference.fits import fit_arms
from jaxbandit._inference.information import Growth
from jaxbandit._inference.sequence import boundary, bounds

SHAPE, RANK, REPS = (8, 6), 2, 200
LOOKS = np.arange(150, 3001, 150)
WORLD = jb.environments.low_rank(SHAPE, [1.0, 1.0])
T = jnp.zeros(SHAPE).at[0, 0].set(1)
LENGTH = 0.02


def at_most(share, bound, reps=REPS):
    return share <= bound + 3 * (bound * (1 - bound) / reps) ** 0.5


def measure(state):
    asked = {"arm": 1, "baseline": 0}
    return {
        "test": jb.equal_arms(state),
        "entries": jb.entries(state, **asked),
        "sequence": jb.confidence_sequence(state, "entries", tuned_for=1000, **asked),
        "needed": jb.rounds_needed(state, "entries", length=LENGTH, **asked),
    }


def watch(matrices, measure=measure, sigma=(0.1, 0.1), looks=LOOKS):
    """The public functions under the engine's `jit` and `vmap`, from a cold start."""
    world = jb.Environment(jnp.asarray(matrices), sigma)
    state = jb.init(SHAPE, RANK, method="streaming")
    return jb.simulate(world, state, measure, steps=list(looks), reps=REPS).measurements


@jax.jit
def fitted(state, arm):
    return take(fit_arms(state, None, jax.numpy.array([arm])).fits, 0)


@pytest.fixture(scope="module")
def watched():
    return watch(WORLD.matrices)


@pytest.fixture(scope="module")
def running():
    draws = WORLD.sample(jax.random.key(1), 2000)
    state = jb.init(SHAPE, RANK, method="paper", start=WORLD.matrices)
    return jb.rollout(state, draws.context, draws.rewards, jax.random.key(2))[0]


# Equal arms


def test_equal_arms_are_seldom_rejected_after_a_cold_start():
    test = watch(WORLD.matrices[jnp.array([0, 0])], jb.equal_arms)
    assert all(at_most(share, 0.05) for share in np.mean(test.p_value <= 0.05, axis=0))


def test_the_statistic_is_chi_squared_with_no_signal_and_unequal_noise():
    test = watch(0 * WORLD.matrices, jb.equal_arms, sigma=(0.1, 0.5), looks=LOOKS[-1:])
    statistic, degrees = test.statistic[:, -1], test.degrees_of_freedom[:, -1]
    assert abs(np.mean((statistic - degrees) / np.sqrt(2 * degrees))) < 3 / REPS**0.5
    assert at_most(np.mean(test.p_value[:, -1] <= 0.05), 0.05)


def test_different_arms_are_told_apart(watched):
    assert (watched["test"].p_value[:, -1] < 1e-6).all()


def test_the_statistic_against_numpy(running):
    first, second = (fitted(running, arm).debiased for arm in (0, 1))
    means = np.array([first.mean, second.mean], float)
    variances = np.array([first.tau_squared, second.tau_squared], float)
    left, _, right = np.linalg.svd(np.average(means, axis=0, weights=1 / variances))
    rotated = left.T @ (means[1] - means[0]) @ right.T
    expected = (np.sum(rotated**2) - np.sum(rotated[RANK:, RANK:] ** 2)) / variances.sum()
    for arm in (0, 1):
        test = jb.equal_arms(running, arm=arm, baseline=1 - arm)
        np.testing.assert_allclose(test.statistic, expected, rtol=1e-3)
    assert "on 24 degrees of freedom" in repr(test)


def test_extra_variance_along_the_difference_counts_as_one_dimension_of_many(running):
    """Between equal arms the span's basis points along their difference, as it does here."""
    first = fitted(running, 0)
    second = dataclasses.replace(first, debiased=first.debiased._replace(mean=1.01 * first.matrix))
    along = {
        "basis": first.matrix[None] / jnp.linalg.norm(first.matrix),
        "span_excess": jnp.diag(jnp.array([3.0, 0.0])) * first.debiased.tau_squared,
    }
    fits = [dataclasses.replace(f, debiased=f.debiased._replace(**along)) for f in (first, second)]
    plain, _ = jax.jit(type(first).discrepancy)(first, second)
    statistic, degrees = jax.jit(type(first).discrepancy)(*fits)
    eigenvalues = np.array([4.0] + [1.0] * 23)
    scale = np.sum(eigenvalues**2) / np.sum(eigenvalues)
    np.testing.assert_allclose([statistic, degrees], [plain / scale, 27 / scale], rtol=1e-3)


def test_a_new_state_has_no_answers():
    state = jb.init(SHAPE, RANK, method="paper", start=WORLD.matrices)
    test = jb.equal_arms(state)
    assert test.p_value == 1 and "Warning: No information" in test.summary()
    assert jb.confidence_sequence(state, T, arm=1) == (-np.inf, np.inf)
    assert jb.rounds_needed(state, T, arm=1, length=1.0) == np.inf


# Confidence sequences


def test_the_boundary_has_its_published_value():
    np.testing.assert_allclose(10 * boundary(1.0, jnp.array(0.05)), 30.35208990, rtol=1e-6)


def test_the_boundary_is_where_the_mixture_martingale_reaches_one_over_alpha():
    rho, variances = 12.60056098, np.array([1.0, 30.0, 1e4])
    sums = np.sqrt(variances) * boundary(variances / 100, jnp.array(0.05))
    mixture = stats.norm.pdf(sums, 0, np.sqrt(variances + variances**2 / rho))
    np.testing.assert_allclose(mixture / stats.norm.pdf(sums, 0, variances**0.5), 20, rtol=1e-4)


@pytest.mark.parametrize("finding", list(jb.Status))
def test_every_warning_but_skipped_rounds_withholds_the_bounds(finding):
    estimate = jb.Estimate(jnp.array(1.0), jnp.array(1.0), jnp.int32(finding))
    low, _ = bounds(estimate, jnp.array(1.0), jnp.array(0.05))
    assert np.isfinite(low) == (finding == jb.Status.SKIPPED_ROUNDS)


def test_a_sequence_survives_the_looks_that_break_a_fixed_interval(watched):
    truth = np.asarray(WORLD.matrices[1] - WORLD.matrices[0])
    (low, high), estimate = watched["sequence"], watched["entries"]
    assert at_most(((low > truth) | (high < truth)).any(axis=1).mean(), 0.05)
    assert (np.abs(estimate.value - truth) > 1.96 * estimate.stderr).any(axis=1).mean() > 0.2
    assert np.isfinite(low[:, 6]).mean() > 0.9


@pytest.mark.parametrize(
    ("question", "arms", "ask"),
    [
        (T, {"arm": 1}, lambda state: jb.infer(state, T, arm=1)),
        (T, {"arm": 1, "baseline": 0}, lambda state: jb.contrast(state, T, arm=1, baseline=0)),
        ("value", {}, jb.optimal_value),
    ],
)
def test_a_sequence_is_three_standard_errors_where_it_is_tuned(running, question, arms, ask):
    estimate = ask(running)
    found = jb.confidence_sequence(running, question, tuned_for=2000, **arms)
    expected = estimate.value + np.array([-1, 1]) * 3.035209 * estimate.stderr
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_joint_sequence_is_sidaks(running):
    joint = jb.confidence_sequence(running, "entries", arm=1, joint=True)
    single = jb.confidence_sequence(running, "entries", arm=1, level=0.95 ** (1 / 48))
    np.testing.assert_allclose(joint, single, atol=1e-5)


# Planning


def ratios(stderrs, rounds):
    at = [np.interp(n, LOOKS, row, right=np.inf) for n, row in zip(rounds, stderrs, strict=True)]
    return 2 * 1.96 * np.array(at) / LENGTH


def test_a_plan_allows_for_the_rounds_lost_to_a_cold_start(watched):
    stderrs, start = watched["entries"].stderr[..., 6, 2], LOOKS[5]
    needed = watched["needed"][:, 5, 6, 2]
    assert np.median(needed) > 200
    assert np.median(ratios(stderrs, start + needed)) == pytest.approx(1, abs=0.15)


def test_a_plan_before_the_experiment(watched):
    needed = jb.rounds_needed(
        jb.init(SHAPE, RANK, method="streaming"),
        "entries",
        arm=1,
        baseline=0,
        length=LENGTH,
        environment=WORLD,
    )
    for entry in ((0, 0), (6, 2)):
        reached = ratios(watched["entries"].stderr[..., *entry], [needed[entry]] * REPS)
        assert np.median(reached) == pytest.approx(1, abs=0.15)


def test_growth_inverts_the_sum_of_what_each_round_is_worth():
    ages = 100 + np.arange(5000) + 0.5
    worth = ages / (ages + 300) / (100 / 400)
    trend = Growth(*jnp.array([200.0, 100.0, 300.0]))
    rounds = trend.rounds_to_multiply(1 + np.cumsum(worth)[[9, 4999]] / 200)
    np.testing.assert_allclose(rounds, [10, 5000], rtol=1e-3)


def test_plans_against_closed_forms(running):
    stderr = float(jb.infer(running, T, arm=1).stderr)

    def needed(**goal):
        return float(jb.rounds_needed(running, T, arm=1, **goal))

    z = stats.norm.ppf
    assert needed(length=z(0.975) * stderr) == pytest.approx(6000, abs=1)
    assert needed(length=z(0.995) * stderr, level=0.99) == pytest.approx(6000, abs=1)
    assert needed(length=3.035209 * stderr, sequential=True) == pytest.approx(6000, abs=1)
    assert needed(effect=(z(0.975) + z(0.9)) * stderr / 3, power=0.9) == pytest.approx(16000, abs=1)
    assert needed(length=4 * stderr) == needed(effect=stderr, power=0.01) == 0


def test_bad_traced_settings_give_no_answer(running):
    def ask(setting):
        _, high = jb.confidence_sequence(running, T, arm=1, tuned_for=setting)
        length = jb.rounds_needed(running, T, arm=1, length=setting)
        power = jb.rounds_needed(running, T, arm=1, effect=0.01, power=setting)
        return jnp.stack([high, length, power])

    answers = jax.vmap(ask)(jnp.array([0.5, 0.0, -1.0, np.nan]))
    assert np.isfinite(answers[0]).all() and np.isposinf(answers[1:]).all()


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (jb.confidence_sequence, {"level": 95}, "level must be in"),
        (jb.confidence_sequence, {"tuned_for": 0}, "tuned_for must be positive"),
        (jb.confidence_sequence, {"arm": None}, "arm is missing"),
        (jb.confidence_sequence, {"T": "value"}, "belongs to no arm"),
        (jb.confidence_sequence, {"T": "T1"}, "one of entries"),
        (jb.confidence_sequence, {"T": "intercept"}, "no intercepts"),
        (jb.rounds_needed, {}, "either length or effect"),
        (jb.rounds_needed, {"length": 1, "effect": 1}, "either length or effect"),
        (jb.rounds_needed, {"length": 0}, "length must be positive"),
        (jb.rounds_needed, {"effect": -1}, "effect must be positive"),
        (jb.rounds_needed, {"effect": 1, "power": 1}, "power must be in"),
        (jb.rounds_needed, {"length": 1, "level": 0}, "level must be in"),
        (jb.rounds_needed, {"length": 1, "environment": WORLD}, "from the rounds so far"),
        (
            jb.rounds_needed,
            {"length": 1, "environment": dataclasses.replace(WORLD, matrices=WORLD.matrices.mT)},
            "transposed",
        ),
    ],
)
def test_bad_input_is_refused(running, function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(running, **{"T": T, "arm": 1} | arguments)


def test_equal_arms_needs_two_arms_that_exist(running):
    with pytest.raises(ValueError, match="two different arms"):
        jb.equal_arms(running, arm=0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        jb.equal_arms(running, arm=2)


def test_the_example_stops_early(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "stop_early.py"))
    assert 0 < names["low"] < names["truth"] < names["high"]
    assert names["state"].round < names["budget"]
    assert (tmp_path / "stop_early.png").stat().st_size > 10_000
