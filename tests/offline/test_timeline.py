"""A log's changes are dated, a period can be analysed alone, and false propensities are found."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit import Status
from jaxbandit._cli import app

from ..problems import assert_mean, findings

ROUNDS, CHANGE = 3000, 1800


def log(seed=0, size=1.0, level=0.0, chance=0.5, shape=(4, 3)):
    """Arm 1's matrix and level change after `CHANGE` rounds. It has `chance` where x > 0."""
    generator, later = np.random.default_rng(seed), np.arange(ROUNDS) >= CHANGE
    Xs = generator.normal(size=(ROUNDS, *shape))
    chances = np.where(Xs[:, 1, 1] > 0, chance, 1 - chance)
    actions = 1 * (generator.random(ROUNDS) < chances)
    means = Xs[:, 0, 0] * np.where(later & actions, size, 1) + level * later * actions
    rounds = {
        "context": Xs,
        "action": actions,
        "propensity": np.where(actions, chances, 1 - chances),
    }
    return rounds | {"reward": means + generator.normal(size=ROUNDS) / 2}


@pytest.mark.parametrize("change", [{"size": 1.5}, {"level": -0.5}])
def test_a_change_is_dated_and_marks_only_the_answers_that_it_spoils(change):
    found = jb.analyze(log(**change))
    (told,) = found.to_dict()["changes"]
    assert (told["arm"], told["in_matrix"]) == (1, "size" in change)
    assert abs(told["round"] - CHANGE) < 60 and f"round {told['round']:,}" in found.warnings[0]
    assert (found.entries.status[:, 0, 0] == [0, Status.DRIFT * told["in_matrix"]]).all()
    assert Status.DRIFT in findings(found.effects) & findings(found.policy_values["always 1"].ipw)


def test_a_level_that_moves_with_the_policy_does_not_pass_for_a_slope():
    """After the change arm 1 pays more, and is played where an entry with no effect is high."""

    def standardised_slope(seed):
        early, late = (log(seed, level=1.0, chance=chance) for chance in (0.5, 0.9))
        found = jb.analyze({x: np.concatenate([early[x][:CHANGE], late[x][CHANGE:]]) for x in late})
        return found.entries.value[1, 1, 1] / found.entries.stderr[1, 1, 1]

    assert abs(sum(map(standardised_slope, range(8)))) < 4 * 8**0.5


def test_a_period_is_analysed_as_if_it_were_the_whole_log():
    whole = log(size=1.5) | {"person": np.arange(ROUNDS) // 5}
    part = jb.analyze(whole, unit="person", period=(CHANGE, None))
    alone = jb.analyze({key: x[CHANGE:] for key, x in whole.items()}, unit="person")
    assert (part.rounds, part.units, part.warnings) == (1200, 240, [])
    assert_allclose(part.entries.value, alone.entries.value, atol=1e-6)
    assert_allclose(part.effects.stderr, alone.effects.stderr, rtol=1e-6)
    for period, message in (((5000, None), "holds 0 of 3,000"), ("late", "such as")):
        with pytest.raises(ValueError, match=message):
            jb.analyze(whole, period=period)


def test_the_command_takes_a_period_and_its_report_shows_the_effect_over_time(tmp_path):
    np.savez(path := tmp_path / "log.npz", **log(level=1.0))
    options = ["analyze", str(path), "--json", "--period", "1000:", "--out", str(tmp_path)]
    (course,) = json.loads(CliRunner().invoke(app, options).stdout)["effects_over_time"]
    errors = np.array(course["estimate"]) - (np.array(course["last_round"]) > CHANGE - 1000)
    assert np.all(np.abs(errors) < 4 * np.array(course["stderr"]))
    assert "Effects over time" in (tmp_path / "report.html").read_text()


def test_propensities_that_the_contexts_contradict_spoil_the_policy_values_alone():
    found = jb.analyze(log(chance=0.85) | {"propensity": np.full(ROUNDS, 0.5)})
    assert "predict the arm better than the propensities allow" in found.warnings[0]
    assert found.policy_values["always 1"].ipw.status == Status.FOREIGN_PROPENSITIES
    assert found.policy_values["logged"].ipw.status == 0 == found.entries.status.max()


def test_a_constant_entry_does_not_hide_that_the_contexts_foretell_the_arm():
    rounds = log(chance=0.85) | {"propensity": np.full(ROUNDS, 0.5)}
    rounds["context"][:, -1, -1] = 0.1
    assert "predict the arm better" in jb.read_log(rounds).warnings[0]


def test_honest_logs_raise_no_alarm():
    scores = []
    for seed in range(12):
        found = jb.analyze(log(seed, chance=0.85, shape=(8, 6)), rank=1).to_dict()
        assert not found["changes"] and not any("propensities" in x for x in found["warnings"])
        (course,) = found["effects_over_time"]
        scores += list(course["estimate"] / course["stderr"])
    assert_mean(np.square(scores), 1)
