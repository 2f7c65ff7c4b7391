"""Arms that are withheld, and arms that are added."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from jaxbandit import Status

from ..problems import (
    DEBIASED,
    KEY,
    METHODS,
    ROUNDS,
    SHAPE,
    assert_mean,
    findings,
    finished,
    new_state,
    rounds,
    world,
)

TRUTH = np.asarray(world().matrices)


def offered(method, offers, seed=0):
    """A run in which arm 1 is on offer where `offers(Xs)` says, and has no reward elsewhere."""
    Xs, ys = rounds(seed=seed)
    available = np.stack([np.ones(ROUNDS, bool), offers(Xs)], axis=1)
    state, ys = new_state(method, epsilon=0.4), np.where(available, ys, np.nan)
    return *jb.rollout(state, Xs, ys, jax.random.key(seed), available=available), available


def at_random(Xs):
    return np.random.default_rng(abs(int(1e6 * Xs[0, 0, 0]))).random(len(Xs)) < 0.6


def by_context(Xs):
    return Xs[:, 0, 0] > -0.3


def scores(state):
    found = jb.entries(state, arm=1)
    return np.asarray((found.value - TRUTH[1]) / found.stderr)


@pytest.mark.parametrize("method", METHODS)
def test_an_arm_is_played_only_when_on_offer_and_its_absence_biases_nothing(method):
    state, info, available = offered(method, at_random)
    assert state.skipped == 0 and jb.diagnose(state).ok
    assert available[np.arange(ROUNDS), info.action].all()
    assert_allclose(np.asarray(info.propensity)[~available[:, 1]], 1)
    errors = [scores(offered(method, at_random, seed)[0]) for seed in range(30)]
    assert_mean([np.mean(z * np.sign(TRUTH[1])) for z in errors], 0)
    assert_mean([np.mean(z**2) for z in errors], 1)


@pytest.mark.parametrize("method", METHODS)
def test_offers_that_follow_the_context_give_intervals_that_cover_or_warn(method):
    state = offered(method, by_context)[0]
    if method in DEBIASED:
        assert Status.NOT_ISOTROPIC in findings(jb.entries(state, arm=1))
        assert jb.entries(state, arm=0).status.max() == 0
    else:
        assert jb.diagnose(state).ok
        assert_mean([np.mean(scores(offered(method, by_context, i)[0]) ** 2) for i in range(30)], 1)


def test_a_round_with_no_arm_on_offer_is_skipped_and_counted():
    state, (Xs, ys) = new_state("streaming"), rounds(count=3)
    decision = jb.act(state, Xs[0], KEY, available=[False, False])
    assert decision.action == -1 and not np.any(decision.probabilities)
    state, info = jb.rollout(state, Xs, ys, KEY, available=np.zeros(2) < [[0, 1], [0, 0], [1, 1]])
    assert (state.round, state.skipped) == (2, 1)
    assert_array_equal(info.skipped, [False, True, False])


def test_a_logged_arm_that_was_not_on_offer_is_skipped():
    state, (Xs, _) = new_state("streaming"), rounds(count=2)
    _, info = jb.replay(state, Xs, [0, 1], [1.0, 1.0], [1.0, 1.0], available=[True, False])
    assert_array_equal(info.skipped, [False, True])


@pytest.mark.parametrize(
    ("available", "message"), [([0, 1], "not a list of arms"), ([True] * 3, "available")]
)
def test_a_mask_that_could_be_misread_is_refused(available, message):
    with pytest.raises(ValueError, match=message):
        jb.act(new_state("streaming"), np.ones(SHAPE), KEY, available=available)


@pytest.mark.parametrize("method", METHODS)
def test_a_new_arm_leaves_the_others_answers_alone_and_then_learns(method):
    three = world(arms=3, seed=4)
    three = jb.Environment(np.concatenate([TRUTH, three.matrices[2:]]), three.sigma)
    before, truth = finished(method), np.asarray(three.matrices[2])
    after = jb.add_arm(before, start=truth + 0.01 if method == "paper" else None)
    for arm in (0, 1):
        old, new = (jb.entries(state, arm=arm) for state in (before, after))
        assert_allclose(new.value, old.value, atol=1e-5)
        assert_allclose(new.stderr, old.stderr, rtol=1e-4)
    assert Status.NO_INFORMATION in findings(jb.entries(after, arm=2))
    found = jb.entries(jb.rollout(after, *rounds(three, 6000, seed=1), KEY)[0], arm=2)
    assert np.all(np.abs(found.value - truth) < 4.5 * found.stderr) and found.stderr.max() < 0.05
