"""`newton` as a user meets it: any contexts, links, covariates and the policy that it feeds."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxbandit as jb
from experiments.gauntlet import WORLDS
from jaxbandit import Status

from ..problems import (
    KEY,
    SHAPE,
    assert_mean,
    assert_rate,
    findings,
    finished,
    new_state,
    quick_rollout,
    rounds,
    world,
)

WIDE, SLOPES = (12, 9), np.array([[0.02, -0.5], [-0.01, 0.3]])
"""Contexts too large for a frame to hold whole, and each arm's coefficients for two covariates."""


def coverage(estimate, truth):
    low, high = estimate.conf_int()
    return np.mean((low <= truth) & (truth <= high) & np.isfinite(estimate.stderr))


def assert_covers(shares):
    """At least 95%, and no more than 97%, each within Monte Carlo error."""
    assert_mean(shares, np.clip(np.mean(shares), 0.95, 0.97))


def correlated(generator, count, shape):
    """Uncentred, and sharing a pattern of full rank, so that no whitening makes them white."""
    pattern = np.random.default_rng(0).normal(size=shape)
    shared = generator.normal(size=(count, 1, 1)) * pattern / 4
    return 2 + np.cumsum(generator.normal(size=(count, *shape)), axis=2) / 2 + shared


CONTEXTS = {
    "sparse": lambda g, n: g.normal(size=(n, *SHAPE)) * (g.random((n, *SHAPE)) < 0.02) * 7,
    "one-hot": lambda g, n: 7 * np.eye(48)[g.integers(48, size=n)].reshape(n, *SHAPE),
    "normal": lambda g, n: g.normal(size=(n, *SHAPE)),
}


def played(Xs, matrices, noise, seed):
    ys = np.einsum("tij,aij->ta", Xs, matrices) + noise
    return quick_rollout(new_state("newton"), Xs, ys, jax.random.key(seed))[0]


@pytest.mark.parametrize("kind", ["sparse", "one-hot"])
def test_entries_cover_on_contexts_far_from_normal(kind):
    truth, shares = np.asarray(world().matrices), []
    for seed in range(40):
        generator = np.random.default_rng(seed)
        Xs, noise = CONTEXTS[kind](generator, 2000), generator.normal(size=(2000, 2)) / 2
        state = played(Xs, truth, noise, seed)
        shares.append(coverage(jb.entries(state, arm=1, baseline=0), truth[1] - truth[0]))
    assert_covers(shares)


def test_the_entry_that_drives_the_noise_has_the_variance_of_its_errors():
    # This entry lies in the tangent space, so its variance is three times that under equal noise.
    truth, scores = np.zeros((2, *SHAPE)), []
    truth[:, :2, :2] = np.eye(2), [[0, 1], [1, 0]]
    for seed in range(100):
        generator = np.random.default_rng(seed)
        Xs = CONTEXTS["normal"](generator, 2000)
        state = played(Xs, truth, Xs[:, 0, :1] * generator.normal(size=(2000, 2)), seed)
        for arm in (0, 1):
            found = jb.entries(state, arm=arm)
            scores.append((found.value[0, 0] - truth[arm, 0, 0]) / found.stderr[0, 0])
    assert_mean(np.square(scores), 1)


def test_equal_arms_cover_although_the_policy_chases_their_noise():
    truth, shares = np.asarray(world().matrices)[[0, 0]], []
    for seed in range(100):
        generator = np.random.default_rng(seed)
        Xs, noise = CONTEXTS["normal"](generator, 2000), generator.normal(size=(2000, 2)) / 2
        shares.append(coverage(jb.entries(played(Xs, truth, noise, seed), arm=1, baseline=0), 0))
    assert_covers(shares)


