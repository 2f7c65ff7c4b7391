"""`analyze`: its numbers against plain NumPy and known truths, and the choices that it makes."""

import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm

import jaxbandit as jb
from jaxbandit._logs import source
from jaxbandit._logs.example import play
from jaxbandit._offline import replaying

from ..logs.samples import columns, planted, simulate


def unequal(contexts):
    return 0.1 + 0.3 * contexts[:, 0, 0] ** 2


ARRAYS = simulate(sigma=unequal)


@pytest.fixture(scope="module")
def analysis():
    return jb.analyze(ARRAYS)


def clicks(seed, rounds):
    """For normal contexts, the best linear fit to Phi(<M, X> - 1) is M phi(1 / s) / s, s^2 = 2."""
    generator = np.random.default_rng(seed)
    contexts = generator.normal(size=(rounds, 4, 3))
    chances = norm.cdf(np.einsum("aij,nij->na", planted(), contexts) - 1)
    return play(
        contexts, 1.0 * (generator.random(chances.shape) < chances), lambda t: 0.3, generator
    )


@pytest.mark.parametrize("method", ["glm", "gram"])
@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
def test_full_rank_is_weighted_least_squares_with_the_leverage_sandwich(method, power, monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 300)
    found = jb.analyze(ARRAYS, rank=3, weight_power=power, method=method)
    for arm in (0, 1):
        pulls = ARRAYS["action"] == arm
        design = np.column_stack([ARRAYS["context"][pulls].reshape(-1, 12), np.ones(pulls.sum())])
        weighted = design.T * ARRAYS["propensity"][pulls] ** -power
        solver, rewards = np.linalg.solve(weighted @ design, weighted), ARRAYS["reward"][pulls]
        unseen = (rewards - design @ solver @ rewards) / (1 - np.sum(design * solver.T, axis=1))
        for field, expected in (
            ("value", solver @ rewards),
            ("stderr", np.linalg.norm(solver * unseen, axis=1)),
        ):
            both = np.append(
                getattr(found.entries, field)[arm], getattr(found.intercept, field)[arm]
            )
            np.testing.assert_allclose(both, expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.differences.stderr[0], np.hypot(*found.entries.stderr))


def test_the_choices_are_made_from_the_data_and_explained(analysis):
    assert (analysis.method, analysis.rank, analysis.weight_power) == ("glm", [1, 1], 0.5)
    assert [reason.split()[0] for reason in analysis.reasons[:3]] == ["Method", "No", "Weight"]
    mixed = np.stack([planted(2)[0], planted(1)[1], planted(3)[0]])
    found = jb.analyze(simulate(rounds=4000, matrices=mixed, mean=0))
    assert (found.rank, found.warnings) == ([2, 1, 3], [])
    assert found.verdict in found.summary()


def test_intervals_cover_under_noise_that_varies_with_the_context():
    covered, switched = [], 0
    for seed in range(60):
        found = jb.analyze(simulate(seed, sigma=unequal))
        assert np.isfinite(found.entries.stderr).all()
        covered.append(np.abs(found.entries.value - planted()) < 1.96 * found.entries.stderr)
        switched += found.weight_power == 1
    means = np.mean(covered, axis=(1, 2, 3))
    assert abs(means.mean() - 0.95) < 3 * means.std() / 60**0.5
    # The entry that sets the noise is where a variance for equal noise falls short.
    assert np.mean(covered, axis=(0, 1))[0, 0] > 0.95 - 3 * (0.95 * 0.05 / 120) ** 0.5
    assert switched <= 60 * 0.02 + 3 * (60 * 0.02) ** 0.5


def test_clicks_switch_to_the_best_linear_fit_over_all_contexts():
    log = jb.read_log(clicks(0, 40_000))
    truth = planted() * norm.pdf(2**-0.5) / 2**0.5
    found, forced = jb.analyze(log), jb.analyze(log, weight_power=0.5)
    assert found.weight_power == 1
    assert "not linear" in found.warnings[0] and "best linear fit" in found.warnings[0]
    assert "depends on the logging policy" in forced.warnings[0]
    errors = [np.abs(x.entries.value - truth) / x.entries.stderr for x in (found, forced)]
    assert errors[0].max() < 3.5 < errors[1].max()


def test_a_rank_that_the_data_refute_is_not_assumed():
    log = jb.read_log(simulate(matrices=planted(2)))
    found, plain = jb.analyze(log, rank=1), jb.analyze(log)
    assert (found.rank, found.warnings) == ([1, 1], [])
    assert any("refute that rank for arm 0, 1" in reason for reason in found.reasons)
    np.testing.assert_allclose(found.entries.conf_int(), plain.entries.conf_int(), atol=1e-4)


def test_frames_and_labels_give_the_same_analysis(analysis):
    table = columns(ARRAYS | {"action": np.array(["old", "new"])[ARRAYS["action"]]})
    for frame in (pd.DataFrame(table), pl.DataFrame(table).rename({"reward": "spend"})):
        found = jb.analyze(frame, baseline="old", reward=frame.columns[1])
        assert (found.arms, found.compared) == (["new", "old"], ["new"])
        np.testing.assert_allclose(found.entries.value[::-1], analysis.entries.value)
        np.testing.assert_allclose(found.differences.value, analysis.differences.value)


