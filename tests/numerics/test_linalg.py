"""The small dense algebra, the sums and the normal draws, against NumPy, SciPy and JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from scipy import stats

import jaxbandit as jb
from jaxbandit._numerics.factors import Factors, balance
from jaxbandit._numerics.linalg import inverse_cholesky, long_sum, weighted_gram
from jaxbandit._numerics.normal import normal, threefry
from jaxbandit._numerics.summation import add, empty_sums, totals

seeds = st.integers(0, 2**31)


@given(seeds, st.sampled_from([0, 1, 25, 26, 60, 61, 100]))
def test_a_large_gram_matrix_and_its_derivative_lose_no_round_that_has_weight(seed, count):
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(100, 240))
    weights = generator.permuted(np.arange(100) < [[count // 2], [count]], axis=1) * rows[:, 0]
    with jax.enable_x64(True):
        grams, slopes = _grams_and_slopes(weights, rows)
    np.testing.assert_allclose(grams, [rows.T * w @ rows for w in weights], atol=1e-10)
    expected = 2 * (weights.sum(axis=0) * rows.sum(axis=1))[:, None] + 0 * rows
    np.testing.assert_allclose(slopes, expected, atol=1e-10)


@jax.jit
def _grams_and_slopes(weights, rows):
    grams, back = jax.vjp(lambda x: jax.vmap(weighted_gram, (0, None))(weights, x), rows)
    return grams, *back(jnp.ones_like(grams))


@pytest.mark.parametrize("size", [1, 3, 12])
@given(seeds)
def test_inverse_cholesky(size, seed):
    factor = np.random.default_rng(seed).normal(size=(size, 2 * size))
    matrix = factor @ factor.T
    with jax.enable_x64(True):
        result = jax.jit(inverse_cholesky)(matrix)
    np.testing.assert_allclose(result, np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-10)


@given(seeds, st.floats(0, 4), st.floats(-6, 6))
def test_balancing_gives_the_factors_of_the_svd(seed, log_condition, log_scale):
    generator = np.random.default_rng(seed)
    left, right = (np.linalg.qr(generator.normal(size=(size, 3))).Q.T for size in (7, 5))
    values = 10**log_scale * np.logspace(0, -log_condition, 3)[:, None]
    mixing = np.eye(3) + 0.2 * generator.uniform(-1, 1, size=(3, 3))
    factors = Factors(
        mixing @ (values**0.5 * left), np.linalg.inv(mixing).T @ (values**0.5 * right)
    )
    with jax.enable_x64(True):
        U, V = map(np.asarray, jax.jit(balance)(factors))
    for result, first, second in [
        (U.T @ V, left, right),
        (U.T @ U, left, left),
        (V.T @ V, right, right),
    ]:
        np.testing.assert_allclose(result, first.T @ (values * second), atol=1e-10 * values[0, 0])


def test_a_million_float32_terms_do_not_drift():
    term = jnp.float32(0.1)
    sums = jax.lax.fori_loop(0, 10**6, lambda _, sums: add(sums, term), empty_sums(term))
    assert totals(sums) == pytest.approx(1e6 * float(term), rel=2e-7)


@pytest.mark.parametrize("size", [999, 1000, 1002])
def test_a_long_sum_loses_no_term(size):
    assert long_sum(jnp.arange(size, dtype="float32")) == size * (size - 1) / 2


def test_the_bits_are_those_of_jax():
    key, counters = jnp.array([7, 2**32 - 5], jnp.uint32), jnp.arange(2000, dtype=jnp.uint32) ** 3
    result = jnp.concatenate(jax.jit(threefry)(key, counters[:1000], counters[1000:]))
    np.testing.assert_array_equal(result, threefry_2x32(key, counters))


@pytest.fixture(scope="module")
def draws():
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), jnp.arange(40_000))
    return np.asarray(jax.jit(jax.vmap(lambda key: normal(key, (7, 7)).ravel()))(keys), float)


def test_draws_are_standard_normal(draws):
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    for power in range(1, 7):
        expected = 0 if power % 2 else math.prod(range(1, power, 2))
        assert stats.ttest_1samp(draws.ravel() ** power, expected).pvalue > 1e-3
    beyond = int(np.sum(np.abs(draws) > 4))
    assert stats.binomtest(beyond, draws.size, 2 * stats.norm.sf(4)).pvalue > 1e-3


@pytest.mark.parametrize("transform", [lambda x: x, np.square, np.sign])
def test_draws_are_independent_within_and_between_keys(draws, transform):
    pairs = transform(draws.reshape(20_000, -1))
    correlations = np.corrcoef(pairs.T)[np.triu_indices(pairs.shape[1], 1)] * np.sqrt(len(pairs))
    assert np.abs(correlations).max() < stats.norm.isf(1e-3 / (2 * len(correlations)))
    assert stats.kstest(correlations, "norm").pvalue > 1e-3


@pytest.mark.parametrize("method", ["paper", "streaming"])
def test_the_float32_learner_follows_float64_over_a_long_log(method):
    """Rounding may walk at random, a few ulps a round, but not lean one way."""
    rounds, key = 100_000, jax.random.key(0)
    world = jb.environments.low_rank((5, 5), (1.0, 1.0))
    Xs, _, ys = world.sample(key, rounds)
    log = (Xs, np.arange(rounds) % 2, ys[np.arange(rounds), np.arange(rounds) % 2])

    def learnt(dtype):
        state = jb.init((5, 5), 2, method=method, start=world.matrices, dtype=dtype)
        return np.asarray(jb.learner_estimate(jb.replay(state, *log, np.full(rounds, 0.5))[0]))

    with jax.enable_x64(True):
        gap = np.abs(learnt("float32") - learnt("float64")).max()
    assert gap < np.finfo("float32").eps * rounds**0.5
