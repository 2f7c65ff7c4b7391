"""Acting follows a change, and answers are about an average that is stated."""

from functools import partial

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxbandit as jb
from experiments.gauntlet import WORLDS, change
from jaxbandit import Status

from ..problems import KEY, ROUNDS, assert_mean, assert_rate, findings, new_state, rounds, world

HALF_LIFE = 250
FADING = 0.5 ** (np.arange(ROUNDS)[::-1] / HALF_LIFE)
BEFORE, AFTER = world(sigma=0.5), world(sigma=0.5, seed=1)
JUMP = jb.environments.drifting(BEFORE, AFTER, start=1700, end=1700)
RECENT = FADING[1700:].sum() / FADING.sum()
AVERAGE = np.asarray((1 - RECENT) * BEFORE.matrices + RECENT * AFTER.matrices)


def jumping(seed):
    (Xs, early), (_, late) = (rounds(x, seed=seed) for x in (BEFORE, AFTER))
    return Xs, np.concatenate([early[:1700], late[1700:]])


def logged(Xs, ys):
    actions = np.random.default_rng(0).integers(2, size=ROUNDS)
    return {"context": Xs, "action": actions, "reward": ys[np.arange(ROUNDS), actions]}


def entries(method, Xs, ys, **settings):
    if method == "analyze":
        return jb.entries(jb.analyze(logged(Xs, ys), propensity=0.5, **settings), arm=1)
    return jb.entries(jb.rollout(new_state(method, **settings), Xs, ys, KEY)[0], arm=1)


def test_a_half_life_is_weighted_least_squares():
    log = logged(*jumping(0))
    own, design = log["action"] == 1, sm.add_constant(log["context"].reshape(ROUNDS, -1))
    expected = sm.WLS(log["reward"][own], design[own], FADING[own]).fit().params[1:]
    found = jb.analyze(log, propensity=0.5, half_life=HALF_LIFE).entries.value[1]
    assert_allclose(found.ravel(), expected, atol=1e-5)
    state = new_state("newton", half_life=HALF_LIFE, logged_by="other")
    state, _ = jb.replay(state, *log.values(), np.full(ROUNDS, 0.5))
    assert_allclose(jb.entries(state, arm=1).value.ravel(), expected, atol=2e-3)


@pytest.mark.parametrize("method", ["streaming", "newton"])
def test_errors_from_the_weighted_average_are_of_the_reported_size(method):
    found = [entries(method, *jumping(seed), half_life=HALF_LIFE) for seed in range(30)]
    squares = [np.mean(((x.value - AVERAGE[1]) / x.stderr) ** 2) for x in found]
    # So soon after a jump, newton's meat holds its learner's surprise: up to a quarter in length.
    assert_mean(squares, np.clip(np.mean(squares), 1.25**-2 if method == "newton" else 1, 1))
    assert not any(Status.DRIFT in findings(x) for x in found)


def test_a_policy_that_follows_a_jump_does_not_tilt_the_average():
    jump, state = change.moving("jumps to another half way"), new_state("newton", half_life=500)
    average = 0.2 * jump.at(0).matrices[1] + 0.8 * jump.at(ROUNDS).matrices[1]

    def covered(seed):
        Xs, _, ys = jump.sample(jax.random.key(seed), ROUNDS)
        found = jb.infer(jb.rollout(state, Xs, ys, KEY)[0], average, arm=1)
        return abs(found.value - np.sum(average**2)) < 1.96 * found.stderr

    assert_rate([covered(seed) for seed in range(30)], 0.95)


def test_a_learner_that_forgets_while_it_closes_in_is_not_said_to_drift():
    Xs, _, ys = WORLDS["log, one cell"].sample(0)
    state, _ = jb.rollout(new_state("newton", link="log"), Xs, ys, jax.random.key(0))
    assert state.learner.arms.vigil.alarms.any() and jb.diagnose(state).ok


def test_the_variance_under_a_half_life_follows_noise_that_varies():
    Xs, _ = rounds(seed=0)
    noise = np.random.default_rng(1).normal(size=(ROUNDS, 2)) * Xs[:, :1, 0]
    log = logged(Xs, np.float32(np.tensordot(Xs, BEFORE.matrices, ([1, 2], [1, 2])) + noise))
    state = new_state("newton", half_life=HALF_LIFE, logged_by="other")
    stderr = jb.entries(jb.replay(state, *log.values(), np.full(ROUNDS, 0.5))[0], arm=1).stderr
    # The entry that drives the noise has the variance E x^4 = 3 where the others have 1.
    assert 1.3 < stderr[0, 0] / np.median(stderr) < 3**0.5 * 1.25
    own, design = log["action"] == 1, sm.add_constant(log["context"].reshape(ROUNDS, -1))
    fit = sm.WLS(log["reward"][own], design[own], FADING[own]).fit()
    assert np.median(fit.HC0_se[1:]) < np.median(stderr) < np.median(fit.HC3_se[1:])


