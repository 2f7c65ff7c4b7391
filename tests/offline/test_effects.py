"""Effects rest on the design: right where the model is wrong, and short where it holds."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import jaxbandit as jb
from jaxbandit import Status
from jaxbandit._offline.means import Groups, Mean, total

from ..logs.samples import simulate
from ..problems import assert_mean, assert_rate


def drawn(generator, chances):
    actions = 1 * (generator.random(len(chances)) < chances)
    return {"action": actions, "propensity": np.where(actions, chances, 1 - chances)}


def lead(log, **options):
    return jb.policy_value(log, {1: 1}, baseline={0: 1}, **options).doubly_robust


def assert_covers(estimates, truth):
    low, high = np.transpose([x.conf_int() for x in estimates])
    assert_mean([x.value for x in estimates], truth)
    assert_rate((low < truth) & (truth < high), 0.95)


@pytest.mark.parametrize("options", [{}, {"unit": "person"}, {"link": "log"}])
def test_an_effect_is_the_lead_of_one_fixed_policy_over_another(options):
    log = simulate(rounds=800)
    log |= {"person": np.arange(800) % 90, "reward": np.exp(log["reward"] / 4)}
    effect, expected = jb.analyze(log, **options).effects, lead(log, **options)
    assert_allclose(np.ravel(effect.conf_int()), expected.conf_int(), rtol=1e-12)


def test_a_policy_may_follow_what_the_model_misses():
    found = []
    for generator in map(np.random.default_rng, range(100)):
        contexts = generator.normal(size=(600, 2, 2))
        missed = np.sign(contexts[:, 0, 1] * contexts[:, 1, 0])
        rewards = contexts[:, 0, 0] + missed / 2 + generator.normal(size=600)
        log = drawn(generator, 0.5 + 0.35 * missed)
        found.append(lead(log | {"context": contexts, "reward": rewards}))
    assert_covers(found, 0)


def test_levels_without_a_click_bias_nothing():
    found = []
    for generator in map(np.random.default_rng, range(30)):
        regions = generator.integers(25, size=4000)
        log = drawn(generator, np.full(4000, 0.1)) | {"region_id": regions}
        log["reward"] = generator.random(4000) < 0.01 + regions / 600
        found.append(lead(log, link="logit", covariates="region_id"))
    assert_mean([x.value for x in found], 0)
    assert np.mean([x.stderr for x in found]) < 1.1 * (0.03 * 0.97 * (1 / 400 + 1 / 3600)) ** 0.5


def test_covariates_shorten_a_small_experiment_as_much_as_least_squares_would():
    found, names = [], ["a", "b", "c"]
    for generator in map(np.random.default_rng, range(100)):
        log, before = drawn(generator, np.full(150, 0.5)), generator.normal(size=(3, 150))
        log["reward"] = 2 * before.sum(axis=0) + log["action"] + generator.normal(size=150)
        found.append(lead(log | dict(zip(names, before, strict=True)), covariates=names))
    assert_covers(found, 1)
    # Without the covariates it would be 3.6 times this.
    assert np.median([x.stderr for x in found]) < 1.1 * 2 / 150**0.5


def test_many_useless_covariates_leave_an_interval_as_it_was():
    ratios, names = [], [f"z{place}" for place in range(25)]
    for generator in map(np.random.default_rng, range(10)):
        log = drawn(generator, np.full(150, 0.5)) | {"reward": generator.normal(size=150)}
        useless = dict(zip(names, generator.normal(size=(25, 150)), strict=True))
        ratios.append(lead(log | useless, covariates=names).stderr / lead(log).stderr)
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)


def test_rounds_without_a_choice_are_no_part_of_an_effect():
    generator, chosen = np.random.default_rng(0), np.arange(1000) % 2 == 0
    log = drawn(generator, chosen / 2) | {"reward": 3 * chosen + generator.normal(size=1000)}
    found, alone = (jb.analyze(x).effects for x in (log, {k: v[chosen] for k, v in log.items()}))
    assert abs(found.value - alone.value) < 0.5 * alone.stderr and found.status == 0


def autocorrelated(seed, rounds=2000):
    generator = np.random.default_rng(seed)
    noise = lfilter([0.6], [1, -0.8], generator.normal(size=rounds + 50))[50:]
    log = drawn(generator, np.full(rounds, 0.5))
    return log | {"reward": log["action"] + noise}


@pytest.mark.parametrize("unit", [None, "person"])
def test_a_value_covers_under_autocorrelated_noise(unit):
    people = {"person": np.arange(2000) % 300}
    found = [
        jb.policy_value(autocorrelated(seed) | people, {1: 1}, unit=unit) for seed in range(150)
    ]
    assert_covers([x.doubly_robust for x in found], 1)
    assert "stretches" in found[0].summary() and not any(x.warnings for x in found)


def test_dependence_is_cured_in_the_fit_too_and_said_without_a_warning():
    found = jb.analyze(autocorrelated(0))
    assert found.warnings == [] and sum("stretches" in x for x in found.reasons) == 2
    # A mean of 2,000 such terms has 9 times the variance, and an arm plays half of them.
    assert found.intercept.stderr == pytest.approx([(10 / 2000) ** 0.5] * 2, rel=0.4)
    assert found.effects.status == 0 == found.policy_values["logged"].doubly_robust.status


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.integers(3, 30))
def test_the_variance_is_that_of_leaving_each_unit_out(seed, count):
    generator = np.random.default_rng(seed)
    values, weights = generator.normal(size=(2, 60)), generator.exponential(size=(2, 60))
    units = generator.permutation(60) % count

    def difference(kept):
        return np.subtract(*np.average(values[:, kept], 1, weights[:, kept]))

    means = [[Mean(*side)] for side in zip(values, weights, strict=True)]
    found, whole = (
        total(means, (1, -1), Groups(units, None), Status.OK, None),
        difference(units >= 0),
    )
    changes = [difference(units != unit) - whole for unit in range(count)]
    assert_allclose([found.value, found.stderr], [whole, np.linalg.norm(changes)])


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_no_rate_leaves_0_to_1(link):
    generator = np.random.default_rng(0)
    log = drawn(generator, np.full(200, 0.3)) | {"context": generator.normal(size=(200, 2, 2))}
    found = jb.analyze(log | {"reward": np.arange(200) % 25 > 0}, link=link)
    rates = [found.predict(50 * log["context"], arm=1)]
    for value in found.policy_values.values():
        rates += value.ipw, value.self_normalised, value.doubly_robust
    ends = np.concatenate([np.ravel([x.value, *x.conf_int()]) for x in rates])
    assert (ends.min(), ends.max()) == (0, 1)


def test_memory_does_not_grow_with_units_times_policies():
    def peak(arms):
        generator = np.random.default_rng(0)
        log = {"action": generator.integers(arms, size=20_000), "person": np.arange(20_000)}
        log["reward"] = generator.normal(size=20_000)
        log = jb.read_log(log, propensity=1 / arms, unit="person")
        tracemalloc.start()
        jb.analyze(log)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(2)  # What is imported on the way would count.
    assert peak(12) < 2 * peak(2)
