"""Logs that are sorted, incomplete or repeated are cured or warned of, and sound ones are not."""

import numpy as np
import pytest
from scipy.stats import binomtest

import jaxbandit as jb
from jaxbandit._logs import source
from jaxbandit._logs.evidence import evidence, winnings
from jaxbandit._logs.log import batches

from .samples import planted, simulate

ADAPTIVE = simulate(rounds=3000)
ROUNDS = np.arange(3000)


def randomised(chances, rounds=6000, seed=0):
    generator = np.random.default_rng(seed)
    action = generator.choice(len(chances), rounds, p=chances)
    reward = (action == 1) + generator.normal(size=rounds)
    return {"action": action, "reward": reward, "propensity": np.array(chances)[action]}


def taken(arrays, order):
    return {name: values[order] for name, values in arrays.items()}


def clicks(arrays):
    return arrays | {"reward": 1.0 * (arrays["reward"] > 1)}


SORTINGS = {
    "arm": (ADAPTIVE, ["action"], "arm"),
    "arm within days": (ADAPTIVE, ["action", ROUNDS // 100], "arm"),
    "arm within users": (ADAPTIVE, ["action", ROUNDS // 6], "arm"),
    "one of 40 arms within days": (
        randomised([1 / 40] * 40, 3000),
        ["action", ROUNDS // 100],
        "arm",
    ),
    "propensity": (ADAPTIVE, ["propensity"], "propensity"),
    "propensity within days": (ADAPTIVE, ["propensity", ROUNDS // 100], "propensity"),
    "reward": (ADAPTIVE, ["reward"], ""),
    "falling reward within users": (ADAPTIVE, [-ADAPTIVE["reward"], ROUNDS // 15], "reward"),
    "clicks within days": (clicks(ADAPTIVE), ["reward", ROUNDS // 100], "reward"),
}


@pytest.mark.parametrize("sorting", SORTINGS)
def test_a_sorted_log_is_noticed_and_shuffled(sorting, monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 700)
    arrays, keys, cause = SORTINGS[sorting]
    arrays = taken(arrays, np.lexsort([arrays[k] if isinstance(k, str) else k for k in keys]))
    log = jb.read_log(arrays)
    (warning,) = log.warnings
    assert log.shuffled
    assert f"sorted by {cause}" in warning
    np.testing.assert_array_equal(log.rewards, arrays["reward"])
    np.testing.assert_array_equal(log.rows, ROUNDS + 1)
    places = np.concatenate([batch.places for batch in batches(log)])
    assert sorted(places) == ROUNDS.tolist()
    assert abs(np.corrcoef(places, ROUNDS)[0, 1]) < 4 / np.sqrt(3000)
    for batch in batches(log):
        np.testing.assert_array_equal(batch.actions, arrays["action"][batch.places])
        np.testing.assert_array_equal(batch.contexts, log.contexts[batch.places])


def test_a_log_sorted_by_arm_gives_the_right_value():
    arrays = randomised([0.8, 0.2])
    value = jb.policy_value(taken(arrays, np.argsort(arrays["action"])), {1: 1}).doubly_robust
    assert abs(value.value - 1) < 3 * value.stderr < 0.15


def test_time_undoes_a_sorting():
    order = np.argsort(ADAPTIVE["action"])
    log = jb.read_log(taken(ADAPTIVE | {"t": ROUNDS}, order), time="t")
    assert (log.shuffled, log.warnings) == (False, [])
    np.testing.assert_array_equal(log.contexts, ADAPTIVE["context"])
    np.testing.assert_array_equal(order[log.rows - 1], ROUNDS)


@pytest.mark.parametrize("days", [ROUNDS // 100, 0 * ROUNDS])
def test_a_coarse_time_is_kept_and_only_its_ties_are_shuffled(days):
    order = np.argsort(ADAPTIVE["action"], kind="stable")
    log = jb.read_log(taken(ADAPTIVE | {"day": days}, order), time="day")
    assert "those that have the same time are analysed in a random order" in log.warnings[0]
    rows = np.concatenate([batch.rows for batch in batches(log)])
    np.testing.assert_array_equal(days[order[rows - 1]], days)


def test_a_time_that_the_propensities_rule_out_is_not_kept():
    arrays = taken(ADAPTIVE, np.argsort(ADAPTIVE["action"])) | {"t": ROUNDS}
    log = jb.read_log(arrays, time="t")
    assert "Check `time`" in log.warnings[0]
    np.testing.assert_array_equal(log.rewards, arrays["reward"])
    assert 0.4 < next(batches(log)).actions[:500].mean() < 0.6


def by_unit(seed, units=100):
    """Each unit keeps its arm and its features, and most keep their reward."""
    generator, arrays = np.random.default_rng(seed), randomised([0.7, 0.3], units, seed)
    arrays |= {"person": np.arange(units), "context": generator.normal(size=(units, 2, 2))}
    arrays = taken(arrays, np.repeat(np.arange(units), generator.integers(1, 60, units)))
    noise = 0.1 * generator.normal(size=len(arrays["reward"]))
    return clicks(arrays | {"reward": arrays["reward"] + noise})


def test_arms_may_be_assigned_by_unit():
    for seed in range(20):
        assert jb.read_log(by_unit(seed), unit="person").warnings == []
    found = jb.read_log(by_unit(0))
    assert found.warnings == [] and "`unit`" in found.notes[-1]
    assert len(set(zip(found.units, by_unit(0)["person"], strict=True))) == found.unit_count == 100
    arrays = by_unit(0)
    assert jb.read_log(taken(arrays, np.argsort(arrays["action"])), unit="person").shuffled


def thompson(seed, arms, rounds=3000):
    """A logger without contexts that settles on one arm, with ever smaller chances for the rest."""
    generator = np.random.default_rng(seed)
    chances = np.exp(np.outer(np.arange(rounds) ** 0.5 / 8, generator.normal(size=arms)))
    chances /= chances.sum(axis=1, keepdims=True)
    action = (chances.cumsum(axis=1) < generator.random((rounds, 1))).sum(axis=1)
    reward = generator.random(rounds) < 0.02 + 0.5 * np.arange(rounds) / rounds
    return {"action": action, "reward": reward, "propensity": chances[np.arange(rounds), action]}


def test_sound_logs_are_not_accused():
    logs = [thompson(seed, arms) for seed in range(15) for arms in (2, 5, 80)]
    logs += [randomised([1 / arms] * arms, 400, seed) for seed in range(10) for arms in (80, 1000)]
    logs += [
        simulate(seed, 1000, planted(arms=8), epsilon=lambda t: 1 / t**0.5) for seed in range(5)
    ]
    for arrays in logs:
        log = jb.read_log(arrays)
        assert [w for w in log.warnings if not w.startswith(("Too few", "Data row"))] == []


def test_the_evidence_is_the_best_bound_on_the_wealth():
    ratios = np.random.default_rng(0).exponential(1.3, 500)
    gain, squares = winnings(ratios)
    stakes = np.linspace(0, 0.99, 2000)
    bounds = stakes * gain + (np.log1p(-stakes) + stakes) * squares
    assert evidence(gain, squares) == pytest.approx(bounds.max(), rel=1e-5)
    assert np.all(bounds <= np.log1p(np.outer(stakes, ratios - 1)).sum(axis=1))


@pytest.mark.parametrize(
    ("arms", "dropped", "sign"),
    [
        (2, 1.0, "they imply 2 arms, but the log has only 0."),
        (3, 1.0, "they imply 3 arms"),
        (40, 1.0, "they imply 40 arms"),
        (2, 0.25, "arm 0 was played 1.1"),
        (10, 0.5, "arm 1 was played 0.5"),
    ],
)
def test_a_missing_part_is_noticed(arms, dropped, sign):
    arrays = randomised([1 / arms] * arms)
    lost = (arrays["action"] == 1) & (np.random.default_rng(1).random(6000) < dropped)
    (warning,) = jb.read_log(taken(arrays, ~lost)).warnings
    assert sign in warning


def test_rounded_propensities_are_no_missing_part():
    arrays = randomised([1 / 7] * 7, 50_000)
    assert jb.read_log(arrays | {"propensity": np.full(50_000, 0.14)}).warnings == []


@pytest.mark.parametrize("odd", [1e-6, 1e-3])
def test_one_tiny_propensity_is_named_and_nothing_else(odd):
    arrays = randomised([0.5, 0.5], 3000)
    arrays["propensity"][7] = odd
    (warning,) = jb.read_log(arrays).warnings
    assert "Data row 8 has a propensity of" in warning


MIXED = np.random.default_rng(0).permutation(2000)
COPIED = {
    "twice": (clicks(ADAPTIVE), np.tile(ROUNDS, 2)),
    "in runs": (clicks(ADAPTIVE), np.repeat(ROUNDS, 4)),
    "one arm's": (ADAPTIVE, np.repeat(ROUNDS, 1 + 2 * ADAPTIVE["action"])),
    "some": (clicks(ADAPTIVE), np.r_[ROUNDS, MIXED[:300]]),
    "without contexts": (randomised([0.5, 0.5], 3000), np.tile(ROUNDS, 2)),
}


@pytest.mark.parametrize("copied", COPIED)
def test_copies_of_rows_are_left_out(copied, monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 700)
    arrays, order = COPIED[copied]
    log = jb.read_log(taken(arrays, order))
    assert log.warnings == [] and "left out as copies" in log.notes[-1]
    np.testing.assert_array_equal(order[log.rows - 1], ROUNDS)
    table = np.eye(2)[ROUNDS % 2]
    found, expected = jb.policy_value(log, table[order]), jb.policy_value(arrays, table)
    np.testing.assert_allclose(found.doubly_robust.conf_int(), expected.doubly_robust.conf_int())


def test_an_items_features_may_fix_the_arm_if_the_matrix_is_shared():
    arrays, users = randomised([0.6, 0.3, 0.1]), np.random.default_rng(1).integers(40, size=6000)
    arrays |= {"user": users / 7, "price": arrays["action"] ** 2 / 3}
    found = jb.analyze(arrays, rows="user", columns="price", shared=True)
    assert (found.rounds, found.units) == (6000, 0)
    assert not any("propensit" in warning for warning in found.warnings)


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_lost_rows_are_flagged_as_surely_as_by_a_binomial_test(share):
    flagged = np.zeros((2, 2), int)
    for seed, lost in np.ndindex(100, 2):
        arrays = randomised([1 - share, share], 5000, seed)
        losing = np.random.default_rng([1, seed]).random(5000) < lost * 0.047 / share**0.9
        arrays = taken(arrays, ~(losing & (arrays["action"] == 1)))
        test = binomtest(arrays["action"].sum(), len(arrays["action"]), share)
        flagged[lost] += bool(jb.read_log(arrays).warnings), test.pvalue < 0.001
    assert flagged[0, 0] <= 2 and flagged[1, 0] >= flagged[1, 1] > 20
    arrays = taken(arrays, (arrays["action"] == 0) | (arrays["reward"] > 0.5))
    assert jb.analyze(arrays).effects.status & jb.Status.FOREIGN_PROPENSITIES


@pytest.mark.parametrize(
    "arrays", [randomised([0.5, 0.5], 3000), ADAPTIVE], ids=["fixed", "greedy"]
)
def test_a_covariate_that_the_arm_has_moved_is_left_out(arrays):
    early, late = np.random.default_rng(5).normal(size=(2, 3000))
    arrays = arrays | {"early": early, "late": late + arrays["action"] / 2}
    found, expected = (jb.analyze(arrays, covariates=x) for x in ("late,early", "early"))
    assert (found.covariate_labels, found.warnings) == (["early"], [])
    assert any("Left out of `covariates`: 'late'" in reason for reason in found.reasons)
    np.testing.assert_allclose(found.effects.conf_int(), expected.effects.conf_int())


def test_a_covariate_that_sways_the_arm_as_the_propensities_say_is_kept():
    dropped = 0
    for generator in map(np.random.default_rng, range(100)):
        age, rare = generator.normal(size=1000), generator.random(1000) < 0.02
        chances = np.clip(0.5 + age / 2, 0, 1)
        action = generator.random(1000) < chances
        arrays = {"action": action, "propensity": np.where(action, chances, 1 - chances)}
        log = jb.read_log(arrays | {"reward": age, "age": age, "rare": rare}, covariates="age,rare")
        dropped += len(log.covariate_labels) < 2
    assert dropped <= 2


@pytest.mark.parametrize("kinds", [1, 4, 400, 20_000])
def test_contexts_and_clicks_may_repeat_by_chance(kinds):
    generator = np.random.default_rng(kinds)
    contexts = generator.normal(size=(kinds, 2, 2))[generator.integers(kinds, size=3000)]
    best, greedy = contexts[:, 0, 0] > 0, generator.random(3000) < 0.9
    arrays = {"context": contexts, "action": best == greedy, "reward": greedy}
    assert jb.read_log(arrays | {"propensity": np.where(greedy, 0.9, 0.1)}).warnings == []
