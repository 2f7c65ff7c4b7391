"""Each check finds its own fault, and leaves a healthy run alone."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import Status

from ..problems import DEBIASED, KEY, METHODS, ROUNDS, findings, finished, new_state, rounds, world

pytestmark = pytest.mark.parametrize("method", METHODS)


def with_contexts(method, change):
    Xs = change(rounds()[0]).astype(np.float32)
    ys = np.einsum("tij,aij->ta", Xs, world().matrices)
    return jb.rollout(new_state(method), Xs, ys + 0.1 * rounds(seed=1)[0][:, 0, :2], KEY)[0]


def logged_by_another(method, propensity=0.5):
    Xs, ys = rounds()
    actions = (np.random.default_rng(0).random(ROUNDS) < propensity).astype(np.int32)
    rewards, propensities = (
        ys[np.arange(ROUNDS), actions],
        np.where(actions, propensity, 1 - propensity),
    )
    return jb.replay(new_state(method), Xs, actions, rewards, propensities)[0]


def correlated(Xs):
    return np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(8), range(8)))) @ Xs


def assert_found(finding, state):
    diagnosis = jb.diagnose(state)
    assert finding in findings(diagnosis) and not diagnosis.ok
    assert finding.messages[0] in repr(diagnosis)
    assert finding.messages[0] in jb.entries(state, arm=1, baseline=0).summary()


@pytest.mark.parametrize(
    ("build", "finding"),
    [
        (lambda m: finished(m, world((1.0, 1.0, 1.0))), Status.RANK_TOO_LOW),
        (lambda m: logged_by_another(m, 0.01 if m in DEBIASED else 0.025), Status.FEW_OBSERVATIONS),
    ],
)
def test_a_fault_is_found_and_printed_with_the_interval(method, build, finding):
    assert_found(finding, build(method))


def test_a_direction_that_noise_could_have_made_is_not_relied_on_except_as_published(method):
    state = finished(method, world((1.0, 0.001)))
    if method == "paper":
        assert_found(Status.WEAK_SIGNAL, state)
    else:
        assert jb.diagnose(state).ok and np.all(jb.diagnose(state).share == 1)


def test_another_policys_log_is_a_fault_where_the_fit_relies_on_its_own(method):
    if method not in DEBIASED:
        assert jb.diagnose(logged_by_another(method)).ok
    else:
        assert_found(Status.FOREIGN_PROPENSITIES, logged_by_another(method))


@pytest.mark.parametrize("change", [correlated, lambda Xs: Xs + 0.3, lambda Xs: Xs * 0.9])
def test_contexts_that_are_not_isotropic_are_a_fault_only_where_they_were_assumed_to_be(
    method, change
):
    state = with_contexts(method, change)
    if method not in DEBIASED:
        assert jb.diagnose(state).ok
    else:
        assert_found(Status.NOT_ISOTROPIC, state)


def test_a_learner_that_starts_lost_is_found_unless_it_spoils_nothing(method):
    state = new_state(method, start=world(seed=9).matrices)
    for Xs, ys in zip(*(np.split(part, 20) for part in rounds()), strict=True):
        state, _ = jb.rollout(state, Xs, ys, KEY)
        found = jb.entries(state, arm=0)
        assert findings(found) or np.all(abs(found.value - world().matrices[0]) < 4 * found.stderr)
    # From the wrong matrices, only the learners that tune themselves get there.
    assert (Status.NOT_CONVERGED in findings(jb.diagnose(state))) == (method == "paper")


def test_a_healthy_run_raises_no_alarm_even_with_late_rewards(method):
    state, pending = finished(method), []
    assert jb.diagnose(state).findings == []
    state = new_state(method)
    for X, y in zip(*rounds(), strict=True):
        decision = jb.act(state, X, jax.random.fold_in(KEY, len(pending)))
        pending.append((X, decision.action, y[int(decision.action)], decision.propensity))
        if len(pending) > 20:
            state, _ = jb.observe(state, *pending.pop(0))
    diagnosis = jb.diagnose(state)
    assert diagnosis.ok
    assert method == "paper" or diagnosis.foreign_share > 0  # paper hardly moves in 20 rounds
