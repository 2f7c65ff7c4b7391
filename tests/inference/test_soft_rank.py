"""`rank="soft"` covers matrices that are only nearly of low rank, and costs little otherwise."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb
from experiments.gauntlet.worlds import WORLDS
from jaxbandit import Status
from jaxbandit._core.pytree import take

from ..problems import KEY, assert_mean, findings, new_state, quick_rollout, unit_target

NEARLY = WORLDS["further singular values from 0.1"]


def entries(world, method, seed, rank):
    Xs, _, ys = world.sample(seed)
    if method != "analyze":
        return jb.entries(quick_rollout(new_state(method), Xs, ys, KEY)[0], arm=1, rank=rank)
    actions = np.arange(len(Xs)) % 2
    log = {"context": Xs, "action": actions, "reward": ys[np.arange(len(Xs)), actions]}
    return take(jb.analyze(log, propensity=0.5, rank=rank or 2).entries, 1)


@pytest.mark.parametrize("method", ["streaming", "newton", "analyze"])
def test_entries_cover_on_average(method):
    soft = [entries(NEARLY, method, seed, "soft") for seed in range(30)]
    assert_mean([np.mean(((x.value - NEARLY.truth[1]) / x.stderr) ** 2) for x in soft], 1)
    assert not any(Status.RANK_TOO_LOW in findings(x) for x in soft)
    assert 'rank="soft"' in repr(entries(NEARLY, method, 0, None)) or method == "analyze"
    exact = partial(entries, WORLDS["as assumed"], method)
    ratios = [np.mean(exact(i, "soft").stderr) / np.mean(exact(i, None).stderr) for i in range(15)]
    assert_mean(ratios, np.clip(np.mean(ratios), 1, 1.1))


def test_a_target_is_the_entry_that_it_picks():
    Xs, _, ys = NEARLY.sample(0)
    state = jb.rollout(new_state("streaming"), Xs, ys, KEY)[0]
    one, every = (
        jb.infer(state, unit_target(2, 3), arm=1, rank="soft"),
        entries(NEARLY, "streaming", 0, "soft"),
    )
    assert_allclose([one.value, one.stderr], [every.value[2, 3], every.stderr[2, 3]], rtol=0.03)
