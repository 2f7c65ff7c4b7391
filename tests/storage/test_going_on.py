"""A state that a release saved goes on learning."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb

from ..problems import ROUNDS, rounds, world
from .saved_states import FOLDER


def gone_on(state):
    state, infos = jb.rollout(state, *rounds(seed=1), jax.random.key(1))
    return state, infos.action, jb.entries(state, arm=1)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.npz")), ids=lambda path: path.stem)
def test_more_rounds_give_shorter_intervals_about_the_truth(path):
    saved = jb.load(path)
    state, _, entries = gone_on(saved)
    assert state.round == saved.round + ROUNDS
    assert np.mean(entries.stderr) < np.mean(jb.entries(saved, arm=1).stderr)
    assert np.all(abs(entries.value - world().matrices[1]) < 4 * entries.stderr)


def test_paper_goes_on_as_it_did_in_the_release_that_saved_it():
    _, actions, entries = gone_on(jb.load(FOLDER / "paper-1.npz"))
    released = np.load(FOLDER.parent / "paper-1-resumed.npz")
    assert_array_equal(actions, released["actions"])
    assert_allclose((entries.value - released["entries.value"]) / entries.stderr, 0, atol=1e-3)
    assert_allclose(entries.stderr, released["entries.stderr"], rtol=1e-3)
