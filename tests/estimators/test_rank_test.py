"""The test of the rank, and what an estimate keeps beyond a rank that is weak."""

import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._numerics.rank import rank_p_value

from ..problems import KEY, SHAPE, assert_mean, assert_rate, new_state


@pytest.mark.parametrize("shape", [(8, 6), (30, 12), (5, 4)])
def test_the_p_value_is_that_of_the_largest_singular_value_of_noise(shape):
    noise = np.random.default_rng(0).normal(size=(4000, shape[0] - 2, shape[1] - 2))
    p_values = rank_p_value(np.linalg.norm(noise, 2, axis=(1, 2)) ** 2, shape, 2)
    for level in (0.002, 0.02, 0.1):
        assert_rate(p_values < level, level)


def test_too_low_a_rank_is_found_with_fewer_pulls_than_entries():
    shape, pulls, generator = (20, 20), 350, np.random.default_rng(0)
    matrices = np.asarray(jb.environments.low_rank(shape, (1.0, 1.0)).matrices)
    Xs, actions = generator.normal(size=(2 * pulls, *shape)), np.arange(2 * pulls) % 2
    rewards = np.sum(Xs * matrices[actions], axis=(1, 2)) + 0.1 * generator.normal(size=len(Xs))
    state = jb.init(shape, 2, method="gram", logged_by="other")
    state, _ = jb.replay(state, Xs, actions, rewards, np.full(len(Xs), 0.5))
    assert np.all(jb.diagnose(state, rank=1).fit_p_value < 1e-3)
    assert np.all(jb.diagnose(state, rank=2).fit_p_value > 0.01)


def faint_rounds(seed, faint):
    """Each arm has one strong entry, and these others of about four standard errors."""
    truth, generator = np.zeros((2, *SHAPE)), np.random.default_rng(seed)
    truth[0, 0, 0] = truth[1, 1, 1] = 1
    truth[:, *faint] = 0.065
    Xs = generator.standard_normal((2000, *SHAPE), np.float32)
    return truth, Xs, np.einsum("tij,aij->ta", Xs, truth) + generator.normal(size=(2000, 2)) / 2


@pytest.mark.parametrize("method", ["streaming", "newton"])
def test_an_entry_too_faint_to_make_a_direction_is_not_cut_off(method):
    scores = []
    for seed in range(60):
        truth, Xs, ys = faint_rounds(seed, (2, 3))
        found = jb.entries(jb.rollout(new_state(method), Xs, ys, KEY)[0], arm=1)
        scores.append(((found.value - truth[1]) / found.stderr)[2, 3])
    # A few vast misses would widen a tolerance that came from the scores' own spread.
    assert abs(np.mean(scores)) < 4 * (1 / len(scores)) ** 0.5
    assert abs(np.mean(np.square(scores)) - 1) < 4 * (2 / len(scores)) ** 0.5


def test_a_log_with_no_rank_stated_assumes_none_and_says_what_one_would_gain():
    scores = []
    for seed in range(25):
        truth, Xs, ys = faint_rounds(seed, ([2, 4], [3, 5]))
        actions = np.arange(2000) % 2
        log = {"context": Xs, "action": actions, "reward": ys[np.arange(2000), actions]}
        found = jb.analyze(log, propensity=0.5)
        scores += [*((found.entries.value - truth) / found.entries.stderr)[:, [2, 4], [3, 5]].flat]
    assert_mean(scores, 0)
    assert_mean(np.square(scores), 1)
    found = jb.analyze(
        log | {"reward": Xs[:, :, :2].sum(axis=(1, 2)) + np.cos(np.arange(2000) ** 2)},
        propensity=0.5,
    )
    assert "would bear rank 1" in found.reasons[1] and "% shorter" in found.reasons[1]
