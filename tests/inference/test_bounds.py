"""No rate, and no interval for one, leaves 0 to 1."""

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import jaxbandit as jb
from jaxbandit._inference.estimate import bounded


@given(st.floats(-1, 2), st.floats(0.01, 1), st.floats(0, 1))
def test_bounds_never_lose_a_truth_that_was_covered(value, stderr, truth):
    free = jb.Estimate(np.float64(value), np.float64(stderr), np.int32(0))
    rate = bounded(free, (0, 1))
    (low, high), (free_low, free_high) = rate.conf_int(), free.conf_int()
    assert 0 <= low <= rate.value <= high <= 1
    assert low <= truth <= high or not free_low <= truth <= free_high


def test_a_predicted_rate_has_the_interval_of_a_logistic_regression():
    generator = np.random.default_rng(0)
    Xs, actions = generator.normal(size=(6000, 2, 2)), np.arange(6000) % 2
    clicks = 1.0 * (generator.random(6000) < expit(Xs[:, 0, 0] - 2))
    log, X = {"context": Xs, "action": actions, "reward": clicks}, np.full((2, 2), -3.0)
    found = jb.expected_reward(jb.analyze(log, propensity=0.5, link="logit"), X, arm=1)
    fit = sm.Logit(clicks[1::2], sm.add_constant(Xs[1::2].reshape(-1, 4))).fit(disp=0)
    expected = fit.get_prediction(np.r_[1, X.ravel()]).conf_int()[0]
    low, high = found.conf_int()
    np.testing.assert_allclose([low, high], expected, rtol=0.1)
    np.testing.assert_allclose([found.p_value(low), found.p_value(high)], 0.05, rtol=1e-6)
    assert found.p_value(0) == 0


def test_bounds_pass_through_jit_and_vmap():
    def lead(value, stderr):
        return bounded(jb.Estimate(value, stderr, jnp.int32(0)), (0, 1), lead=True)

    found = jax.jit(jax.vmap(lead))(jnp.array([1.2, 0.0]), jnp.array([0.1, jnp.inf]))
    np.testing.assert_array_equal(found.value, [1, 0])
    np.testing.assert_allclose(jax.jit(lambda x: x.conf_int())(found), [[0.804, -1], [1, 1]], 1e-3)
