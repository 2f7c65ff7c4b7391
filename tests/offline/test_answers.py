"""Effects, predictions, patterns and advice: against known truths, and on logs that go wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jaxbandit as jb
from experiments.gauntlet.worlds import WORLDS
from jaxbandit import Status

from ..logs.samples import planted, public_data, simulate
from ..problems import assert_mean, assert_rate
from .test_glm import ROUNDS, UNITS, logged

DISTINCT = planted(2) * np.array([1.5, 1.0, 0.6])


def warned(analysis, words):
    return [warning for warning in analysis.warnings if words in warning]


@pytest.fixture(scope="module")
def replications():
    """Analyses of 0/1 rewards whose noise a person shares, with each round's mean exact."""
    found = []
    for seed in range(80):
        log, generator = logged(seed=seed, count=3000), np.random.default_rng([1, seed])
        scores = np.sum(log["context"] * DISTINCT[log["action"]], axis=(1, 2)) + log["action"]
        shared = generator.normal(size=(UNITS, 2))[log["person"], log["action"]]
        noise = stats.norm.cdf(0.5 * shared + 0.75**0.5 * generator.normal(size=3000))
        found.append(
            jb.analyze(log | {"reward": noise < expit(scores)}, link="logit", unit="person")
        )
    return found


def assert_standard(estimates, truth):
    """Errors over standard errors have mean 0 and a spread of 1, to 3.5 Monte Carlo errors.

    The jackknife is meant to err on the wide side, so the variance may be a tenth lower besides.
    """
    scores = np.array([(x.value - truth) / x.stderr for x in estimates]).reshape(len(estimates), -1)
    assert np.all(np.abs(scores.mean(axis=0)) < 3.5 / len(scores) ** 0.5)
    squares = np.mean(scores**2, axis=1)
    assert -0.1 - 3.5 * stats.sem(squares) < squares.mean() - 1 < 3.5 * stats.sem(squares)


def test_effects_and_policy_values_allow_for_units(replications):
    contexts = logged(count=400_000)["context"]
    values = expit(np.einsum("aij,nij->na", DISTINCT, contexts) + np.arange(2)).mean(axis=0)
    assert_standard([x.effects for x in replications], values[1] - values[0])
    assert_standard([x.policy_values["always 1"].doubly_robust for x in replications], values[1])


def test_entries_and_predictions_are_centred_and_scaled(replications):
    assert np.mean([x.rank == [2, 2] for x in replications]) > 0.9
    assert_standard([x.entries for x in replications], DISTINCT)
    context = np.linspace(-0.5, 0.5, 12).reshape(4, 3)
    assert_standard(
        [x.predict(context, arm=0) for x in replications], expit(np.sum(context * DISTINCT[0]))
    )


def test_patterns_are_centred_and_scaled(replications):
    left, values, right = np.linalg.svd(DISTINCT[1] - DISTINCT[0])
    sign = np.sign(max(left[:, 0], key=abs))
    found = [x.factors(arm=1, baseline=0) for x in replications]
    for side, truth in enumerate((values[0], sign * left[:, 0], sign * right[0])):
        firsts = [jb.Estimate(x[side].value[0], x[side].stderr[0], 0) for x in found]
        assert_standard(firsts, truth)


def test_a_patterns_variance_is_that_of_its_derivative():
    found = jb.analyze(logged(matrices=5 * DISTINCT), rank=3)
    matrix, (values, rows, columns) = found.differences.value[0], found.factors(arm=1, baseline=0)

    def first(matrix):
        left, strengths, right = np.linalg.svd(matrix)
        sign = np.sign(left[:, 0] @ rows.value[0])
        return np.r_[strengths[0], sign * left[:, 0], sign * right[0]]

    steps = 1e-6 * np.eye(12).reshape(12, 4, 3)
    slopes = np.array([first(matrix + h) - first(matrix - h) for h in steps]).T / 2e-6
    expected = found.infer(slopes.reshape(-1, 4, 3), arm=1, baseline=0).stderr
    assert_allclose(np.r_[values.stderr[0], rows.stderr[0], columns.stderr[0]], expected, rtol=2e-3)
    assert_allclose(
        np.r_[values.value[0], rows.value[0], columns.value[0]], first(matrix), atol=2e-3
    )


def test_noise_raises_singular_values_and_that_is_taken_off():
    truth, scores = planted(1, shape=(16, 16))[[0, 0]], []
    for seed in range(40):
        found = jb.analyze(
            simulate(seed, 1600, truth, sigma=1.3, mean=0, epsilon=lambda t: 1), rank=1
        )
        scores += [
            (x.value[0] - 1) / x.stderr[0] for x in (found.factors(arm=a).values for a in (0, 1))
        ]
    assert abs(np.mean(scores)) < 3 * stats.sem(scores)


