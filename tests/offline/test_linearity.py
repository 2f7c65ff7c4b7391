"""The test of linearity against a score test done in plain NumPy."""

import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from experiments.gauntlet.worlds import WORLDS


def test_with_constant_propensities_it_is_ramseys_reset_test():
    """The two probes that hold the propensity then drop out, and leave two degrees of freedom."""
    generator = np.random.default_rng(0)
    contexts, actions = generator.normal(size=(2000, 4, 3)), generator.integers(2, size=2000)
    signal = np.tensordot(contexts, generator.normal(size=(4, 3))) / 4
    rewards = signal + 0.03 * signal**2 + 0.5 * generator.normal(size=2000)
    log = {"context": contexts, "action": actions, "reward": rewards}
    analysis = jb.analyze(log, propensity=0.5, rank=3, weight_power=0.5)

    for arm, found in enumerate(analysis.diagnostics):
        played = actions == arm
        basis = np.linalg.qr(np.c_[contexts[played].reshape(-1, 12), np.ones(played.sum())]).Q
        fitted = basis @ (basis.T @ rewards[played])
        residuals, leverages = rewards[played] - fitted, np.sum(basis**2, axis=1)
        left_out = fitted - residuals * leverages / (1 - leverages)
        z = (np.stack([fitted, left_out]) - fitted.mean()) / fitted.std()
        own, unseen = np.stack([z**0, z, z.clip(-2, 2) ** 2, z.clip(-2, 2) ** 3], axis=-1)
        powers, unseen = np.stack([own, unseen]) @ np.linalg.inv(np.linalg.qr(own).R)[:, 2:]
        variances = np.maximum(residuals**2 @ powers**2, np.mean(residuals**2))
        statistic = min(np.sum((residuals @ x) ** 2 / variances) for x in (powers, unseen))
        assert found.linearity_p_value == pytest.approx(stats.chi2.sf(statistic, 2), rel=1e-3)


def test_a_policy_that_follows_what_the_model_misses_leads_to_weight_power_one():
    generator = np.random.default_rng(0)
    contexts = generator.normal(size=(4000, 4, 3))
    missed = np.sign(contexts[:, 1, 1] * contexts[:, 2, 2])
    actions = 1 * (generator.random(4000) < 0.5 + 0.35 * missed)
    rewards = contexts[:, 0, 0] + 0.15 * missed + 0.5 * generator.normal(size=4000)
    log = {"context": contexts, "action": actions, "reward": rewards}
    found = jb.analyze(log | {"propensity": 0.5 + 0.35 * missed * (2 * actions - 1)}, rank=1)
    assert found.weight_power == 1 and any("not linear" in x for x in found.warnings)


def unrelated_clicks(seed):
    generator = np.random.default_rng(seed)
    log = {"context": generator.normal(size=(3000, 8, 6)), "propensity": np.full(3000, 0.5)}
    return log | {
        "action": generator.integers(2, size=3000),
        "reward": generator.binomial(1, 0.05, 3000),
    }


@pytest.mark.parametrize("log", [WORLDS["zero matrices"].log, unrelated_clicks])
def test_scores_that_are_only_noise_do_not_look_curved(log):
    found = [jb.analyze(log(seed)) for seed in range(10)]
    p_values = [arm.linearity_p_value for x in found for arm in x.diagnostics]
    # Under the null, -log p has the mean 1 and the variance 1.
    assert -np.mean(np.log(p_values)) < 1 + 4 / len(p_values) ** 0.5


@pytest.mark.parametrize(("side", "count", "signal"), [(20, 3000, 1), (25, 10_000, 0)])
def test_a_weighted_fit_of_many_entries_does_not_look_curved(side, count, signal):
    """It follows its heavier rounds more closely, which are those of a low propensity."""
    p_values = []
    for generator in map(np.random.default_rng, range(6)):
        contexts = generator.normal(size=(count, side, side))
        means = contexts[:, [0, 1], [0, 1]] + contexts[:, [2, 3], [2, 3]]
        greedy = generator.random(count) < 0.95
        actions = means.argmax(axis=1) ^ ~greedy
        rewards = signal * means[np.arange(count), actions] + generator.normal(size=count)
        log = {"context": contexts, "action": actions, "reward": rewards}
        found = jb.analyze(log | {"propensity": 0.05 + 0.9 * greedy})
        p_values += [arm.linearity_p_value for arm in found.diagnostics]
    assert -np.mean(np.log(p_values)) < 1 + 4 / len(p_values) ** 0.5


@pytest.mark.slow
def test_clicks_from_many_entries_with_no_rank_do_not_look_curved():
    world = WORLDS["200 people, sensors"]
    found = [jb.analyze(world.log(seed), link="logit", unit="person") for seed in range(8)]
    assert [x.weight_power for x in found] == [0.5] * 8


def test_under_a_link_the_step_beyond_the_rank_has_no_say_in_the_test():
    """That step is inexact, so its residuals would bend."""
    log = WORLDS["logit, normal"].log(0)
    found = [jb.analyze(log, link="logit", rank=rank).diagnostics for rank in (None, "auto")]
    unassumed, cut = ([arm.linearity_p_value for arm in arms] for arms in found)
    assert unassumed == pytest.approx(cut, rel=1e-6)