@cache
def linked(link, seed):
    """A state that has acted on correlated contexts and two covariates, the true matrices, and
    the least standard error that any unbiased estimate of <M, M> can have (Cramer and Rao)."""
    generator, count = np.random.default_rng(seed), 10_000
    strength = {"logit": 1.5, "log": 0.3}[link]
    truth = np.asarray(jb.environments.low_rank(WIDE, (strength,)).matrices)
    Xs = correlated(generator, count, WIDE)
    covariates = np.column_stack([generator.normal(40, 10, count), generator.random(count) < 0.3])
    scores = np.einsum("tij,aij->ta", Xs - 2, truth) + (covariates - [40, 0]) @ SLOPES.T
    clicks = generator.random(scores.shape) < special.expit(scores)
    ys = clicks if link == "logit" else generator.poisson(np.exp(1 + scores))
    policy = jb.policies.PosteriorSampling(floor=0.05) if link == "logit" else None
    state = jb.init(WIDE, 1, method="newton", link=link, covariates=2, policy=policy)
    state, info = jb.rollout(state, Xs, ys, jax.random.key(seed), covariates=covariates)
    slopes = stats.logistic.pdf(scores) if link == "logit" else np.exp(1 + scores)

    def bound(arm):
        left, (size, *_), right = np.linalg.svd(np.float64(truth[arm]))
        turned = left.T @ Xs @ right.T
        features = np.c_[turned[:, 0], turned[:, 1:, 0], covariates, np.ones(count)]
        information = features.T * (slopes[:, arm] * (np.asarray(info.action) == arm)) @ features
        return size * np.linalg.inv(information)[0, 0] ** 0.5

    return state, truth, [bound(0), bound(1)]


@pytest.mark.parametrize("link", ["logit", "log"])
def test_entries_and_covariates_cover_under_a_link(link):
    entries, slopes, radial, excess = [], [], [], []
    for seed in range(30):
        state, truth, bounds = linked(link, seed)
        for arm in (0, 1):
            entries.append(coverage(jb.entries(state, arm=arm), truth[arm]))
            slopes.append(coverage(jb.coefficients(state, arm=arm), SLOPES[arm]))
            along = jb.infer(state, truth[arm], arm=arm)
            radial.append((along.value - np.sum(truth[arm] ** 2)) / along.stderr)
            excess.append(along.stderr / bounds[arm])
    assert_covers(entries)
    assert_covers(slopes)
    # So few squares would hide a standard error that is a quarter too large, which the bound shows.
    assert np.mean(np.square(radial)) < 1 + 4 * (2 / len(radial)) ** 0.5
    assert 0.98 < np.mean(excess) < 1.15


def test_clicks_from_sparse_contexts_are_not_shrunken():
    truth, errors = np.asarray(world((1.5, 1.5)).matrices), []
    for seed in range(20):
        generator, size = np.random.default_rng(seed), (8000, *SHAPE)
        Xs = generator.normal(size=size) * (generator.random(size) < 0.02) / 0.02**0.5
        clicks = generator.random((8000, 2)) < special.expit(np.einsum("tij,aij->ta", Xs, truth))
        state, _ = jb.rollout(new_state("newton", link="logit"), Xs, clicks, jax.random.key(seed))
        for arm in (0, 1):
            along = jb.infer(state, truth[arm], arm=arm)
            errors.append((along.value - np.sum(truth[arm] ** 2)) / along.stderr)
    assert_rate(np.abs(errors) < 1.96, 0.95)


def test_counts_from_sparse_contexts_have_short_intervals_and_no_drift():
    """A few counts are a hundred times the usual, and each moves the learner a long way."""
    truth, excess, warned = np.asarray(world((0.4, 0.4)).matrices), [], []
    for seed in range(20):
        generator = np.random.default_rng(seed)
        Xs = CONTEXTS["sparse"](generator, 1000)
        counts = generator.poisson(np.exp(1 + np.einsum("tij,aij->ta", Xs, truth)))
        state, info = jb.rollout(new_state("newton", link="log"), Xs, counts, jax.random.key(seed))
        log = {x: getattr(info, x) for x in ("action", "reward", "propensity")}
        offline = jb.analyze(log | {"context": Xs}, link="log", rank=2).entries.stderr
        online = [jb.entries(state, arm=arm).stderr for arm in (0, 1)]
        excess.append(np.mean(online) / np.mean(offline))
        warned.append(jb.Status.DRIFT in findings(jb.diagnose(state)))
    assert np.median(excess) < 1.5
    assert stats.binom.sf(sum(warned) - 1, len(warned), 0.03) > 0.001


