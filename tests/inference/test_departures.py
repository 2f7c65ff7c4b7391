"""Drift, dependence, curves and heavy tails are named, on the answers that they spoil."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb
from experiments.gauntlet.worlds import WORLDS
from experiments.tables import covers
from jaxbandit import Status

from ..problems import (
    KEY,
    METHODS,
    assert_mean,
    findings,
    new_state,
    quick_rollout,
    rounds,
    unit_target,
    world,
)
from ..storage.saved_states import FOLDER


def played(name, method="streaming", seed=0, **settings):
    Xs, _, ys = WORLDS[name].sample(seed)
    state = new_state(method, jb.Environment(np.float32(WORLDS[name].truth)), **settings)
    return quick_rollout(state, Xs, ys, jax.random.key(seed))[0]


@pytest.mark.parametrize(
    ("name", "method", "spoils_entries"),
    [
        ("M fades from 1.25 to 0.75", "paper", True),
        ("M grows from 0.75 to 1.25", "newton", True),
        ("the level rises by 1", "newton", True),  # The contexts in which it is played move too.
        ("arm 1's level jumps by 1 half way", "newton", True),
        ("noise with autocorrelation 0.8", "paper", False),
        *(("the reward gains (s^2 - 2) / 2", method, True) for method in METHODS),
        ("2% of cells are not zero", "streaming", True),
    ],
)
def test_a_departure_is_named_on_just_the_answers_that_it_spoils(name, method, spoils_entries):
    state, cause = played(name, method), WORLDS[name].cause
    assert (cause in findings(jb.optimal_value(state))) == (cause != Status.DEPENDENT_ROUNDS)
    assert (cause in findings(jb.entries(state, arm=1))) == spoils_entries
    assert cause.messages[0] in repr(jb.diagnose(state))
    if method == "newton":
        assert cause in findings(jb.intercept(state, arm=1))
    if cause == Status.DEPENDENT_ROUNDS:
        assert Status.RANK_TOO_LOW not in findings(jb.diagnose(state))


def test_like_neighbours_are_allowed_for_in_the_answers_that_they_bear_on():
    name = "noise with autocorrelation 0.8"
    states = [played(name, "newton", seed) for seed in range(12)]
    found = [jb.diagnose(state) for state in states]
    assert_mean([x.inflation for x in found], (1 + 0.8) / (1 - 0.8))
    assert "Like neighbours multiply" in repr(found[0])
    assert not any(Status.DEPENDENT_ROUNDS in findings(x) for x in found)
    plain = played("as assumed", "newton")
    entries, level = (
        np.mean(ask(states[0], arm=1).stderr / ask(plain, arm=1).stderr)
        for ask in (jb.entries, jb.intercept)
    )
    assert_allclose([entries, level], [1, found[0].inflation ** 0.5], rtol=0.2)


def test_the_published_variance_is_doubted_and_not_changed_when_rounds_come_in_runs():
    state = played("people with ten rounds in a row", "paper")
    assert Status.DEPENDENT_ROUNDS in findings(jb.entries(state, arm=1))
    assert jb.diagnose(state).inflation is None


@pytest.mark.parametrize("method", ["streaming", "newton"])
def test_entries_cover_when_contexts_and_noise_come_in_runs(method):
    world = WORLDS[name := "people with ten rounds in a row"]
    found = (jb.entries(played(name, method, seed), arm=1) for seed in range(12))
    covered = [covers(x, world.truth[1]).mean() for x in found]
    assert np.mean(covered) > 0.95 - 3 * np.std(covered) / len(covered) ** 0.5


def test_a_trend_in_the_level_spares_the_entries_of_streaming_with_intercepts():
    state = played("the level rises by 1", intercept=True)
    assert Status.DRIFT in findings(jb.optimal_value(state))
    assert Status.DRIFT not in findings(jb.entries(state, arm=1))


def test_the_measurements_are_those_of_the_world():
    found = jb.diagnose(played("noise with autocorrelation 0.8", "paper"))
    assert 0.65 < found.autocorrelation < 0.85  # The learner's own errors dilute it.
    assert f"The correlation is {found.autocorrelation:.2f}." in repr(found)


def test_clicks_that_are_reported_before_their_absence_are_not_dependent_rounds():
    (Xs, ys), generator = rounds(world(sigma=3.0)), np.random.default_rng(0)
    actions = generator.integers(2, size=len(ys))
    clicks = np.float32(ys[np.arange(len(ys)), actions] > 3)
    order = np.lexsort([-clicks, np.arange(len(ys)) // 100])
    log = Xs[order], actions[order], clicks[order], np.full(len(ys), 0.5)
    found = jb.diagnose(jb.replay(new_state("streaming"), *log)[0])
    assert found.autocorrelation > 0.3 and found.inflation == 1


def test_a_level_that_the_model_lacks_is_found():
    state = jb.rollout(new_state("streaming"), *rounds(world(sigma=0.5, intercepts=1.0)), KEY)[0]
    assert Status.NOT_LINEAR in findings(jb.entries(state, arm=1))


@pytest.mark.parametrize("method", ["paper", "streaming", "newton"])
def test_a_world_that_keeps_the_assumptions_is_seldom_doubted(method):
    names = ("as assumed", "little noise", "equal arms", "skewed noise", "heavy-tailed noise")
    doubted = [
        jb.diagnose(played(x, method, seed)).status != 0 for x in names for seed in range(15)
    ]
    assert np.mean(doubted) < 0.03 + 4 * (0.03 * 0.97 / len(doubted)) ** 0.5


def test_a_poor_start_is_not_drift():
    state = played("as assumed", "paper", start=0.6 * world().matrices)
    assert Status.DRIFT not in findings(jb.diagnose(state))


def test_a_target_along_the_learners_error_is_flagged_and_others_are_not():
    truth = np.asarray(world().matrices)
    state = jb.rollout(new_state("paper", start=0.85 * truth), *rounds(), KEY)[0]
    assert Status.NOT_CONVERGED in findings(jb.infer(state, truth[1], arm=1))
    assert jb.infer(state, unit_target(), arm=1).status == 0


def test_the_stretches_hold_the_latest_rounds_in_the_order_of_time():
    state, info = jb.rollout(new_state("streaming"), *rounds(), KEY)
    played, patience = np.asarray(info.action) == 1, 2 * 24 + 30
    counted = np.flatnonzero(played & (np.cumsum(played) > patience + 30))
    ends = np.searchsorted(counted + 1, 2048 / 2 ** (np.arange(16, -1, -1) / 4), "right")
    assert_allclose(state.sums.watched.sums.steps[0, :, 1, 0, 0, 0], np.diff(ends))


def test_the_checks_of_a_state_from_the_first_release_begin_when_it_is_loaded():
    state = jb.load(FOLDER / "streaming-1.npz")
    Xs, ys = rounds()
    assert jb.diagnose(state).drift.max() == 0
    trend = np.linspace(0, 2, len(ys), dtype=ys.dtype)[:, None]
    assert Status.DRIFT in findings(jb.diagnose(jb.rollout(state, Xs, ys + trend, KEY)[0]))
