"""Policies give the probabilities that they describe, and arms are drawn from exactly those."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import jaxbandit as jb
from jaxbandit.policies import (
    BUILT_IN,
    EpsilonGreedy,
    InverseGap,
    PosteriorSampling,
    Softmax,
    Thompson,
    Uniform,
    among,
)

from .problems import KEY, assert_rate, new_state, rounds

SCORES, T = jnp.array([0.3, 1.0, -0.5]), jnp.float32(4)


@pytest.mark.parametrize("kind", [EpsilonGreedy, Softmax, InverseGap, Thompson])
@given(st.lists(st.floats(-1e4, 1e4), min_size=3, max_size=3), st.floats(0.001, 0.33))
def test_probabilities_sum_to_one_keep_the_floor_and_favour_the_best(kind, scores, floor):
    scores = jnp.array(scores)
    probabilities = np.asarray(jax.jit(kind.__call__)(kind(floor=floor), scores, T))
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert probabilities.min() >= floor - 1e-6
    assert probabilities[np.argmax(scores)] >= probabilities.max() - 1e-6


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (Uniform(), [1 / 3] * 3),
        (EpsilonGreedy(0.3), [0.1, 0.8, 0.1]),
        (EpsilonGreedy(jb.schedules.Power(0.4, 0.5, 1, floor=0.1)), [0.1, 0.8, 0.1]),
        (Softmax(0.5), special.softmax(2 * SCORES)),
        (InverseGap(10), [1 / 10, 1 - 1 / 10 - 1 / 18, 1 / 18]),
    ],
)
def test_closed_forms(policy, expected):
    np.testing.assert_allclose(policy(SCORES, T), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", BUILT_IN)
@given(st.lists(st.sampled_from([0.0, 0.5]), min_size=3, max_size=3), st.permutations(range(3)))
def test_the_order_of_the_arms_does_not_break_a_tie(kind, scores, order):
    scores, policy = np.float32(scores), jax.jit(kind.__call__)
    found = np.asarray(policy(kind(), scores, T))
    np.testing.assert_allclose(policy(kind(), scores[order], T), found[order], atol=1e-6)
    assert found.sum() == pytest.approx(1, abs=1e-5)


def test_tied_arms_share_what_the_best_would_get():
    scores = jnp.array([1.0, 0.0, 1.0, 1.0])
    found = EpsilonGreedy(0.3)(scores, T, available=jnp.array([True, True, True, False]))
    np.testing.assert_allclose(found, [0.45, 0.1, 0.45, 0], rtol=1e-6)


def test_thompson_is_the_chance_of_being_best():
    noise = np.random.default_rng(0).normal(size=(400_000, 3))
    best = np.argmax(np.asarray(SCORES) + 2 / np.sqrt(4) * noise, axis=1)
    for arm, probability in enumerate(Thompson(2.0, floor=0.01)(SCORES, T)):
        assert_rate(best == arm, float(probability))


def test_a_users_policy_is_sampled_from_exactly():
    wanted = jnp.array([0.2, 0.0, 0.7, 0.1])
    state = new_state("streaming", arms=4, policy=lambda scores, t: wanted)
    decisions = jax.vmap(jb.act, (None, None, 0))(
        state, rounds(count=1)[0][0], jax.random.split(KEY, 50_000)
    )
    np.testing.assert_array_equal(decisions.propensity, wanted[decisions.action])
    for arm, probability in enumerate(wanted):
        assert_rate(np.asarray(decisions.action) == arm, float(probability))


@pytest.mark.parametrize("kind", BUILT_IN)
@given(st.lists(st.floats(-10, 10), min_size=5, max_size=5), st.permutations(range(5)))
def test_a_policy_acts_as_if_there_were_only_the_arms_on_offer(kind, scores, order):
    scores, available, policy = np.float32(scores), np.array(order) < 3, jax.jit(among)
    probabilities = np.asarray(policy(kind(), available, scores, T))
    alone = policy(kind(), None, scores[available], T)
    np.testing.assert_allclose(probabilities[available], alone, atol=1e-5)
    assert not probabilities[~available].any()


def test_a_users_policy_is_kept_to_the_arms_on_offer():
    def greedy(scores, t):
        return jnp.where(scores == jnp.max(scores), 0.6, 0.2)

    found = among(greedy, jnp.array([True, False, True]), SCORES, T)
    np.testing.assert_allclose(found, [0.75, 0, 0.25], rtol=1e-6)


def test_posterior_sampling_among_many_arms_is_near_the_chance_of_being_best():
    generator = np.random.default_rng(0)
    scores, deviations = generator.normal(size=30), generator.uniform(0.5, 2, 30)
    available = np.arange(30) % 3 > 0
    draws = np.where(available, generator.normal(scores, deviations, (200_000, 30)), -np.inf)
    chances = np.bincount(draws.argmax(axis=1), minlength=30) / len(draws)
    found = jax.jit(among)(PosteriorSampling(0.0), available, scores, T, deviations)
    np.testing.assert_allclose(found, chances, atol=0.005)


def test_policies_of_one_layout_are_never_taken_for_each_other():
    assert jax.tree.structure(Thompson()) != jax.tree.structure(InverseGap())
