"""Contexts that are ids: most cells are 0 in most rounds, and some are hardly ever met."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from experiments.gauntlet.worlds import WORLDS
from experiments.tables import covers

from ..problems import assert_mean, quick_rollout


@pytest.mark.parametrize("source", ["log", "state"])
def test_a_cell_whose_two_rewards_happen_to_agree_does_not_look_precise(source):
    generator, actions = np.random.default_rng(0), np.arange(1000) % 2
    cells, signs = generator.integers(1, 4, 1000), generator.choice([-1, 1], 1000)
    rewards = generator.normal(size=1000)
    cells[500:504] = rewards[500:504] = 0
    contexts = (signs[:, None] * np.eye(4)[cells]).reshape(-1, 2, 2)
    log = {"context": contexts, "action": actions, "reward": rewards}
    log["propensity"] = np.full(1000, 0.5)
    if source == "log":
        found = jb.analyze(log)
    else:
        found = jb.replay(jb.init((2, 2), 2, logged_by="other"), *log.values())[0]
    assert jb.entries(found, arm=1).stderr[0, 0] == pytest.approx(2**-0.5, rel=0.1)


def test_a_large_state_learns_and_covers_when_most_ids_are_rare():
    world, covered = WORLDS["30 x 20 ids, most of them rare"], []
    for seed in range(6):
        Xs, _, ys = world.sample(seed)
        state = quick_rollout(jb.init(world.shape, 2), Xs, ys, jax.random.key(seed))[0]
        entries = jb.entries(state, arm=1)
        covered.append(covers(entries, world.truth[1]).mean())
        # Least squares with no rank would know only the commonest cells as well as this.
        assert np.median(entries.stderr) < world.sigma / 2 and not entries.status.any()
    assert_mean(covered, 0.95)


def test_an_entry_that_is_always_1_is_explained_and_is_no_cause_for_doubt():
    generator = np.random.default_rng(0)
    contexts, rewards = generator.normal(size=(1000, 3, 2)), generator.normal(size=1000)
    contexts[:, 1, 0] = 1
    log = {"context": contexts, "action": generator.integers(2, size=1000), "reward": rewards}
    found = jb.analyze(log, propensity=0.5)
    assert not found.warnings and np.isinf(found.entries.stderr[:, 1, 0]).all()
    assert "Entry (1, 0) never varies" in " ".join(found.reasons)
