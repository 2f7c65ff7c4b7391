"""`gram` as it is used: in float32, online, on real contexts."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_digits
from tensorly.datasets import load_covid19_serology

import jaxbandit as jb
from jaxbandit.environments import from_contexts, from_labels, low_rank

from ..problems import assert_rate

KEY = jax.random.key(0)
DIGITS = load_digits()
IMAGES, SHAPE = DIGITS.images[:, :, :6], (8, 6)
"""Two pixels of the first column are constant, and the others are nearly always blank."""
PLANTED = low_rank(SHAPE, (1.0, 1.0)).matrices


def digit_rounds(matrices=PLANTED, seed=0, rounds=2000):
    """Pixels from 0 to 255, and rewards that are linear in them."""
    generator = np.random.default_rng(seed)
    pixels = np.round(generator.choice(IMAGES, rounds) * 255 / 16).astype(np.float32)
    rewards = np.einsum("tij,aij->ta", pixels / 255, matrices)
    return pixels, rewards - rewards.mean(axis=0) + 0.1 * generator.normal(size=(rounds, 2))


def played(Xs, ys, **settings):
    return jb.rollout(jb.init(SHAPE, 2, method="gram", **settings), Xs, ys, KEY)


@pytest.mark.parametrize(("unit", "offset"), [(255, 0), (1e-4, 0), (1, 1e4)])
def test_the_pixels_units_change_no_conclusion(unit, offset):
    pixels, ys = digit_rounds()
    plain, _ = played(pixels, ys, epsilon=1.0)
    moved, _ = played(pixels / unit + offset, ys, epsilon=1.0)
    assert jb.select_rank(plain).tolist() == jb.select_rank(moved).tolist() == [2, 2]
    assert_allclose(jb.diagnose(moved).fit_p_value, jb.diagnose(plain).fit_p_value, atol=0.01)
    for arm in range(2):
        expected, found = jb.entries(plain, arm=arm), jb.entries(moved, arm=arm)
        assert np.array_equal(found.status, expected.status)
        assert np.all(np.abs(found.value / unit - expected.value) < 0.02 * expected.stderr)
        assert_allclose(found.stderr / unit, expected.stderr, rtol=0.01)
        assert np.array_equal(jb.discoveries(found), jb.discoveries(expected))


@pytest.mark.parametrize("rank", [1, 2])
def test_the_rank_is_selected(rank):
    state, _ = played(*digit_rounds(matrices=low_rank(SHAPE, [1.0] * rank).matrices))
    assert jb.select_rank(state).tolist() == [rank, rank]


def test_the_policy_learns_and_rounds_may_come_one_by_one():
    generator = np.random.default_rng(0)
    Xs = np.cumsum(generator.random((2000, *SHAPE)), axis=1).astype(np.float32)
    ys = np.einsum("tij,aij->ta", Xs, PLANTED)
    ys += 0.1 * generator.normal(size=ys.shape) - ys.mean(axis=0)
    Xs[30, 0, 0], ys[99] = np.nan, np.inf
    final, infos = played(Xs, ys)
    assert (final.round, final.skipped) == (1998, 2)
    assert np.mean(infos.residual[-500:] ** 2) < 1.3 * 0.1**2
    assert_allclose(jb.predict(final, Xs[-500:]), ys[-500:], atol=0.5)

    state, actions, residuals = jb.init(SHAPE, 2, method="gram"), [], []
    for X, y in zip(Xs, ys, strict=True):
        state, info = jb.update(state, X, y, KEY)
        actions.append(info.action)
        residuals.append(info.residual)
    assert np.array_equal(actions, infos.action)
    assert_allclose(residuals, infos.residual, atol=0.01)


def test_a_start_is_cut_to_the_rank_and_kept_until_the_data_can_replace_it():
    start = np.tile(np.eye(*SHAPE) * np.arange(6.0, 0, -1), (2, 1, 1))
    pixels, ys = digit_rounds()
    pixels[45:] = np.nan
    state, _ = played(pixels, ys, start=start, epsilon=1.0)
    assert_allclose(jb.learner_estimate(state), start * (start > 4), atol=1e-5)


def assert_mean(sample, expected):
    """Within three Monte Carlo standard errors. The first axis is the replications."""
    sample = np.reshape(sample, (len(sample), -1)).mean(axis=1)
    assert abs(sample.mean() - expected) < 3 * sample.std() / len(sample) ** 0.5


def test_the_p_values_of_both_tests_hold_their_levels_under_their_nulls():
    def replicate(seed):
        pixels, ys = digit_rounds(3 * np.asarray(PLANTED)[[0, 0]], seed)
        state, _ = played(pixels, ys + np.arange(2), epsilon=0.5)
        return jb.diagnose(state).fit_p_value, jb.equal_arms(state)

    of_rank, comparisons = zip(*map(replicate, range(100)), strict=True)
    assert_mean([test.statistic - test.degrees_of_freedom for test in comparisons], 0)
    p_values = np.array([test.p_value for test in comparisons])
    assert_mean(p_values, 0.5)
    assert stats.kstest(p_values, "uniform").pvalue > 0.001
    for level in (0.01, 0.05, 0.2):
        assert_rate(p_values < level, level)
        # The rank's test allows for the largest noise in any direction, so it errs on one side.
        assert np.mean(np.less(of_rank, level)) < level + 4 * (level / np.size(of_rank)) ** 0.5


def test_different_arms_are_told_apart():
    comparison = jb.equal_arms(played(*digit_rounds())[0])
    assert comparison.degrees_of_freedom == 24 and comparison.statistic > 10 * 24


def test_intervals_cover_on_the_serology_contexts():
    world = from_contexts(load_covid19_serology().tensor, low_rank((6, 11), (1.0, 1.0)).matrices)
    state = jb.init((6, 11), 2, method="gram")
    settings = {"steps": 1000, "reps": 60, "chunk": 30, "progress": False}
    entries, _ = jb.simulate(world, state, lambda state: jb.entries(state, arm=1), **settings)
    assert np.isfinite(entries.stderr).all()
    assert_mean(np.abs(entries.value - world.matrices[1]) < 1.96 * entries.stderr, 0.95)


@pytest.fixture(scope="module")
def parity():
    return from_labels(IMAGES, np.array(["even", "odd"])[DIGITS.target % 2], rank=1)


def test_diagnose_rejects_a_low_rank_for_real_labels(parity):
    rounds = parity.sample(KEY, 2000)
    diagnosis = jb.diagnose(played(rounds.context, rounds.rewards)[0], rank=1)
    assert diagnosis.status & jb.Status.RANK_TOO_LOW and diagnosis.fit_p_value.max() < 1e-3
    assert not diagnosis.status & jb.Status.NOT_ISOTROPIC
    assert "fit test p = " in diagnosis.summary() and "keeps 100%" in diagnosis.summary()


def test_label_environments_pay_for_the_class_and_hold_the_best_fit(parity):
    rewards = np.eye(2)[DIGITS.target % 2]
    rounds = parity.sample(KEY, 2000)
    paid = {image.astype("f").tobytes(): row for image, row in zip(IMAGES, rewards, strict=True)}
    drawn = [context.tobytes() for context in np.asarray(rounds.context)]
    assert np.array_equal(rounds.rewards, [paid[image] for image in drawn])
    assert len(set(drawn)) > 1100  # 1 - exp(-2000 / 1797) of the 1,797 is 1,206

    scores = np.einsum("nij,aij->na", IMAGES, parity.matrices) + np.asarray(parity.intercepts)
    assert_allclose(parity.optimal_value(), np.mean(scores.argmax(1) == rewards.argmax(1)))
    # With either factor held, least squares over the other one finds nothing better.
    left, values, right = np.linalg.svd(parity.matrices[1])
    assert values[1] < 1e-6 * values[0]
    for features in (left[:, 0] @ IMAGES, IMAGES @ right[0]):
        design = np.c_[features, np.ones(len(IMAGES))]
        assert_allclose(design @ np.linalg.lstsq(design, rewards[:, 1])[0], scores[:, 1], atol=1e-4)


def test_resampled_environments_know_their_value():
    contexts = np.array([[[1, 0]], [[0, 3]], [[-2, 0]]])
    world = from_contexts(contexts, [[[1.0, 0.0]], [[0.0, 1.0]]], intercepts=[0, -1], sigma=0.0)
    assert_allclose(world.optimal_value(), (1 + 2 - 1) / 3)
    rounds = world.sample(KEY, 50)
    assert {tuple(pair) for pair in rounds.rewards.tolist()} == {(1, -1), (0, 2), (-2, -1)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.init((1000, 1000), 2, method="gram"), "GiB.*whole=False"),
        (lambda: jb.init((28, 28), 2, arms=300, method="gram"), "300 matrices of 28 x 28"),
        (lambda: jb.init(SHAPE, 2, method="gram", step_size=0.1), "step_size is not a setting"),
        (lambda: jb.init(SHAPE, 2, method="gram", weight_power=2), r"in \[0, 1\]"),
        (
            lambda: jb.infer(
                jb.init(SHAPE, 2, method="gram"), PLANTED[0], arm=0, variance="published"
            ),
            "no variance='published'",
        ),
        (lambda: from_contexts(DIGITS.data, PLANTED), "contexts has shape"),
        (lambda: from_contexts(IMAGES[:0], PLANTED), "number of contexts"),
        (lambda: from_contexts(IMAGES * np.nan, PLANTED), "contexts must be finite"),
        (lambda: from_contexts(IMAGES, PLANTED[:, :4]), "matrices has shape"),
        (lambda: from_labels(IMAGES, DIGITS.target[1:], rank=1), "labels has shape"),
        (lambda: from_labels(IMAGES, DIGITS.target * 0, rank=1), "number of classes"),
        (lambda: from_labels(IMAGES, DIGITS.target * np.nan, rank=1), "free of NaN"),
        (lambda: from_labels(IMAGES, DIGITS.target, rank=7), "at most 6"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