@pytest.mark.parametrize("method", ["streaming", "newton", "analyze"])
def test_a_turn_and_a_jump_are_named_and_a_stable_world_is_not(method):
    def named(kind, seed):
        Xs, _, ys = change.moving(kind).sample(jax.random.key(seed), ROUNDS)
        return Status.DRIFT in findings(entries(method, Xs, ys))

    turning = [named("two rows turn by 0.8 radians", seed) for seed in range(10)]
    assert sum(turning) > 3 and not any(named("stable", seed) for seed in range(3))
    assert named("jumps to another half way", 0)


@pytest.mark.parametrize("sigma", [0.0, 0.002, 0.01])
def test_a_learner_that_closes_in_on_quiet_rewards_is_not_drift(sigma):
    found = [entries("newton", *rounds(world(sigma=sigma), seed=seed)) for seed in range(3)]
    assert not any(Status.DRIFT in findings(x) for x in found)


@pytest.mark.slow
def test_a_large_learner_that_grows_from_zero_is_not_drift():
    large = jb.environments.low_rank((36, 36), (1.0, 1.0))
    for seed in range(5):
        Xs, _, ys = large.sample(jax.random.key(seed), 4000)
        state, _ = jb.rollout(jb.init((36, 36), 2), Xs, ys, jax.random.key(1))
        assert Status.DRIFT not in findings(jb.optimal_value(state))


@pytest.mark.slow
def test_a_learner_that_grows_from_a_shrunken_start_is_not_drift():
    large = jb.environments.low_rank((36, 36), (1.0, 1.0))
    first = jb.init((36, 36), 2, method="streaming", start=0.85 * large.matrices)
    for seed in range(10):
        Xs, _, ys = large.sample(jax.random.key(seed), 1500)
        assert Status.DRIFT not in findings(jb.optimal_value(jb.rollout(first, Xs, ys, KEY)[0]))


def test_acting_follows_a_change_with_nothing_set():
    shops = [change.one_shop("abrupt", seed) for seed in range(9)]
    assert np.median([shop["shares"][-1] for shop in shops]) > 0.75
    assert sum(shop["named"] for shop in shops) > 6


def test_a_studys_truth_is_the_average_that_the_method_aims_at():
    settings = {"steps": ROUNDS, "reps": 2, "grid": {"half_life": [HALF_LIFE]}}
    rows = jb.study(JUMP, "streaming", **settings).rows
    truths = [row["truth"] for row in rows if row["target"] == "T1"]
    assert_allclose(truths, AVERAGE[:, 0, 0], rtol=1e-4)


@pytest.mark.slow
def test_the_half_life_is_swept_and_differentiated(float64):
    Xs, ys = (np.float64(x[-600:]) for x in jumping(0))

    @jax.jit
    @partial(jax.vmap, out_axes=1)
    def measured(half_life):
        def error(half_life):
            state = new_state("streaming", half_life=half_life, policy=jb.policies.Uniform())
            return np.sum(jb.entries(jb.rollout(state, Xs, ys, KEY)[0], arm=1).value ** 2)

        return jax.numpy.stack(jax.jvp(error, (half_life,), (1.0,)))

    (below, _, above), (_, slope, _) = measured(100 + np.array([-1e-3, 0, 1e-3]))
    assert slope != 0
    assert_allclose(slope, (above - below) / 2e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: new_state("paper", half_life=100), "half_life"),
        (lambda: new_state("newton", half_life=-1), "half_life must"),
        (lambda: jb.environments.drifting(BEFORE, AFTER, start=2, end=1), "end must"),
        (lambda: jb.environments.drifting(BEFORE, world(link="log"), start=1, end=2), "only in"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_large_learner_that_is_closing_in_forgets_nothing():
    """Above 400 entries the intervals forget with it, so a false alarm would lengthen them."""
    shape, sigma, pulls = (25, 20), 0.02, 3000
    world = jb.environments.low_rank(shape, (1.0, 1.0), sigma=sigma)
    least = sigma * (jb.estimators.tangent_dimension(shape, 2) / np.prod(shape) / pulls) ** 0.5
    for index in range(3):
        rounds = jb.replication(world, index=index, steps=2 * pulls)
        state, _ = jb.rollout(jb.init(shape, 2), *rounds)
        assert not np.any(state.learner.arms.vigil.alarms)
        assert np.mean(jb.entries(state, arm=1).stderr) < 1.5 * least
