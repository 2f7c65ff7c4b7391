"""Policy values: against their definitions, published figures and known truths."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbandit as jb
from jaxbandit import Status
from jaxbandit._logs import source

from ..logs.samples import planted, public_data, simulate
from ..problems import assert_rate

ARRAYS = simulate()
ACTIONS, REWARDS, PROPENSITIES = (ARRAYS[name] for name in ("action", "reward", "propensity"))
BARE = {name: ARRAYS[name] for name in ("action", "reward", "propensity")}


def leaning(contexts):
    second = np.where(contexts[:, 0, 0] > 1, 0.9, 0.2)
    return np.column_stack([1 - second, second])


def numbers(value):
    estimates = value.ipw, value.self_normalised, value.doubly_robust
    return np.array([[estimate.value, estimate.stderr] for estimate in estimates])


def stderr(terms):
    """Of a mean, by leaving each term out."""
    return np.linalg.norm(terms - terms.mean()) / (len(terms) - 1)


def test_weighted_estimates_are_their_definitions():
    weights = leaning(ARRAYS["context"])[np.arange(2000), ACTIONS] / PROPENSITIES
    mean = weights @ REWARDS / weights.sum()
    value = jb.policy_value(ARRAYS, leaning)
    expected = [
        [np.mean(weights * REWARDS), stderr(weights * REWARDS)],
        [mean, np.linalg.norm(weights * (REWARDS - mean) / (weights.sum() - weights))],
    ]
    np.testing.assert_allclose(numbers(value)[:2], expected)
    assert value.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert (value.largest_weight, value.rounds, value.warnings) == (weights.max(), 2000, [])
    assert value.doubly_robust.stderr < 0.7 * value.self_normalised.stderr
    assert f"doubly robust  {value.doubly_robust.value:.6g}" in value.summary()


def test_the_logged_policy_is_worth_the_mean_reward():
    expected = [REWARDS.mean(), stderr(REWARDS)]
    np.testing.assert_allclose(numbers(jb.policy_value(ARRAYS, "logged")), [expected] * 3)


def test_a_difference_is_paired():
    terms = REWARDS * ((ACTIONS == 1) - 0.5) / PROPENSITIES
    lead = jb.policy_value(ARRAYS, {1: 1}, baseline="uniform")
    np.testing.assert_allclose(numbers(lead)[0], [terms.mean(), stderr(terms)])
    first, second = (jb.policy_value(ARRAYS, policy) for policy in ({1: 1}, "uniform"))
    assert numbers(lead)[1, 0] == pytest.approx(numbers(first)[1, 0] - numbers(second)[1, 0])
    same = jb.policy_value(ARRAYS, "uniform", baseline=[0.5, 0.5])
    assert numbers(same).tolist() == [[0, np.inf]] * 3


def test_every_form_of_a_policy_agrees_in_any_batches(monkeypatch):
    expected, table = numbers(jb.policy_value(ARRAYS, leaning)), leaning(ARRAYS["context"])
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 37)
    log = jb.read_log(ARRAYS | {"action": np.array(["a", "b"])[ACTIONS]})
    for policy in (leaning, table, {"b": table[:, 1], "a": table[:, 0]}):
        np.testing.assert_allclose(numbers(jb.policy_value(log, policy)), expected, rtol=1e-6)


def test_a_table_of_probabilities_may_include_the_skipped_rows():
    log = jb.read_log(BARE | {"reward": np.r_[np.nan, REWARDS[1:]]}, skip_bad_rows=True)
    table = leaning(ARRAYS["context"])
    whole, kept = (numbers(jb.policy_value(log, rows)) for rows in (table, table[1:]))
    np.testing.assert_array_equal(whole, kept)


@settings(max_examples=5)
@given(st.floats(1e-3, 1e4), st.floats(-1e3, 1e3))
def test_the_rewards_unit_and_origin_do_not_matter(scale, shift):
    moved = ARRAYS | {"reward": scale * (REWARDS + shift)}
    found, expected = (numbers(jb.policy_value(log, leaning))[1:] for log in (moved, ARRAYS))
    np.testing.assert_allclose(found / scale - [shift, 0], expected, rtol=1e-4, atol=1e-6)


def test_doubly_robust_intervals_cover_when_exploration_fades():
    # The contexts' entries have mean 1.
    first, second = planted().sum(axis=(1, 2)) + np.array([0, 0.25])
    truths, scores = [second, (first + second) / 2, second - first], []
    for seed in range(100):
        analysis = jb.analyze(simulate(seed, 1500, epsilon=lambda t: t**-0.3), rank=1)
        found = [numbers(analysis.policy_values[name])[2] for name in ("always 1", "uniform")]
        found = np.array([*found, np.r_[analysis.effects.value, analysis.effects.stderr]])
        scores.append((found[:, 0] - truths) / found[:, 1])
    assert np.all(np.mean(np.abs(scores) < 1.96, axis=0) > 0.95 - 3 * (0.95 * 0.05 / 100) ** 0.5)
    assert np.all(np.abs(np.mean(scores, axis=0)) < 3 / 100**0.5)
    assert np.all(np.abs(np.std(scores, axis=0) - 1) < 3 / 200**0.5)


def test_a_learnt_policy_is_judged_on_rounds_that_it_has_not_seen():
    matrices = planted()
    # The arms swap their matrices half way, so what was learnt becomes as bad as it was good.
    first, second = (
        simulate(seed, 1000, m, mean=0) for seed, m in enumerate((matrices, matrices[::-1]))
    )
    swapped = {name: np.concatenate([first[name], second[name]]) for name in first}
    lead = jb.policy_value(swapped, "learnt", baseline="uniform")
    steady = jb.policy_value(simulate(mean=0), "learnt", baseline="uniform")
    gain = np.linalg.norm(matrices[1] - matrices[0]) / (2 * np.pi) ** 0.5
    assert lead.rounds == steady.rounds == 1000
    assert abs(steady.doubly_robust.value - gain) < 3 * steady.doubly_robust.stderr + 0.05
    assert abs(lead.doubly_robust.value + gain) < 3 * lead.doubly_robust.stderr + 0.05


def test_choices_without_a_chance_are_warned_of():
    half = np.arange(2000) % 2 == 0
    draws = np.random.default_rng(0).integers(3, size=2000)
    forced = {"action": ACTIONS * half, "propensity": np.where(half, PROPENSITIES, 1)}
    barred = {
        "action": np.where(half, draws, ACTIONS),
        "propensity": np.where(half, 1 / 3, PROPENSITIES),
    }
    for change, policy, evidence in [
        ({}, {1: 0.5, "new": 0.5}, "it plays 'new'"),
        (forced, {1: 1}, "data row 2 has propensity 1"),
        (barred, {2: 1}, "its weights average 0.[45]"),
    ]:
        value = jb.policy_value(BARE | change, policy)
        assert Status.NO_SUPPORT in Status(int(value.doubly_robust.status))
        assert pd.Series(value.warnings).str.contains(f"no chance.*{evidence}").any()
    assert jb.policy_value(BARE | barred, {0: 1}).warnings == []
    assert np.all(numbers(jb.policy_value(BARE, {"new": 1}))[:, 1] == np.inf)


def test_rewards_that_never_or_hardly_vary_are_not_trusted():
    assert np.all(
        numbers(jb.policy_value(BARE | {"reward": 0 * REWARDS}, "uniform"))[:, 1] == np.inf
    )
    rare = jb.policy_value(BARE | {"reward": np.arange(2000) % 900 == 500}, "uniform")
    assert "A handful of rounds" in rare.warnings[0]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("best", "must be one of uniform"),
        ([0.5, 0.6], "sum to 1"),
        ({0: 2, 1: -1}, "sum to 1"),
        ([0.2, 0.3, 0.5], "each of the log's 2 arms"),
        (np.full((7, 2), 0.5), "the log has 2000"),
        (lambda contexts: np.ones(len(contexts)), "result has shape"),
    ],
)
def test_a_bad_policy_is_refused(policy, cause):
    with pytest.raises(ValueError, match=cause):
        jb.policy_value(BARE, policy)


def open_bandit_figures(value):
    estimates = value.ipw.value, value.self_normalised.value
    return [*estimates, value.effective_sample_size, value.largest_weight]


def test_open_bandit_random_log():
    path = public_data("obd_random_all.csv.gz")
    chances = pd.read_csv(public_data("obd_bts_policy.csv"), index_col="item_id").to_numpy()
    policy = chances.T[pd.read_csv(path)["position"] - 1]
    value = jb.policy_value(path, policy, action="item_id", reward="click")
    expected = [0.00455288, 0.0047758331, 1639.5019, 19.5984]
    np.testing.assert_allclose(open_bandit_figures(value), expected, rtol=1e-7)


def test_open_bandit_thompson_log_has_a_row_with_a_tiny_propensity():
    path = public_data("obd_bts_women.csv.gz")
    value = jb.policy_value(path, "uniform", action="item_id", reward="click")
    expected = [0.0074375775, 0.0023730461, 2.077823, 21739.13]
    np.testing.assert_allclose(open_bandit_figures(value), expected, rtol=3e-7)
    row = pd.read_csv(path)["propensity_score"].argmin() + 1
    assert any(f"row {row} has a propensity of 1e-06" in warning for warning in value.warnings)
    assert Status.FEW_OBSERVATIONS in Status(int(value.ipw.status))


@pytest.mark.parametrize(("differing", "unsupported"), [(60, False), (200, True)])
def test_rare_choices_that_chance_left_out_are_no_lack_of_support(differing, unsupported):
    # The other arm had 1 chance in 20, so it is missing from 60 rounds in 5% of logs.
    actions, rewards = np.arange(1000) % 2, np.random.default_rng(0).normal(size=1000)
    explored = np.arange(1000) >= 1000 - (1000 - differing) // 20
    log = {"action": actions, "reward": rewards, "propensity": np.where(explored, 0.05, 0.95)}
    choices = actions ^ explored ^ (np.arange(1000) < differing)
    status = jb.policy_value(log, np.eye(2)[choices]).doubly_robust.status
    assert bool(status & Status.NO_SUPPORT) == unsupported


def test_a_value_covers_when_it_rests_on_the_clicks_of_a_few_heavy_rounds():
    """The arm is mostly played where it is likely, so its rounds look many. Four clicks count."""
    covered = []
    for seed in range(300):
        generator = np.random.default_rng(seed)
        chances = np.where(generator.random(3000) < 0.1, 0.9, 0.012)
        actions, clicks = 1 * (generator.random(3000) < chances), generator.random(3000) < 0.12
        log = {"action": actions, "reward": 1.0 * clicks}
        log["propensity"] = np.where(actions, chances, 1 - chances)
        value = jb.policy_value(log, {1: 1})
        intervals = (x.conf_int() for x in (value.ipw, value.self_normalised, value.doubly_robust))
        covered.append([low <= 0.12 <= high for low, high in intervals])
    assert np.mean(covered, axis=0).min() > 0.95 - 3 * (0.95 * 0.05 / len(covered)) ** 0.5


def test_the_value_of_heavy_tailed_revenue_covers():
    generator, found = np.random.default_rng(0), []
    for _ in range(300):
        revenue = generator.lognormal(0, 2, 2000) * (generator.random(2000) < 0.1)
        log = {"action": generator.integers(2, size=2000), "reward": revenue}
        low, high = jb.policy_value(log, {1: 1}, propensity=0.5).doubly_robust.conf_int()
        found.append(low < 0.1 * np.exp(2) < high)
    assert_rate(found, 0.95)


def test_counts_of_a_few_levels_are_not_taken_for_a_heavy_tail():
    counts = np.repeat([0, 1, 2, 3], [3600, 382, 17, 1])
    log = {"action": [0] * 4000, "reward": np.random.default_rng(0).permutation(counts)}
    found = jb.policy_value(log, "logged", propensity=1.0).doubly_robust
    assert found.stderr == pytest.approx(counts.std() / 4000**0.5, rel=0.01)