def test_pixels_and_large_rewards_only_change_the_units():
    pixels = np.clip(np.round(100 + 30 * ARRAYS["context"]), 0, 255).astype(np.uint8)
    small = jb.analyze(ARRAYS | {"context": (pixels - 100.0) / 30})
    large = jb.analyze(ARRAYS | {"context": pixels, "reward": 50_000 + 9000 * ARRAYS["reward"]})
    assert (large.rank, len(large.warnings)) == (small.rank, len(small.warnings))
    np.testing.assert_allclose(large.entries.value, 300 * small.entries.value, rtol=1e-5)
    np.testing.assert_allclose(large.entries.stderr, 300 * small.entries.stderr, rtol=1e-5)


def test_an_arm_with_too_few_rounds_has_no_intervals_and_spoils_no_other(analysis):
    log = {name: np.concatenate([values, values[:3]]) for name, values in ARRAYS.items()}
    log["action"][-3:] = 2
    found = jb.analyze(log)
    assert "Too few rounds: arm 2 has 3" in found.warnings[0]
    assert np.all(found.entries.stderr[2] == np.inf)
    assert "does not show whether 2 and 0" in found.findings[1]
    np.testing.assert_allclose(found.entries.stderr[:2], analysis.entries.stderr)


@pytest.mark.parametrize("rounds", [2, 40])
def test_a_tiny_log_is_not_trusted(rounds):
    log = {name: values[:rounds] for name, values in ARRAYS.items()}
    found = jb.analyze(log | {"action": np.arange(rounds) % 2})
    assert found.summary().count("Warning") == 1 and "Rely on no answer" in found.summary()
    assert np.all(found.entries.status != 0)


def test_a_constant_reward_gives_no_interval():
    found = jb.analyze(ARRAYS | {"reward": np.full(2000, 3.3)})
    assert np.all(found.entries.stderr == np.inf)
    assert any("never vary" in warning for warning in found.warnings)


def test_streaming_takes_over_where_glm_has_no_room(monkeypatch):
    log = simulate(rounds=5000, mean=0)
    efficient = jb.analyze(log, weight_power=1)
    monkeypatch.setattr(sys.modules["jaxbandit._offline.analyze"], "MAX_PARAMETERS", 5)
    found = jb.analyze(log)
    assert (found.method, found.rank) == ("streaming", [1, 1])
    assert np.all(np.abs(found.entries.value - planted()) < 4 * found.entries.stderr)
    assert np.all(found.entries.stderr < 2 * efficient.entries.stderr)
    for ask in (lambda x: x.effects, lambda x: x.predict(np.ones((4, 3)), arm=1, baseline=0)):
        assert abs(ask(found).value - ask(efficient).value) < 3 * ask(found).stderr
        assert 0.7 < ask(found).stderr / ask(efficient).stderr < 2
    assert any("not isotropic" in warning for warning in jb.analyze(simulate(rounds=5000)).warnings)
    with pytest.raises(ValueError, match="would have 6 parameters"):
        jb.analyze(ARRAYS, method="glm")


def test_gram_refuses_contexts_that_it_has_no_room_for():
    with pytest.raises(ValueError, match="under 4,096 entries"):
        jb.analyze(
            {"context": np.ones((4, 90, 90)), "action": [0, 1] * 2, "reward": range(4)},
            propensity=0.5,
            method="gram",
        )


def test_paper_starts_itself_in_any_unit_and_asks_double_precision_of_the_cpu(monkeypatch):
    devices, replay = [], replaying.replay

    def watched(*arguments):
        devices.append(jax.config.jax_default_device)
        return replay(*arguments)

    monkeypatch.setattr(replaying, "replay", watched)
    log = simulate(rounds=5000, mean=0, sigma=0.1)
    log["reward"] = 1000 * (log["reward"] - log["action"] / 4)
    found = jb.analyze(log, method="paper")
    assert {device.platform for device in devices} == {"cpu"}
    assert (found.rank, found.intercept) == ([1, 1], None)
    assert np.all(np.abs(found.entries.value - 1000 * planted()) < 4 * found.entries.stderr)
    assert found.entries.stderr.max() < 20


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ({}, {"rank": 4}, "at most 3"),
        ({}, {"rank": "full"}, "rank must be"),
        ({}, {"method": "lasso"}, "method must be one of"),
        ({}, {"weight_power": 2}, r"weight_power must be in \[0, 1\]"),
        ({}, {"level": 95}, r"level must be in \(0, 1\)"),
        ({}, {"baseline": "control"}, "baseline must be one of 0, 1"),
        ({}, {"propensity": 1.2}, r"propensity must be in \(0, 1\]"),
        ({"action": np.zeros(2000)}, {}, "from 2 to 100 arms, but dict has 1"),
        ({"action": np.arange(2000) % 101}, {}, "from 2 to 100 arms"),
        ({"context": np.zeros((2000, 0, 0))}, {"method": "streaming"}, "has no contexts"),
        ({}, {"link": "probit"}, "link must be one of identity, logit, log"),
        ({}, {"link": "log"}, "log link needs rewards of 0 or more, but data row"),
        ({"reward": np.arange(2000) % 3}, {"link": "logit"}, "0 to 1, but data row 3 .* has 2"),
        ({"reward": np.arange(2000) % 2}, {"link": "logit", "method": "paper"}, "the logit link"),
    ],
)
def test_bad_settings_are_refused(change, settings, cause):
    with pytest.raises(ValueError, match=cause):
        jb.analyze(ARRAYS | change, **settings)