def test_singular_values_cover_when_they_are_tied():
    truth, scores = np.eye(4, 3)[None].repeat(2, 0) * [1, 1, 0], []
    for seed in range(60):
        found = jb.analyze(simulate(seed, 600, truth, mean=0, epsilon=lambda t: 1), rank=2)
        scores += [(x.value - 1) / x.stderr for x in (found.factors(arm=a).values for a in (0, 1))]
    assert_rate(np.ravel(np.abs(scores) < 1.96), 0.95)
    # Noise alone opens a gap of Rayleigh's law, with the mean sqrt(pi). A share exp(-1/2) stays.
    assert_mean(-np.diff(scores).ravel(), (np.pi / np.e) ** 0.5)


def test_the_interval_of_a_singular_value_that_noise_made_reaches_0():
    logs = map(WORLDS["zero matrices"].log, range(30))
    found = [x.factors(arm=arm).values for x in map(jb.analyze, logs) for arm in (0, 1)]
    covered = [x.value[0] < 1.96 * x.stderr[0] for x in found]
    assert np.mean(covered) > 0.95 - 3 * (0.95 * 0.05 / len(covered)) ** 0.5


def test_patterns_of_equal_strength_are_marked_and_not_reported():
    found = jb.analyze(simulate(matrices=planted(2) * np.array([0, 1])[:, None, None]))
    assert np.all(found.factors(arm=1).rows.status & Status.WEAK_SIGNAL)
    assert found.to_dict()["patterns"] == []


def test_without_contexts_the_effect_is_the_difference_in_means():
    log = {name: values for name, values in logged().items() if name in ("action", "reward")}
    found, (first, second) = (
        jb.analyze(log, propensity=0.5),
        (log["reward"][log["action"] == a] for a in (0, 1)),
    )
    variance = sum(x.var() * len(x) / (len(x) - 1) ** 2 for x in (first, second))
    assert_allclose(
        [found.effects.value, found.effects.stderr],
        [[second.mean() - first.mean()], [variance**0.5]],
    )
    assert found.predict(None, arm=1).value == pytest.approx(second.mean())
    assert found.entries.value.shape == (2, 0, 0) and "no contexts" in found.summary()
    with pytest.raises(ValueError, match="no patterns"):
        found.factors(arm=1)


def test_an_effect_allows_for_the_draw_of_the_contexts():
    log = logged()
    gains = np.tensordot(log["context"], planted(1)[0])
    found = jb.analyze(log | {"reward": log["action"] * gains + log["age"] / 1e4})
    assert_allclose(
        [found.effects.value[0], found.effects.stderr[0]],
        [gains.mean(), gains.std() / ROUNDS**0.5],
        atol=2e-4,
    )


def test_the_airbnb_experiment():
    settings = {"action": "guest_black", "reward": "yes", "unit": "cluster", "propensity": 0.5}
    plain, logit = (
        jb.analyze(public_data("airbnb.csv.gz"), link=x, **settings) for x in ("identity", "logit")
    )
    assert plain.effects.value == pytest.approx(-0.07961, abs=1e-5)
    assert 0.01702 < plain.effects.stderr < 1.05 * 0.01702
    assert logit.to_dict()["effects"][0]["on_link_scale"]["estimate"] == pytest.approx(
        -0.3227, abs=2e-4
    )


def test_costs_turn_the_advice_round():
    log = simulate(mean=0)
    gains, costs = jb.analyze(log), jb.analyze(log | {"reward": -log["reward"]}, minimise=True)
    assert gains.to_dict()["allocation"] == costs.to_dict()["allocation"]
    assert "done better" in gains.findings[-1] and "done better" in costs.findings[-1]
    value = jb.policy_value(log | {"reward": -log["reward"]}, "learnt", minimise=True).doubly_robust
    assert value.value == pytest.approx(-gains.policy_values["learnt"].doubly_robust.value)


def test_the_allocation_names_who_gains():
    log = logged()
    rewards = log["action"] * (log["context"][:, 2, 1] - 1) + log["age"] / 1000
    best, other = jb.analyze(log | {"reward": rewards}).to_dict()["allocation"]
    assert (other["arm"], other["high"][0], best["low"][0]) == (1, "(2, 1)", "(2, 1)")
    assert other["share"] == pytest.approx(np.mean(log["context"][:, 2, 1] > 1), abs=0.003)
    assert other["share"] - 0.01 < other["clear_share"] <= other["share"]
    alike = jb.analyze(log | {"reward": log["age"]}).to_dict()["allocation"]
    assert sum(share["clear_share"] for share in alike) < 0.5