@pytest.mark.parametrize("seed", [79, 108])
def test_an_entry_that_has_run_off_soon_returns(seed):
    """In these runs a cell's first value is tiny, and only a vast entry explains its reward."""
    counts = WORLDS["log, sparse"]
    Xs, _, ys = counts.sample(seed)
    state, _ = jb.rollout(new_state("newton", link="log"), Xs, ys, jax.random.key(seed))
    assert np.max(np.abs(jb.learner_estimate(state) - counts.truth)) < np.max(counts.truth) / 2


@pytest.mark.parametrize("seed", range(4))
def test_what_is_constant_after_the_first_round_moves_nothing(seed):
    generator, count = np.random.default_rng(seed), 200
    Xs, covariates = generator.normal(size=(count, *WIDE)), generator.normal(size=(count, 2))
    Xs[20:100, 0], covariates[20:100, 1] = generator.normal(size=2)
    state = jb.init(WIDE, 1, method="newton", link="log", covariates=2)
    state, _ = jb.rollout(state, Xs, generator.poisson(3, (count, 2)), KEY, covariates=covariates)
    assert np.all(np.abs(jb.predict(state, Xs[-1], covariates=covariates[-1]) - 3) < 10)


def test_predictions_are_mean_rewards_and_sampling_is_surer_far_from_the_boundary():
    state, truth, _ = linked("logit", 0)
    Xs, covariates = correlated(np.random.default_rng(99), 200, WIDE), np.tile([40.0, 0], (200, 1))
    scores = np.einsum("tij,aij->ta", Xs - 2, truth)
    assert_allclose(jb.predict(state, Xs, covariates=covariates), special.expit(scores), atol=0.2)
    chances = np.asarray(jb.act(state, Xs, KEY, covariates=covariates).probabilities[:, 1])
    gaps = scores[:, 1] - scores[:, 0]
    assert_allclose(
        chances[np.abs(gaps) > 1.5], 0.5 + 0.45 * np.sign(gaps[np.abs(gaps) > 1.5]), 1e-5
    )
    assert np.mean(np.abs(chances[np.abs(gaps) < 0.2] - 0.5) < 0.44) > 0.5


def test_posterior_sampling_gives_each_arm_its_chance_of_being_best():
    scores, deviations = np.float32([0.0, 0.4, -0.3]), np.float32([1.0, 0.6, 1.4])
    draws = np.random.default_rng(0).normal(scores, deviations, (200_000, 3)).argmax(axis=1)
    chances = jb.policies.PosteriorSampling(floor=0.0)(scores, np.float32(1), deviations)
    assert_allclose(chances, np.bincount(draws) / len(draws), atol=4 * 0.5 / len(draws) ** 0.5)


def test_a_reward_that_the_link_rules_out_is_skipped():
    state, *_ = linked("logit", 0)
    Xs, covariates = np.zeros((3, *WIDE)), [[40, 0], [40, 0], [np.nan, 0]]
    after, info = jb.rollout(state, Xs, [[2, 2], [1, 1], [1, 1]], KEY, covariates=covariates)
    assert info.skipped.tolist() == [True, False, True]
    assert Status.SKIPPED_ROUNDS in findings(jb.diagnose(after))


def test_the_rank_is_chosen_and_one_too_low_is_flagged():
    lower = world((1.0,))
    assert jb.select_rank(finished("newton", lower)).tolist() == [1, 1]
    assert Status.RANK_TOO_LOW in findings(jb.diagnose(finished("newton"), rank=1))


