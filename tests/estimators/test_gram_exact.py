"""`gram` in float64, against least squares done in other ways."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit._inference.fits import fit_arms
from jaxbandit.estimators._least_squares.fit import fit_moments
from jaxbandit.estimators._least_squares.moments import block_moments, outer_sum, shifted_rows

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


@jax.jit
def answers(state, rank):
    """Every kind of answer about arm 1, from one compilation."""
    fitted, arm = fit_arms(state, jnp.full(2, rank), jnp.array([1])), np.array([0])
    evidence = jax.tree.map(lambda leaf: leaf[0], fitted.fits.evidence)
    return fitted.entries(arm), fitted.coefficient(arm), fitted.target(arm, TARGET), evidence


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
    assert_allclose(np.append(intercept.stderr, entries.stderr), ordinary.bse, rtol=1e-9)
    contrast = ordinary.t_test(np.append(0, TARGET))
    assert_allclose([target.value, target.stderr], [contrast.effect[0], contrast.sd[0, 0]])
    assert evidence.fit_p_value == 1 and evidence.status == 0


def test_the_leverage_form_without_an_intercept_is_hc3():
    flat, rewards, propensities = arm_one(logged())
    contexts, weights = flat.reshape(-1, *SHAPE), propensities**-0.5
    origin = np.append(flat[0], rewards[0])
    rows = shifted_rows(contexts, rewards, origin)

    @jax.jit
    def fitted(meat):
        settings = {"shape": SHAPE, "bound": 3, "intercept": False, "arms": 2, "meat": meat}
        fit = fit_moments(block_moments(rows, weights), origin, 3, **settings)
        residuals, features = fit.residuals_and_features(contexts, rewards)
        leverages = weights * jnp.sum(features**2, axis=1)
        meat = outer_sum(rows, (weights * residuals / (1 - leverages)) ** 2)
        return fit.matrix, fit.entry_variances(), meat

    matrix, variances, _ = fitted(fitted(jnp.eye(14))[2])
    scaled = sm.OLS(rewards * weights**0.5, flat * weights[:, None] ** 0.5).fit(cov_type="HC3")
    assert_allclose(matrix.ravel(), scaled.params, rtol=1e-8)
    assert_allclose(variances.ravel(), scaled.bse**2, rtol=1e-8)


@pytest.mark.parametrize(("rank", "power"), [(1, 1.0), (2, 0.5)])
def test_low_rank_fit_is_the_weighted_minimum(rank, power):
    log = logged()
    flat, rewards, propensities = arm_one(log)
    matrix, intercept, _ = searched(flat, rewards, propensities**-power, rank)
    entries, found, _, _ = answers(replayed(log, power), rank)
    assert_allclose(entries.value, matrix, atol=1e-6)
    assert_allclose(found.value, intercept, atol=1e-5)


def test_variances_follow_each_rewards_influence_where_the_manifold_bends():
    """Rank 1 is wrong here, so leaving the curvature out of the Hessian would show."""
    Xs, actions, rewards, propensities = logged(singular_values=(1.0, 0.7))

    def entries(rewards):
        return answers(replayed((Xs, actions, rewards, propensities), 0.5), 1)[0]

    base, steps = entries(rewards), 1e-4 * np.eye(ROUNDS)[actions == 1]
    influences = [(entries(rewards + step).value - base.value) / 1e-4 for step in steps]
    noise = np.asarray(base.stderr**2 / np.sum(np.square(influences), axis=0))
    assert_allclose(noise, noise.mean(), rtol=1e-3)
    flat, played, chances = arm_one((Xs, actions, rewards, propensities))
    loss = searched(flat, played, chances**-0.5, 1)[2] / np.sum(chances**-0.5)
    assert 1 < noise.mean() / loss < 1.1


def test_fit_test_without_weights_compares_the_nested_fits():
    log = logged()
    flat, rewards, _ = arm_one(log)
    restricted = searched(flat, rewards, 1, 2)[2]
    gain = restricted - sm.OLS(rewards, sm.add_constant(flat)).fit().ssr
    expected = scipy.stats.chi2.sf(gain / restricted * (len(rewards) - 11), df=2)
    state = replayed(log)
    assert_allclose(answers(state, 2)[3].fit_p_value, expected, rtol=1e-5)
    assert answers(state, 1)[3].status & jb.Status.RANK_TOO_LOW


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 1000), spread=st.floats(0, 6), offset=st.floats(-1e4, 1e4))
def test_units_offsets_and_order_change_nothing(seed, spread, offset):
    Xs, actions, rewards, propensities = log = logged(seed)
    generator = np.random.default_rng(seed)
    rows, columns, unit = (np.exp(spread * generator.uniform(-1, 1, n)) for n in (4, 3, 1))
    scales, order = np.outer(rows, columns), generator.permutation(ROUNDS)
    changed = ((Xs + offset) * scales, actions, (rewards - offset) * unit, propensities)
    expected, _, _, evidence = answers(replayed(log, 0.5), 2)
    found, _, _, other = answers(replayed([column[order] for column in changed], 0.5), 2)
    assert_allclose(found.value * scales / unit, expected.value, atol=1e-6)
    assert_allclose(found.stderr * scales / unit, expected.stderr, rtol=1e-3)
    assert_allclose(other.fit_p_value, evidence.fit_p_value, rtol=1e-3)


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


@pytest.mark.parametrize(
    ("pulls", "finding"),
    [(0, "NO_INFORMATION"), (9, "NO_INFORMATION"), (11, "NOT_IDENTIFIED"), (20, "NOT_IDENTIFIED")],
)
def test_too_few_rounds_get_no_interval(pulls, finding):
    Xs, _, rewards, propensities = logged()
    state = replayed((Xs, (np.arange(ROUNDS) < pulls).astype(int), rewards, propensities))
    entries = answers(state, 3)[0]
    assert np.isinf(entries.stderr).all() and np.isfinite(entries.value).all()
    assert np.all(entries.status & jb.Status[finding])


def test_rewards_without_noise_or_without_variation():
    Xs, actions, _, propensities = logged()
    truth = jb.environments.low_rank(SHAPE, (1.0, 0.5)).matrices[1]
    entries = answers(replayed((Xs, actions, np.tensordot(Xs, truth), propensities)), 2)[0]
    assert np.all(np.abs(entries.value - truth) < entries.stderr) and entries.stderr.max() < 1e-7
    assert not entries.status.any()
    flat = answers(replayed((Xs, actions, np.full(ROUNDS, 0.1), propensities)), 2)[0]
    assert np.all(flat.status == jb.Status.NO_INFORMATION)


def test_derivatives_in_the_rewards_match_finite_differences():
    """Through the refits that steer a smooth policy, at tied singular values and too low a rank."""
    Xs = logged()[0][:200] - 5
    generator = np.random.default_rng(2)
    matrices = jb.environments.low_rank(SHAPE, (1.0, 1.0, 0.3)).matrices
    ys = np.einsum("tij,aij->ta", Xs, matrices) + 0.1 * generator.normal(size=(200, 2))
    state = jb.init(SHAPE, 2, method="gram", policy=jb.policies.Softmax(2.0))
    direction = generator.normal(size=ys.shape)

    @jax.jit
    @jax.value_and_grad
    def measured(step, mixture):
        final, infos = jb.rollout(state, Xs, ys + step * direction, jax.random.key(0))
        estimate = jb.infer(final, TARGET, arm=1)
        return mixture @ jnp.stack([estimate.value, estimate.stderr, infos.log_probability.sum()])

    for mixture in np.eye(3):
        difference = (measured(1e-4, mixture)[0] - measured(-1e-4, mixture)[0]) / 2e-4
        assert_allclose(measured(0.0, mixture)[1], difference, rtol=2e-3)
