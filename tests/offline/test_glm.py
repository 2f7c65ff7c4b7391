"""`glm` against statsmodels, a general-purpose optimiser and differences."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxbandit as jb
from jaxbandit._links import IDENTITY
from jaxbandit._numerics.rank import TEST_LEVEL
from jaxbandit._offline import rounds
from jaxbandit._offline.glm import design as designs
from jaxbandit._offline.glm import pilot
from jaxbandit._offline.glm.rows import Problem

from ..logs.samples import planted
from ..problems import assert_rate

ROUNDS, UNITS = 1500, 60
MEANS = {"identity": lambda scores: scores, "logit": expit, "log": np.exp}
FAMILIES = {
    "identity": sm.families.Gaussian,
    "logit": sm.families.Binomial,
    "log": sm.families.Poisson,
}
FIRTH = {"identity": lambda mean: 0, "logit": lambda mean: 0.5 - mean, "log": lambda mean: 0.5}


def logged(link="identity", seed=0, matrices=None, count=ROUNDS):
    """Correlated contexts, a covariate, and units of unequal sizes that play both arms."""
    generator = np.random.default_rng(seed)
    matrices = planted(2) / 2 if matrices is None else matrices
    contexts = generator.normal(size=(count, 4, 3)) + generator.normal(size=(count, 1, 1)) / 2
    units, ages = generator.integers(UNITS, size=count), generator.normal(40, 10, count)
    chances = np.where(contexts[:, 0, 0] > 0, 0.7, 0.4)
    actions = 1 * (generator.random(count) < chances)
    scores = np.sum(contexts * matrices[actions], axis=(1, 2)) + (ages - 40) / 50
    means = MEANS[link](scores + generator.normal(size=UNITS)[units] / 2)
    draw = {"identity": generator.normal, "logit": lambda p: generator.binomial(1, p)}
    return {
        "context": contexts,
        "action": actions,
        "reward": draw.get(link, generator.poisson)(means),
        "propensity": np.where(actions, chances, 1 - chances),
        "age": ages,
        "person": units,
    }


def regression(log, link, power):
    """Both arms as one of statsmodels' models, refitted to Firth's adjusted rewards."""
    own = np.column_stack([log["context"].reshape(ROUNDS, -1), np.ones(ROUNDS), log["age"]])
    design = np.hstack([own * (log["action"] == arm)[:, None] for arm in (0, 1)])
    weights, rewards = log["propensity"] ** -power, log["reward"]
    for _ in range(12):
        model = sm.GLM(rewards, design, FAMILIES[link](), var_weights=weights)
        fit = model.fit(tol=1e-12)
        curvatures = weights * model.family.variance(fit.mu)
        information = design.T * curvatures @ design
        leverages = curvatures * np.sum(design @ np.linalg.inv(information) * design, axis=1)
        rewards = log["reward"] + leverages * FIRTH[link](fit.mu)
    return fit.params, design, curvatures, design * (weights * (log["reward"] - fit.mu))[:, None]


def flat(found, field):
    parts = (
        getattr(x, field).reshape(2, -1) for x in (found.entries, found.intercept, found.covariates)
    )
    return np.hstack(list(parts)).ravel()


@pytest.mark.parametrize("link", MEANS)
@pytest.mark.parametrize("unit", [None, "person"])
def test_full_rank_is_statsmodels_glm_with_firths_adjustment_and_the_jackknife(
    link, unit, monkeypatch
):
    monkeypatch.setattr(designs, "ROUNDS_AT_ONCE", 300)
    monkeypatch.setattr(rounds, "NUMBERS_IN_A_BLOCK", 64 * 100)
    monkeypatch.setattr("jaxbandit._offline.glm.rows.ENOUGH_EVENTS", 0)
    log = logged(link)
    found = jb.analyze(log, link=link, rank=3, weight_power=0.5, covariates=["age"], unit=unit)
    estimates, design, curvatures, scores = regression(log, link, 0.5)
    groups, information = (
        log["person"] if unit else np.arange(ROUNDS),
        design.T * curvatures @ design,
    )
    moves = []
    for group in np.unique(groups):
        own = groups == group
        without = information - design[own].T * curvatures[own] @ design[own]
        moves.append(np.linalg.solve(without, scores[own].sum(axis=0)))
    moves = np.array(moves)
    assert_allclose(flat(found, "value"), estimates, atol=2e-6)
    assert_allclose(flat(found, "stderr"), np.linalg.norm(moves, axis=0), rtol=1e-5)
    gaps = np.linalg.norm(moves[:, 14:26] - moves[:, :12], axis=0)
    assert_allclose(found.differences.stderr.ravel(), gaps, rtol=1e-5)

    context = np.linspace(-1, 1, 12)
    point = np.append(context, [1, 50])
    means = MEANS[link](estimates.reshape(2, -1) @ point)
    gradient = np.outer(FAMILIES[link]().variance(means) * [-1, 1], point).ravel()
    gain = found.predict(context.reshape(4, 3), arm=1, baseline=0, covariates={"age": 50})
    assert_allclose(
        [gain.value, gain.stderr],
        [means[1] - means[0], np.linalg.norm(moves @ gradient)],
        rtol=1e-4,
    )


@pytest.mark.parametrize("link", MEANS)
@pytest.mark.parametrize("unit", [None, "person"])
def test_without_the_corrections_it_is_statsmodels_own_sandwich(link, unit, monkeypatch):
    monkeypatch.setattr(designs, "_inflated", lambda residuals, *_: residuals)
    monkeypatch.setattr("jaxbandit._offline.glm.rows.Pass.penalty_weights", 0.0)
    monkeypatch.setattr("jaxbandit._offline.glm.rows.ENOUGH_EVENTS", 0)
    log = logged(link)
    found = jb.analyze(log, link=link, rank=3, weight_power=0, covariates=["age"], unit=unit)
    clusters = {
        "cov_type": "cluster",
        "cov_kwds": {"groups": log["person"], "use_correction": False},
    }
    model = sm.GLM(log["reward"], regression(log, "identity", 0)[1], FAMILIES[link]())
    expected = model.fit(tol=1e-12, **clusters if unit else {"cov_type": "HC0"})
    assert_allclose(flat(found, "value"), expected.params, atol=2e-6)
    assert_allclose(flat(found, "stderr"), expected.bse, rtol=1e-5)


def test_a_low_rank_fit_is_the_minimum_and_has_its_sandwich():
    log = logged(matrices=8 * planted(1), count=6000)
    found = jb.analyze(log, rank=1, weight_power=1)
    own = log["action"] == 1
    contexts, rewards, weights = log["context"][own], log["reward"][own], 1 / log["propensity"][own]

    def matrix(point):
        return np.outer(point[:4], point[4:7])

    def errors(point):
        return rewards - np.tensordot(contexts, matrix(point)) - point[7]

    tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-14)
    starts = np.random.default_rng(0).normal(size=(3, 8))
    fits = [
        scipy.optimize.least_squares(lambda x: weights**0.5 * errors(x), x, **tight) for x in starts
    ]
    best = min(fits, key=lambda fit: fit.cost).x
    assert_allclose(found.entries.value[1], matrix(best), atol=1e-5)

    def slope(function, point):
        return (
            np.stack([function(point + h) - function(point - h) for h in 1e-4 * np.eye(8)], -1)
            / 2e-4
        )

    scores = (weights * errors(best))[:, None] * slope(errors, best)
    hessian = slope(lambda x: weights * errors(x) @ slope(errors, x), best)
    moves = slope(matrix, best) @ np.linalg.pinv(hessian, rcond=1e-6) @ scores.T
    # The leverages, which this leaves out, add under one per cent.
    assert_allclose(found.entries.stderr[1], np.linalg.norm(moves, axis=-1), rtol=0.01)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.floats(0, 6), st.floats(-1e3, 1e3), st.sampled_from(list(MEANS)))
def test_units_of_measure_offsets_and_order_change_nothing(seed, spread, offset, link):
    log, generator = logged(link, seed), np.random.default_rng(seed)
    scales = np.outer(*(np.exp(spread * generator.uniform(-1, 1, n)) for n in (4, 3)))
    order = generator.permutation(ROUNDS)
    changed = log | {"context": (log["context"] + offset) * scales, "age": 1e5 * log["age"]}
    options = {"link": link, "rank": 2, "weight_power": 0.5, "covariates": "age", "unit": "person"}
    expected = jb.analyze(log, **options)
    found = jb.analyze({name: values[order] for name, values in changed.items()}, **options)
    assert_allclose(found.entries.value * scales, expected.entries.value, atol=1e-4)
    assert_allclose(found.entries.stderr * scales, expected.entries.stderr, rtol=1e-3)
    # The order decides which rounds share a fold of the effects' reward model.
    found = jb.analyze(changed, **options)
    assert_allclose(found.effects.conf_int(), expected.effects.conf_int(), atol=1e-4)


def test_a_log_on_disk_and_a_pilot_give_the_same_fit(monkeypatch):
    log = logged("logit", matrices=2 * planted(2), count=4000)
    expected = jb.analyze(log, link="logit")
    monkeypatch.setattr(rounds, "MAX_NUMBERS_IN_MEMORY", 100)
    monkeypatch.setattr(pilot, "SUBSET_FROM", 1000)
    found = pickle.loads(pickle.dumps(jb.analyze(log, link="logit")))
    assert found.rank == expected.rank == [2, 2]
    assert_allclose(found.entries.conf_int(), expected.entries.conf_int(), atol=1e-5)


def test_a_pilot_with_few_rounds_to_spare_does_not_take_noise_for_a_direction():
    generator, ranks = np.random.default_rng(0), []
    for _ in range(30):
        Xs = generator.normal(size=(600, 30, 30))
        ys = Xs[:, 0, 0] + Xs[:, 1, 1] + generator.normal(0, 0.5, 600)
        log = {"context": np.tile(Xs, (2, 1, 1)), "reward": np.r_[ys, -ys]}
        log = jb.read_log(log | {"action": np.arange(1200) // 600}, propensity=0.5)
        problem = Problem(rounds.by_arm(log)[0], np.ones(600), IDENTITY)
        ranks.append(pilot.pilot(problem).layout.width)
    assert_rate(np.not_equal(ranks, 2), TEST_LEVEL)


def test_the_tests_of_rank_and_linearity_hold_their_level_by_units():
    p_values = []
    for seed in range(40):
        log = logged(seed=seed, matrices=planted(1))
        # Each person has a matrix of their own, which rounds taken as independent show as rank.
        tastes = np.random.default_rng(seed).normal(size=(UNITS, 4, 3))[log["person"]]
        log["reward"] += np.sum(tastes * log["context"], axis=(1, 2)) / 3
        found = jb.analyze(log, rank=1, unit="person", weight_power=0.5)
        p_values += [(arm.rank_p_value, arm.linearity_p_value) for arm in found.diagnostics]
    for sample in np.transpose(p_values):  # The rank's law is fitted to its tail.
        for level in (0.02, 0.1, 0.25):
            assert_rate(sample < level, level, errors=3)


@pytest.mark.parametrize(
    ("place", "rank", "unknown"),
    [(np.s_[0, 0], 3, np.s_[0, 0]), (np.s_[0, 0], 1, np.s_[:0]), (np.s_[:, 2], 1, np.s_[:, 2])],
)
def test_only_what_the_data_or_the_rank_identify_gets_an_interval(place, rank, unknown):
    log, truth = logged(), planted(rank)
    log["context"][:, *place] = 0.7
    log["reward"] = np.sum(log["context"] * truth[log["action"]], axis=(1, 2)) + log["age"] / 100
    found, expected = jb.analyze(log, rank=rank).entries, np.zeros((2, 4, 3), bool)
    expected[:, *np.index_exp[unknown]] = True
    assert np.array_equal(np.isinf(found.stderr), expected)
    assert np.array_equal(found.status & jb.Status.NOT_IDENTIFIED != 0, expected)
    assert np.all(np.abs(found.value - truth) < 4 * found.stderr)


def test_shares_in_single_precision_are_not_identified_by_their_rounding():
    log = logged(matrices=planted(1))
    shares = np.exp(log["context"]) / np.exp(log["context"]).sum(axis=2, keepdims=True)
    rewards = 3 * np.sum(shares * planted(1)[log["action"]], axis=(1, 2)) + log["age"] / 100
    found = jb.analyze(log | {"context": shares.astype(np.float32), "reward": rewards}, rank=1)
    assert np.isinf(found.entries.stderr).all() and np.abs(found.entries.value).max() < 100
    within_a_row = np.outer([1, 0, 0, 0], [1, -1, 0])
    estimate = found.infer(within_a_row, arm=1)
    assert (
        abs(estimate.value - 3 * np.sum(within_a_row * planted(1)[1])) < 4 * estimate.stderr < 0.2
    )


def test_rewards_without_noise_give_the_matrix_and_its_rank():
    log = logged()
    log["reward"] = np.sum(log["context"] * planted(2)[log["action"]], axis=(1, 2))
    found = jb.analyze(log)
    assert found.rank == [2, 2]
    assert_allclose(found.entries.value, planted(2), atol=1e-9)


@pytest.mark.parametrize("link", ["identity", "logit"])
@pytest.mark.parametrize("unit", [None, "person"])
def test_a_level_with_one_round_is_as_uncertain_as_one_round(link, unit):
    log = logged(link)
    alone = np.isin(np.arange(ROUNDS), [log["action"].argmin(), log["action"].argmax()])
    plain = jb.analyze(log, link=link, unit=unit)
    found = jb.analyze(log | {"rare": 1.0 * alone}, link=link, unit=unit, covariates="rare")
    # One round's noise has a deviation of 1.1, or on the logit scale of 2 and more.
    assert np.all((found.covariates.stderr > 0.8) & (found.covariates.stderr < 4))
    assert_allclose(found.effects.stderr, plain.effects.stderr, rtol=0.03)


@pytest.mark.parametrize("link", ["logit", "log"])
@pytest.mark.parametrize("unit", [None, "person"])
def test_a_cell_that_got_no_click_is_not_taken_to_be_precise(link, unit):
    generator, count = np.random.default_rng(0), 4800
    cells = np.eye(12)[generator.integers(12, size=count)] * generator.choice([-1, 1], (count, 1))
    cells[:, 0] = abs(cells[:, 0])
    matrix = -np.outer([7, 1, -1, 0.5], [1, 0.2, -0.2])
    clicks = (generator.random(count) < MEANS[link](cells @ matrix.ravel() - 2)) * (
        cells[:, 0] == 0
    )
    log = {"context": cells.reshape(count, 4, 3), "action": np.arange(count) % 2, "reward": clicks}
    log["person"] = generator.integers(500, size=count)
    found = jb.analyze(log, propensity=0.5, link=link, unit=unit).entries
    # A rate that is known from under one event is uncertain by a factor of e or more.
    assert np.all(found.stderr[:, 0, 0] > 1) and np.all(found.stderr[:, 1:] < 0.5)


@pytest.mark.parametrize("departure", ["none", "one wide entry", "a common pattern"])
def test_large_contexts_that_do_not_factor_get_least_squares(departure, monkeypatch):
    generator, shape, count = np.random.default_rng(0), (21, 20), 2400
    contexts = generator.normal(size=(count, *shape))
    contexts[:, 3, 4] *= 2 if departure == "one wide entry" else 1
    if departure == "a common pattern":
        contexts += generator.normal(size=(count, 1, 1)) * generator.normal(size=shape) / 3
    actions, rewards = np.arange(count) % 2, contexts[:, 0, 0] + generator.normal(size=count)
    log = {"context": contexts, "action": actions, "reward": rewards}
    own = np.column_stack([contexts.reshape(count, -1), np.ones(count)])[1::2]
    exact = np.linalg.lstsq(own, rewards[1::2])[0][:-1].reshape(shape)
    found = jb.analyze(log, propensity=0.5).entries
    assert np.allclose(found.value[1], exact, atol=1e-5) == (departure != "none")
    assert not found.status.any()

    monkeypatch.setattr("jaxbandit._offline.glm.fit.MAX_PARAMETERS", 420)
    status = jb.analyze(log, propensity=0.5).entries.status
    assert np.all(status == jb.Status.NOT_ISOTROPIC * (departure != "none"))


def test_large_products_of_features_have_the_variance_that_is_claimed():
    """Each such context is one line, so a few hundred of them whiten poorly."""
    squares = []
    for generator in map(np.random.default_rng, range(4)):
        contexts = np.einsum("ni,nj->nij", *generator.normal(size=(2, 16_000, 30)))
        rewards = contexts[:, 0, 0] + generator.normal(size=16_000)
        log = {"context": contexts, "action": np.arange(16_000) % 2, "reward": rewards}
        found = jb.analyze(log, propensity=0.5).entries
        squares.append((found.value / found.stderr)[:, 1:, 1:] ** 2)
    assert abs(np.mean(squares) - 1) < 4 * np.sqrt(2 / np.size(squares))


@pytest.mark.parametrize("unit", [1e-25, 1e8])
def test_large_contexts_in_single_precision_may_have_any_unit(unit):
    generator = np.random.default_rng(0)
    contexts = np.einsum("ni,nj->nij", *generator.normal(1, 1, size=(2, 3000, 21)))
    log = {"action": np.arange(3000) % 2, "reward": generator.normal(contexts[:, 0, 0])}
    plain, scaled = (
        jb.analyze(log | {"context": np.float32(x * contexts)}, propensity=0.5) for x in (1, unit)
    )
    assert_allclose(unit * scaled.entries.stderr, plain.entries.stderr, rtol=1e-3)


def test_a_soft_rank_keeps_the_share_of_james_and_stein():
    matrices = np.stack([np.eye(4, 3) * [2, 0.1, 0.1]] * 2)
    log = {
        x: column for x, column in logged(matrices=matrices).items() if x not in ("age", "person")
    }
    found = jb.analyze(log)
    cut, soft, whole = (jb.entries(found, arm=1, rank=x).value for x in ("auto", "soft", None))
    shares = (soft - cut) / (whole - cut)
    assert 0 < shares[0, 0] < 1
    assert_allclose(shares, shares[0, 0], rtol=1e-4)