def test_a_row_that_never_varies_is_not_identified_and_spoils_no_other():
    Xs, _ = rounds()
    Xs[:, 3] = 5
    truth = np.asarray(world().matrices)
    found = jb.entries(
        played(Xs, truth, np.random.default_rng(1).normal(0, 0.1, (2000, 2)), 0), arm=0
    )
    unknown = (np.asarray(found.status) & Status.NOT_IDENTIFIED) != 0
    assert np.array_equal(unknown, np.indices(SHAPE)[0] == 3)
    assert np.max(np.abs(found.value - truth[0]) / found.stderr) < 4


def test_units_and_large_means_do_not_matter():
    Xs, ys = rounds()
    plain = jb.entries(finished("newton"), arm=1)
    state, _ = jb.rollout(new_state("newton"), 50 * Xs + 5000, 1000 * ys + 1e5, KEY)
    moved = jb.entries(state, arm=1)
    assert np.max(np.abs(moved.value / 20 - plain.value) / plain.stderr) < 1
    assert_allclose(moved.stderr / 20, plain.stderr, rtol=0.1)


def test_contexts_that_never_vary_give_no_interval_and_no_nan():
    state = played(np.ones((2000, *SHAPE)), np.ones((2, *SHAPE)), rounds()[1], 0)
    found = jb.entries(state, arm=0)
    assert np.isinf(found.stderr).all() and np.isfinite(found.value).all()


def test_patterns_are_those_of_the_true_matrix():
    environment = world((2.0, 1.0))
    found = jb.factors(finished("newton", environment), arm=1)
    left = np.linalg.svd(environment.matrices[1]).U.T[:2]
    left *= np.sign(np.sum(left * found.rows.value, axis=1, keepdims=True))
    assert np.max(np.abs(found.values.value - [2, 1]) / found.values.stderr) < 4
    squares = np.sum(((found.rows.value - left) / found.rows.stderr) ** 2)
    assert 1e-4 < stats.chi2.sf(squares, left.size) < 1 - 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: new_state("newton", link="probit"), "link must be"),
        (lambda: new_state("streaming", link="logit"), 'or "newton"'),
        (lambda: new_state("newton", covariates=["age"]), "covariates must be"),
        (lambda: new_state("streaming", policy=jb.policies.PosteriorSampling()), 'method="newton"'),
        (lambda: jb.rollout(new_state("newton"), *rounds(), KEY, covariates=[1]), "takes no cov"),
        (lambda: jb.predict(linked("log", 0)[0], np.ones(WIDE)), "takes 2 covariates"),
        (lambda: jb.predict(linked("log", 0)[0], np.ones(WIDE), covariates=[1]), "covariates"),
        (lambda: jb.coefficients(new_state("newton"), arm=0), "no covariates"),
        (lambda: jb.study(world(link="log"), "streaming", steps=10, reps=1), "link is log"),
        (lambda: world(link="probit"), "link must be"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(("link", "mean"), [("logit", special.expit), ("log", np.exp)])
def test_an_environment_draws_rewards_of_its_link(link, mean):
    environment = replace(world((0.5,)), link=link, intercepts=0.3)
    Xs, means, ys = map(np.asarray, environment.sample(KEY, 2000))
    assert_allclose(means, mean(np.einsum("tij,aij->ta", Xs, environment.matrices) + 0.3), 1e-5)
    assert not np.any(ys % 1)
    assert_mean(np.ravel(ys - means), 0)
    assert_mean(np.ravel((ys - means) ** 2 - means * (1 - means * (link == "logit"))), 0)


def test_an_arm_that_comes_on_offer_late_is_learnt_at_once():
    environment, late = world(arms=3), 8000
    Xs, ys = rounds(environment, late + 400)
    available = np.ones(ys.shape, bool)
    available[:late, 1] = False
    state, _ = jb.rollout(jb.init(SHAPE, 2, arms=3), Xs, ys, KEY, available=available)
    error = jb.learner_estimate(state)[1] - environment.matrices[1]
    assert np.linalg.norm(error) < np.linalg.norm(environment.matrices[1]) / 4
