"""`gram` in float64, against least squares done in other ways."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import statsmodels.api as sm
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxbandit as jb

pytestmark = pytest.mark.usefixtures("float64")

SHAPE, ROUNDS = (4, 3), 400
TARGET = np.arange(12.0).reshape(SHAPE) - 4


def logged(seed=0, singular_values=(1.0, 0.5)):
    """Correlated contexts far from zero, of unequal scales, and arms played at unequal rates."""
    generator = np.random.default_rng(seed)
    mixing = np.eye(12) + 0.3 * generator.normal(size=(12, 12))
    flat = generator.normal(size=(ROUNDS, 12)) @ mixing * np.linspace(0.5, 2, 12) + 5
    Xs = flat.reshape(-1, *SHAPE)
    chances = np.where(flat[:, 0] > 5, 0.8, 0.3)
    actions = (generator.random(ROUNDS) < chances).astype(int)
    matrices = np.asarray(jb.environments.low_rank(SHAPE, singular_values, seed=seed).matrices)
    rewards = np.sum(Xs * matrices[actions], axis=(1, 2)) + 3 + 0.3 * generator.normal(size=ROUNDS)
    return Xs, actions, rewards, np.where(actions, chances, 1 - chances)


def replayed(log, power=0.0):
    state = jb.init(SHAPE, 3, method="gram", logged_by="other", weight_power=power)
    return jb.replay(state, *log)[0]


def answers(state, rank):
    """Every kind of answer about arm 1."""
    asked = {"arm": 1, "rank": rank}
    found = jb.entries(state, **asked), jb.intercept(state, **asked)
    return jax.device_get((*found, jb.infer(state, TARGET, **asked), jb.diagnose(state, rank=rank)))


def arm_one(log):
    Xs, actions, rewards, propensities = log
    played = actions == 1
    return Xs[played].reshape(-1, 12), rewards[played], propensities[played]


def searched(flat, rewards, weights, rank):
    """The best of several general-purpose searches over factors and an intercept."""

    def matrix(point):
        return point[1 : 1 + 4 * rank].reshape(4, rank) @ point[1 + 4 * rank :].reshape(rank, 3)

    def residuals(point):
        return np.sqrt(weights) * (rewards - flat @ matrix(point).ravel() - point[0])

    starts = np.random.default_rng(0).normal(size=(4, 1 + 7 * rank))
    tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-14)
    fits = [scipy.optimize.least_squares(residuals, start, **tight) for start in starts]
    best = min(fits, key=lambda fit: fit.cost)
    return matrix(best.x), best.x[0], 2 * best.cost


def test_full_rank_without_weights_is_ordinary_least_squares():
    log = logged()
    flat, rewards, _ = arm_one(log)
    ordinary = sm.OLS(rewards, sm.add_constant(flat)).fit()
    entries, intercept, target, evidence = answers(replayed(log), 3)
    assert_allclose(np.append(intercept.value, entries.value), ordinary.params, rtol=1e-9)
    # The noise is equal throughout, so the sandwich differs from this only by chance.
    assert_allclose(np.append(intercept.stderr, entries.stderr), ordinary.bse, rtol=0.15)
    assert_allclose(np.mean(entries.stderr.ravel() / ordinary.bse[1:]), 1, rtol=0.03)
    assert_allclose(target.value, ordinary.t_test(np.append(0, TARGET)).effect[0])
    assert np.all(evidence.fit_p_value == 1) and not entries.status.any()


@pytest.mark.parametrize(("rank", "power"), [(1, 1.0), (2, 0.5)])
def test_low_rank_fit_is_the_weighted_minimum(rank, power):
    log = logged(singular_values=(2.0,) * rank)
    flat, rewards, propensities = arm_one(log)
    matrix, intercept, _ = searched(flat, rewards, propensities**-power, rank)
    entries, found, _, _ = answers(replayed(log, power), rank)
    assert_allclose(entries.value, matrix, atol=1e-6)
    assert_allclose(found.value, intercept, atol=1e-5)


def test_a_rank_that_the_data_refute_is_not_assumed():
    log = logged()
    flat, rewards, _ = arm_one(log)
    entries, _, _, diagnosis = answers(replayed(log), 1)
    assert_allclose(entries.value.ravel(), sm.OLS(rewards, sm.add_constant(flat)).fit().params[1:])
    assert diagnosis.status & jb.Status.RANK_TOO_LOW and diagnosis.share[1] == 1


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1000), spread=st.floats(0, 6), offset=st.floats(-1e4, 1e4))
def test_units_offsets_and_order_change_nothing(seed, spread, offset):
    Xs, actions, rewards, propensities = log = logged(seed, (2.0, 1.5))
    generator = np.random.default_rng(seed)
    rows, columns, unit = (np.exp(spread * generator.uniform(-1, 1, n)) for n in (4, 3, 1))
    scales, order = np.outer(rows, columns), generator.permutation(ROUNDS)
    changed = ((Xs + offset) * scales, actions, (rewards - offset) * unit, propensities)
    expected = answers(replayed(log, 0.5), 2)[0]
    found = answers(replayed(changed, 0.5), 2)[0]
    assert_allclose(found.value * scales / unit, expected.value, atol=1e-6)
    # Only the standard errors use the learner's residuals, and its prior has units of its own.
    own_error = (2 / np.sum(actions == 1)) ** 0.5
    assert_allclose(found.stderr * scales / unit, expected.stderr, rtol=own_error)
    found = answers(replayed([column[order] for column in changed], 0.5), 2)[0]
    assert_allclose(found.value * scales / unit, expected.value, atol=1e-6)


def constant(*places):
    def change(Xs):
        for place in places:
            Xs[:, *place] = 7.0

    return change


def repeated(Xs):
    Xs[:, 0, 1] = 2 * Xs[:, 0, 0]


@pytest.mark.parametrize(
    ("change", "rank", "unknown"),
    [
        (constant((0, 0)), 3, [(0, 0)]),
        (constant((0, 0)), 2, []),
        (repeated, 3, [(0, 0), (0, 1)]),
        (repeated, 2, []),
        (constant(np.s_[:, 2]), 1, [np.s_[:, 2]]),
        (constant(np.s_[:, 2], np.s_[0, :]), 1, [np.s_[:, 2], np.s_[0, :]]),
    ],
)
def test_only_what_the_data_or_the_rank_identify_gets_an_interval(change, rank, unknown):
    Xs, actions, _, propensities = logged()
    change(Xs)
    truth = jb.environments.low_rank(SHAPE, [1.0] * rank).matrices[1]
    rewards = np.tensordot(Xs, truth) + 0.01 * np.random.default_rng(1).normal(size=ROUNDS)
    entries, _, target, _ = answers(replayed((Xs, actions, rewards, propensities)), rank)
    expected = np.zeros(SHAPE, bool)
    for place in unknown:
        expected[place] = True
    assert np.array_equal(np.isinf(entries.stderr), expected)
    assert np.array_equal(entries.status & jb.Status.NOT_IDENTIFIED != 0, expected)
    assert np.isinf(target.stderr) == expected.any()
    assert np.all(np.abs(entries.value - truth) < 4 * entries.stderr)


@pytest.mark.parametrize("pulls", [0, 9, 11, 20])
def test_too_few_rounds_get_no_interval(pulls):
    Xs, _, rewards, propensities = logged()
    state = replayed((Xs, (np.arange(ROUNDS) < pulls).astype(int), rewards, propensities))
    entries = answers(state, 3)[0]
    assert np.isinf(entries.stderr).all() and np.isfinite(entries.value).all()
    assert np.all(entries.status & jb.Status.NO_INFORMATION)


def test_rewards_without_noise_or_without_variation():
    Xs, actions, _, propensities = logged()
    truth = jb.environments.low_rank(SHAPE, (1.0, 0.5)).matrices[1]
    entries = answers(replayed((Xs, actions, np.tensordot(Xs, truth), propensities)), 2)[0]
    assert np.all(np.abs(entries.value - truth) < entries.stderr) and entries.stderr.max() < 1e-7
    assert not entries.status.any()
    flat = answers(replayed((Xs, actions, np.full(ROUNDS, 0.1), propensities)), 2)[0]
    assert np.all(flat.status == jb.Status.NO_INFORMATION)


@pytest.mark.slow
def test_derivatives_in_the_rewards_match_finite_differences():
    """Through the refits that steer a smooth policy, at tied singular values."""
    Xs = logged()[0][:200] - 5
    generator = np.random.default_rng(2)
    noise, direction = generator.normal(size=(2, 200, 2))
    state = jb.init(SHAPE, 2, method="gram", policy=jb.policies.Softmax(2.0))

    @jax.jit
    @jax.value_and_grad
    def measured(step, mixture, ys):
        final, infos = jb.rollout(state, Xs, ys + step * direction, jax.random.key(0))
        estimate = jb.infer(final, TARGET, arm=1)
        return mixture @ jnp.stack([estimate.value, estimate.stderr, infos.log_probability.sum()])

    # The estimate keeps none of what lies beyond the rank, a share of it, and all of it:
    # because the rank is refuted, and because the signal is weak.
    shares = []
    for values in ((1.0, 1.0), (0.09, 0.09), (1.0, 1.0, 0.3), (0.06, 0.06)):
        ys = np.einsum("tij,aij->ta", Xs, jb.environments.low_rank(SHAPE, values).matrices)
        ys += 0.1 * noise
        shares.append(jb.diagnose(jb.rollout(state, Xs, ys, jax.random.key(0))[0]).share[1])
        for mixture in np.eye(3):
            above, below = (measured(step, mixture, ys)[0] for step in (1e-5, -1e-5))
            assert_allclose(measured(0.0, mixture, ys)[1], (above - below) / 2e-5, rtol=2e-3)
    assert 0 == shares[0] < shares[1] < shares[2] == shares[3] == 1