def test_questions_go_by_label():
    log = logged() | {"row_labels": list("dcba"), "column_labels": [5, 6, 7]}
    found = jb.analyze(log | {"action": np.array(["old", "new"])[log["action"]]})
    target = pd.DataFrame(0.0, index=list("abcd"), columns=[7, 5, 6])
    target.loc["a", 7] = 1
    estimate = found.infer(target, arm="old")
    assert_allclose(
        [estimate.value, estimate.stderr],
        [found.entries.value[1, 3, 2], found.entries.stderr[1, 3, 2]],
    )
    assert found.predict(np.zeros((5, 2, 4, 3)), arm="new").stderr.shape == (5, 2)
    for call, cause in [
        (lambda: found.infer(target, arm=0), "arm must be one of 'new', 'old'"),
        (lambda: found.infer(target, arm="old", baseline="old"), "another arm"),
        (lambda: found.predict(np.zeros((3, 4)), arm="old"), "transposed"),
        (lambda: found.predict(np.full((4, 3), np.nan), arm="old"), "X must be finite"),
        (lambda: found.predict(target.rename({"a": "z"}), arm="old"), "each label of X"),
        (lambda: found.predict(target.rename({"a": "b"}), arm="old"), "more than once"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize(("link", "advice"), [("logit", "0 or 1"), ("log", "counts")])
def test_a_better_link_is_recommended_once_it_is_needed(link, advice):
    assert f'{advice}, for which link="{link}"' in jb.analyze(logged(link)).summary()
    assert "usually fits" not in jb.analyze(logged(link), link=link).summary()


def test_separation_gives_a_finite_fit_and_a_warning():
    log = logged("logit")
    rare = np.arange(ROUNDS) % 25 == 0
    for change, options in [
        ({"reward": log["context"][:, 0, 0] > 0}, {}),
        (
            {"reward": log["reward"] * ~rare, "site": np.where(rare, "b", "a")},
            {"covariates": "site"},
        ),
    ]:
        found = jb.analyze(log | change, link="logit", **options)
        assert np.isfinite(found.entries.value).all() and np.isfinite(found.effects.stderr).all()
        assert warned(found, "Arm 0, 1. Separation") and np.all(found.entries.status)
    assert not warned(jb.analyze(log, link="logit"), "Separation")


@pytest.mark.parametrize("link", ["identity", "logit", "log"])
def test_an_arm_with_no_successes_is_named(link):
    log = logged("logit")
    found = jb.analyze(log | {"reward": log["reward"] * log["action"]}, link=link)
    assert warned(found, "Arm 0. Its rewards never vary")
    assert "no interval for arm 1 against arm 0" in found.summary()
    assert len(jb.analyze(log | {"reward": 0 * log["reward"]}, link=link).warnings) == 1
    assert np.isfinite(found.entries.value).all() and np.isfinite(found.entries.stderr[1]).all()
    assert found.effects.stderr == np.inf and 0.3 < found.effects.value < 0.7


def test_few_units_get_students_t_and_a_warning():
    log = logged()
    found = jb.analyze(log | {"person": np.arange(ROUNDS) % 5}, unit="person")
    assert warned(found, "Arm 0, 1. Few units") and found.effects.status & Status.FEW_OBSERVATIONS
    effect, degrees = found.effects, found.effects.degrees_of_freedom
    assert 3.9 < degrees.item() <= 4
    assert_allclose(effect.conf_int(), stats.t.interval(0.95, degrees, effect.value, effect.stderr))
    assert_allclose(effect.p_value(), 2 * stats.t.sf(abs(effect.value / effect.stderr), degrees))
    assert_allclose(
        effect.p_value(alternative="less"), stats.t.cdf(effect.value / effect.stderr, degrees)
    )
    assert np.isinf(jb.analyze(log | {"person": log["action"]}, unit="person").effects.stderr)


def test_repeating_every_row_changes_no_standard_error_once_units_are_named():
    log = logged() | {"person": np.arange(ROUNDS)}
    repeated = {name: np.repeat(values, 4, axis=0) for name, values in log.items()}
    once, found = (jb.analyze(x, unit="person", rank=2) for x in (log, repeated))
    assert_allclose(found.differences.stderr, once.differences.stderr, rtol=1e-4)
    bare = [{name: x[name] for name in ("action", "reward", "person")} for x in (log, repeated)]
    bare = [jb.analyze(x, unit="person", propensity=0.5) for x in bare]
    assert_allclose(*(x.effects.stderr for x in bare), rtol=1e-4)
    for name in ("logged", "always 1"):
        assert found.policy_values[name].ipw.stderr == pytest.approx(
            once.policy_values[name].ipw.stderr
        )
    assert_allclose(jb.analyze(repeated, rank=2).differences.stderr, once.differences.stderr)


def test_neighbours_that_depend_on_each_other_are_noticed():
    def cured(log, **options):
        found = jb.analyze(log, **options)
        assert not warned(found, "neighbours")
        return any("stretches" in reason for reason in found.reasons)

    log = logged()
    by_person = {
        name: values[np.argsort(log["person"], kind="stable")] for name, values in log.items()
    }
    assert cured(by_person) and cured(log | {"day": log["person"]}, time="day")
    assert not cured(by_person, unit="person") and not cured(log)


def test_advice_is_never_what_was_done_already():
    log = logged(matrices=planted(1))
    unstated, given = (jb.analyze(log, rank=rank).summary() for rank in (None, 1))
    assert "with rank=1," in unstated and "rank=" not in given


def test_many_arms_are_warned_of_once():
    log = logged() | {"action": np.arange(ROUNDS) % 100, "propensity": np.full(ROUNDS, 0.01)}
    lines = jb.analyze(log).summary().splitlines()
    assert len(lines) < 25 and sum("does not show" in line for line in lines) == 1


def by_unit(seed, units=80, rounds=2000):
    """Each unit keeps one arm and one context, and no arm has any effect."""
    generator = np.random.default_rng(seed)
    people = generator.integers(units, size=rounds)
    contexts = generator.normal(size=(units, 4, 3))[people]
    rewards = (
        contexts[:, 0, 0] + generator.normal(size=units)[people] + generator.normal(size=rounds) / 2
    )
    actions = generator.integers(2, size=units)[people]
    return {"context": contexts, "action": actions, "reward": rewards, "person": people}


def test_a_learnt_policy_gets_no_credit_for_remembering_units():
    options = {"baseline": "uniform", "unit": "person", "propensity": 0.5}
    leads = [jb.policy_value(by_unit(seed), "learnt", **options) for seed in range(40)]
    values = [lead.doubly_robust.value for lead in leads]
    assert abs(np.mean(values)) < 3 * stats.sem(values)
    assert not any("no chance" in warning for lead in leads for warning in lead.warnings)


def test_an_arm_with_two_units_widens_no_other_arms_intervals():
    log = by_unit(0)
    log["action"] = np.where(log["person"] < 2, 2, log["action"])
    first, second = jb.analyze(log, unit="person", propensity=0.5).effects.degrees_of_freedom
    assert first > 25 and second == 1


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_amounts_under_the_log_link_may_have_any_unit(scale):
    log = logged("log")
    log["reward"] = log["reward"] + 0.25
    expected, found = (
        jb.analyze(log | {"reward": x * log["reward"]}, link="log", rank=2)
        for x in (1, np.pi * scale)
    )
    assert_allclose(found.entries.conf_int(), expected.entries.conf_int(), atol=1e-5)
    assert_allclose(found.effects.value, np.pi * scale * expected.effects.value, rtol=1e-4)
    assert found.warnings == expected.warnings


def test_rare_levels_are_named():
    log = logged("logit")
    one = np.arange(ROUNDS) == log["action"].argmin()
    cases = [
        (log["person"] == 0, {"unit": "person"}, "Arm 0, 1, covariate 'site=b'. The coefficient"),
        (
            np.arange(ROUNDS) < 12,
            {"link": "logit"},
            "Arm 0, 1, covariate 'site=b'. The coefficient",
        ),
        (one, {}, "Arm 1, covariate 'site=b'. A level never occurs"),
    ]
    for rare, options, words in cases:
        found = jb.analyze(
            log | {"site": np.where(rare, "b", "a")}, covariates="age,site", **options
        )
        assert warned(found, words)
        assert found.covariates.status[:, 1].all() and not found.covariates.status[:, 0].any()


def test_contexts_of_one_row_have_a_pattern():
    for seed in range(8):
        found = jb.analyze(simulate(seed, matrices=planted(1, shape=(1, 3)) * [[[1]], [[3]]]))
        (pattern,) = found.to_dict()["patterns"]
        assert pattern["rows"]["estimate"] == pytest.approx(1)
