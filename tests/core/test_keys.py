"""A seed's every bit counts, and no generator makes draws depend on how they are batched."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from jaxbandit._core.keys import key_of

from ..problems import new_state, rounds, world


@given(st.integers(0, 2**32 - 1))
def test_a_seed_of_32_bits_draws_what_jax_draws(seed):
    assert key_of(seed) == jax.random.key(seed)


def test_the_largest_seed_fills_the_key():
    assert_array_equal(jax.random.key_data(key_of(2**64 - 1)), [2**32 - 1] * 2)


@pytest.mark.parametrize(
    "drawn",
    [
        lambda seed: jb.replication(world(), index=0, steps=200, seed=seed)[0],
        lambda seed: jb.explored_start(world(), seed=seed),
    ],
    ids=["replication", "explored_start"],
)
def test_seeds_that_differ_beyond_32_bits_draw_differently(drawn):
    assert not np.allclose(drawn(1), drawn(2**32 + 1), atol=1e-5)
    with pytest.raises(ValueError, match="seed must be at least 0"):
        drawn(-1)


@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
def test_a_stack_of_contexts_draws_alike_alone_and_under_vmap(generator):
    state, (Xs, _) = new_state("streaming", epsilon=1.0), rounds(count=50)
    keys = jax.random.split(jax.random.key(0, impl=generator), 2)
    alone = [jb.act(state, Xs, key).action for key in keys]
    assert_array_equal(jax.vmap(lambda key: jb.act(state, Xs, key).action)(keys), alone)
    assert not np.array_equal(*alone)


def test_chunk_changes_no_expected_gradient_under_rbg():
    def toss(chance, key):
        heads = jax.random.uniform(key) < chance
        propensity = jax.numpy.where(heads, chance, 1 - chance)
        return 1.0 * heads, jb.Info(heads, propensity, jax.numpy.log(propensity), *[heads] * 3)

    key = jax.random.key(0, impl="rbg")
    few, many = (jb.expected_gradient(toss, 0.3, key, reps=400, chunk=n) for n in (4, 100))
    assert_allclose(few.gradient, many.gradient, rtol=1e-5)
