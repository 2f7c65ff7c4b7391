"""`gram`'s test of the rank: its power when pulls are few, and the level at which it warns."""

import numpy as np
import pytest
from scipy import optimize

import jaxbandit as jb
from jaxbandit._inference.fits import checked_ranks, fit_arms

from ..problems import findings, finished, world


def test_too_low_a_rank_is_found_with_fewer_pulls_than_entries():
    """An unrestricted matrix then fits exactly, so only the test along one direction has power."""
    shape, pulls, generator = (20, 20), 350, np.random.default_rng(0)
    matrices = np.asarray(jb.environments.low_rank(shape, (1.0, 1.0)).matrices)
    Xs, actions = generator.normal(size=(2 * pulls, *shape)), np.arange(2 * pulls) % 2
    rewards = np.sum(Xs * matrices[actions], axis=(1, 2)) + 0.1 * generator.normal(size=len(Xs))
    state = jb.init(shape, 2, method="gram", logged_by="other")
    state, _ = jb.replay(state, Xs, actions, rewards, np.full(len(Xs), 0.5))
    assert np.all(jb.diagnose(state, rank=1).fit_p_value < 1e-3)
    assert np.all(jb.diagnose(state, rank=2).fit_p_value > 0.01)


@pytest.mark.parametrize(("p_value", "warned"), [(0.007, False), (0.003, True)])
def test_two_arms_share_the_warnings_level_of_one_percent(p_value, warned):
    def evidence(third_singular_value):  # each arm's own, before the test that pools them
        state = finished("gram", world((1.0, 1.0, third_singular_value)), epsilon=1.0)
        return fit_arms(state, checked_ranks(None, state)).fits.evidence

    def excess(strength):
        return float(evidence(strength).fit_p_value.min()) - p_value

    found = evidence(optimize.brentq(excess, 1e-4, 0.05, xtol=1e-5))
    assert found.fit_p_value.min() == pytest.approx(p_value, rel=0.1)
    assert (jb.Status.RANK_TOO_LOW in findings(found)) == warned
