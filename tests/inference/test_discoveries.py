"""Many intervals at once: discoveries and simultaneous bands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxbandit as jb

SHAPE = (3, 4)


def scores(values, stderr=1.0):
    values = jnp.asarray(values, float)
    return jb.Estimate(values, stderr * jnp.ones_like(values), jnp.zeros(values.shape, "int32"))


@given(st.integers(0, 999), st.sampled_from([0.01, 0.1, 0.5]), st.booleans())
def test_discoveries_are_scipys(seed, rate, any_dependence):
    values = 2 * np.random.default_rng(seed).normal(size=SHAPE)
    values[0, 0] = -values[0, 1]  # a tie
    dependence, method = ("any", "by") if any_dependence else ("positive", "bh")
    p_values = 2 * stats.norm.sf(np.abs(values))
    expected = stats.false_discovery_control(p_values, axis=None, method=method) <= rate
    found = jb.discoveries(scores(values), rate, dependence=dependence)
    np.testing.assert_array_equal(found, expected.reshape(SHAPE))


def test_a_later_p_value_under_its_limit_rescues_the_earlier_ones():
    # The limits are 0.0125, 0.025, 0.0375 and 0.05, and only the third is met.
    estimate = scores(stats.norm.isf(np.array([0.02, 0.03, 0.035, 0.06]) / 2))
    assert jb.discoveries(estimate, 0.05).tolist() == [True, True, True, False]


def test_null_and_alternative():
    estimate = scores([-9.0, 0.0, 9.0])
    assert jb.discoveries(estimate, alternative="less").tolist() == [True, False, False]
    assert jb.discoveries(estimate, null=9.0).tolist() == [True, True, False]


def test_no_interval_is_no_discovery():
    estimate = scores([9.0, 1e30, np.nan, np.inf], jnp.array([1, np.inf, 1, 1]))
    assert jb.discoveries(estimate, 0.999).tolist() == [True, False, False, False]


def test_each_vmapped_family_stands_alone_and_a_bad_traced_rate_finds_nothing():
    families = scores([[2.0, 9.0, 2.1], [2.0, 0.0, 0.0], [9.0, 9.0, 9.0]])
    found = jax.jit(jax.vmap(jb.discoveries))(families, jnp.array([0.05, 0.05, 5.0]))
    assert found.sum(axis=1).tolist() == [3, 0, 0]


def test_joint_bands_are_exact_for_independent_errors():
    _, high = scores(np.zeros(SHAPE), 2.0).conf_int(0.9, joint=True)
    np.testing.assert_allclose(np.prod(2 * stats.norm.cdf(high / 2) - 1), 0.9, rtol=1e-5)


def test_a_bad_traced_level_gives_the_whole_line():
    low, high = jax.vmap(scores(1.0).conf_int)(jnp.array([-0.5, 0.0, 1.0, 95.0, np.nan]))
    assert np.isneginf(low).all() and np.isposinf(high).all()


@pytest.mark.parametrize("bad", [0, 1, 5, -0.1, np.nan])
def test_a_rate_or_level_outside_the_unit_interval_is_refused(bad):
    with pytest.raises(ValueError, match="rate must be in"):
        jb.discoveries(scores([1.0]), bad)
    with pytest.raises(ValueError, match="level must be in"):
        scores([1.0]).conf_int(bad, joint=True)


def test_other_bad_input():
    with pytest.raises(ValueError, match="must be an Estimate"):
        jb.discoveries(jnp.ones(3))
    with pytest.raises(ValueError, match="dependence"):
        jb.discoveries(scores([1.0]), dependence="none")
