"""Each method on contexts with three sides."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import jaxbandit as jb
from experiments.gauntlet import tensors

from ..problems import KEY, answers, assert_mean
from .test_geometry import built, tangent_projector

SHAPE, LARGE, ROUNDS = (6, 5, 4), (9, 8, 6), 2000


def rounds(values=(1, 1), seed=0, shape=SHAPE, rank=2):
    truth = np.asarray(jb.environments.low_rank(shape, values, rank=rank).matrices)
    generator = np.random.default_rng(seed)
    Xs = generator.standard_normal((ROUNDS, *shape), np.float32)
    return truth, Xs, np.einsum("tijk,aijk->ta", Xs, truth) + generator.normal(size=(ROUNDS, 2)) / 2


def coin_flips(Xs, ys):
    actions = np.arange(len(Xs)) % 2
    rewards = ys[np.arange(len(Xs)), actions]
    return {"context": Xs, "action": actions, "reward": rewards, "propensity": 0.5 + 0 * rewards}


@cache
def finished(method):
    _, Xs, ys = rounds()
    return (
        next(tensors.sources(Xs, ys, 2, 0, [method]))
        if method != "analyze"
        else jb.analyze(coin_flips(Xs, ys), rank=2)
    )


@pytest.mark.parametrize("shape", [SHAPE, LARGE])
def test_a_logs_fit_is_nonlinear_least_squares_with_its_sandwich(shape):
    """On correlated contexts, with every entry kept and with too many for that."""
    truth, Xs, ys = rounds((4, 3), shape=shape)
    noise, Xs = ys - np.tensordot(Xs, truth, ((1, 2, 3),) * 2), 1.0 + Xs + 0.5 * np.roll(Xs, 1, 3)
    log = coin_flips(Xs, noise + np.tensordot(Xs, truth, ((1, 2, 3),) * 2))
    X, y = Xs[1::2].reshape(-1, truth[1].size).astype(float), log["reward"][1::2]
    X, y = X - X.mean(axis=0), y - y.mean()

    def split(vector):
        core, *factors = np.split(vector, np.cumsum([8, *np.multiply(2, shape[:-1])]))
        return core.reshape(2, 2, 2), [x.reshape(-1, 2) for x in factors]

    start = [
        np.linalg.svd(np.moveaxis(truth[1], x, 0).reshape(shape[x], -1))[0][:, :2] for x in range(3)
    ]
    start = np.concatenate([x.ravel() for x in (built(truth[1], [x.T for x in start]), *start)])
    best = least_squares(
        lambda x: X @ built(*split(x)).ravel() - y, start.astype(float), xtol=1e-12
    )
    core, factors = split(best.x)
    values, vectors = np.linalg.eigh(tangent_projector(core, *factors))
    moves = vectors[:, values > 0.5]
    weights = np.linalg.pinv(X @ moves)
    leverages = np.sum(X @ moves * weights.T, axis=1) + 1 / len(y)
    stderr = np.linalg.norm(moves @ weights * best.fun / (1 - leverages), axis=1).reshape(shape)

    found = jb.entries(jb.analyze(log, rank=2), arm=1)
    assert np.max(np.abs(found.value - built(core, factors)) / stderr) < 0.01
    assert_allclose(found.stderr, stderr, rtol=0.01)


@pytest.mark.parametrize(
    ("method", "shape", "second", "runs"),
    [("streaming", SHAPE, 1, 40), ("streaming", SHAPE, 0.06, 20), ("newton", LARGE, 1, 8)],
)
def test_errors_are_as_large_as_the_standard_errors_say(method, shape, second, runs):
    squares = []
    for seed in range(runs):
        truth, Xs, ys = rounds((1, second), seed, shape)
        (state,) = tensors.sources(Xs, ys, 2, seed, [method])
        found = jb.entries(state, arm=1, baseline=0)
        squares.append(np.mean(((found.value - truth[1] + truth[0]) / found.stderr) ** 2))
    assert_mean(squares, 1)
    assert np.all(jb.diagnose(state).share == (second < 1))


def test_streamings_entries_are_its_answers_for_their_targets(float64):
    """With a share in between, known moments, and noise that grows with one entry."""
    _, Xs, ys = rounds((1, 0.22))
    ys[:, 1] += 0.3 * Xs[:, 0, 0, 0] * np.cos(np.arange(ROUNDS) ** 2)
    moments = {"row_covariance": np.eye(6) + 0.02, "column_covariance": np.eye(5) + 0.02}
    state, _ = jb.rollout(jb.init(SHAPE, 2, **moments), Xs, ys, KEY)
    assert 0.1 < jb.diagnose(state).share[1] < 0.9
    each, together = (
        jb.infer(state, np.eye(120).reshape(-1, *SHAPE), arm=1),
        jb.entries(state, arm=1),
    )
    assert_allclose(each.stderr, together.stderr.ravel(), rtol=1e-6)


@pytest.mark.parametrize("method", tensors.METHODS)
def test_every_question_is_answered(method):
    (truth, Xs, _), source = rounds(), finished(method)
    assert np.array_equal(jb.select_rank(source), np.full((2, 3), 2))
    assert jb.diagnose(source).ok and jb.equal_arms(source).p_value < 1e-9
    assert abs(jb.equal_arms(source).degrees_of_freedom - 26) < 1
    found = jb.expected_reward(source, Xs[:20], arm=1)
    assert np.max(np.abs(found.value - np.tensordot(Xs[:20], truth[1], 3)) / found.stderr) < 4
    for side, patterns in enumerate(jb.factors(source, arm=1)):
        assert patterns.columns.value.shape == (2, *np.delete(SHAPE, side))
        parts = np.einsum("r,ri,rjk->ijk", *(x.value for x in patterns))
        assert_allclose(np.moveaxis(parts, 0, side), jb.entries(source, arm=1).value, atol=0.01)
    # A rank that is too low is refuted, and then not assumed.
    low, right = (jb.entries(source, arm=1, rank=x).stderr for x in ((1, 1, 1), [(2, 2, 2)] * 2))
    assert np.mean(low) > 2 * np.mean(right)
    with pytest.raises(ValueError, match="rank has 2 numbers"):
        jb.entries(source, arm=1, rank=(2, 2))


@pytest.mark.parametrize("rank", [(3, 2, 2), (2, 2, 1)])
def test_a_log_shows_the_rank_of_each_side(rank):
    log = coin_flips(*rounds(None, rank=rank)[1:])
    assert jb.analyze(log, rank="auto").rank == [list(rank)] * 2


def test_a_log_does_not_cut_off_a_weak_direction():
    truth, Xs, ys = rounds((1, 0.1), shape=LARGE)
    chances = np.where(np.tensordot(Xs, truth[1] - truth[0], 3) > 0, 0.95, 0.05)
    played = np.random.default_rng(1).random(ROUNDS) < chances
    log = {"context": Xs, "action": 1 * played, "reward": np.where(played, *ys.T[::-1])}
    found = jb.analyze(log | {"propensity": np.where(played, chances, 1 - chances)}, rank=2)
    assert np.all(jb.diagnose(found).share == 1)


def test_clicks_with_covariates_and_a_half_life_online_and_from_the_log():
    (truth, Xs, _), generator = rounds(), np.random.default_rng(1)
    ages = generator.normal(size=(ROUNDS, 1))
    scores = np.einsum("tijk,aijk->ta", Xs, truth) / 2 + ages * [0.5, -0.5]
    clicks = 1.0 * (generator.logistic(size=scores.shape) < scores)
    settings = {"link": "logit", "half_life": 3000}
    state = jb.init(SHAPE, 2, covariates=1, policy=jb.policies.PosteriorSampling(), **settings)
    state, info = jb.rollout(state, Xs, clicks, KEY, covariates=ages)
    log = {x: getattr(info, x) for x in ("action", "reward", "propensity")}
    analysis = jb.analyze(log | {"context": Xs, "age": ages[:, 0]}, covariates="age", **settings)
    for source in (state, analysis):
        age, entries = jb.coefficients(source, arm=0, baseline=1), jb.entries(source, arm=1)
        assert abs(age.value[0] - 1) < 4 * age.stderr[0] < 1
        assert np.max(np.abs(entries.value - truth[1] / 2) / entries.stderr) < 4


@pytest.mark.parametrize("method", ["streaming", "newton"])
def test_a_saved_state_goes_on_as_the_one_that_was_saved(method, tmp_path):
    state, (_, Xs, ys) = finished(method), rounds(seed=1)
    jb.save(state, tmp_path / "state.npz")
    loaded = jb.load(tmp_path / "state.npz")
    assert (loaded.shape, loaded.rank) == (SHAPE, (2, 2, 2))
    assert np.array_equal(
        *(answers(jb.rollout(x, Xs[:60], ys[:60], KEY)[0]) for x in (state, loaded))
    )


@pytest.mark.slow
def test_a_gradient_through_a_rollout_matches_finite_differences():
    assert tensors.gradient_error("streaming", mode=jax.jacfwd) < 1e-5


def test_the_published_method_says_that_it_is_for_matrices():
    log = coin_flips(*rounds()[1:])
    for call in (
        lambda: jb.init(SHAPE, 2, method="paper"),
        lambda: jb.analyze(log, method="paper"),
        lambda: jb.nuclear_start(log["context"], log["action"], log["reward"], arms=2),
    ):
        with pytest.raises(ValueError, match="is for matrices"):
            call()
