"""A window gives the default to what never came, and lets rewards count in the decisions' order."""

import shutil
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb

from ..problems import answers, new_state
from . import stored
from .serving import XS, YS, Clock, assert_same, crashed

pytestmark = pytest.mark.usefixtures("quick_disk")


def windowed(folder, clock, **options):
    return jb.Experiment(folder, new_state("streaming"), seed=0, wait=10, clock=clock, **options)


def test_quick_rewards_wait_their_turn_and_the_rest_get_the_default(tmp_path):
    with windowed(tmp_path, clock := Clock(), default_reward=-1) as live:
        made = live.act(XS[:100])
        rewards = YS[np.arange(100), made.action]
        told = np.flatnonzero(rewards > rewards[0])[::-1]
        live.observe(made.id[told], rewards[told])
        assert live.state.round == 0 and len(live.pending) == 100 - len(told)
        clock.now += 10
        rewards = np.where(rewards > rewards[0], rewards, -1)
        columns = XS[:100], made.action, rewards, made.propensity
        replayed = jb.replay(new_state("streaming"), *columns)[0]
        assert_allclose(answers(live.state), answers(replayed), atol=1e-4)
        assert_array_equal(jb.read_log(tmp_path).rewards, rewards)


STEPS = st.tuples(st.sampled_from(["act", "observe", "wait", "restart"]), st.integers(0, 9))


@given(steps=st.lists(STEPS, min_size=10, max_size=40))
def test_the_first_reward_in_time_counts_and_the_others_are_counted(steps, tmp_path_factory):
    folder, clock = tmp_path_factory.mktemp("window"), Clock()
    live, deadlines, rewards, late, repeated = windowed(folder, clock), [], {}, 0, 0
    for turn, (step, number) in enumerate([("act", 0), *steps]):
        if step == "act":
            live.act(XS[0])
            deadlines.append(clock.now + 10)
        elif step == "wait":
            clock.now += number
        elif step == "restart":
            live.close()
            live = jb.Experiment(folder, clock=clock)
        else:
            live.observe(id := number % len(deadlines), turn)
            repeated += id in rewards
            if clock.now < deadlines[id]:
                rewards.setdefault(id, turn)
            late += id not in rewards
    clock.now += 10
    with live:
        summary = live.summary()
    assert jb.read_log(folder).rewards.tolist() == [
        rewards.get(i, 0) for i in range(len(deadlines))
    ]
    assert f"{len(rewards)} rewards, 0 pending" in summary
    assert (f" {late} rewards came too late" in summary) == bool(late)
    assert (f" {repeated} rewards were repeats" in summary) == bool(repeated)


def test_a_crash_loses_no_reward_that_was_waiting_its_turn(tmp_path):
    with windowed(tmp_path / "trial", clock := Clock()) as live:
        live.observe(live.act(XS[:100]).id[50:], 2.0)
        with jb.Experiment(crashed(live, tmp_path / "copy"), clock=clock) as resumed:
            clock.now += 10
            assert_same(resumed.state, live.state)
    assert jb.read_log(tmp_path / "copy").rewards.tolist() == [0] * 50 + [2] * 50


def test_a_reader_closes_the_windows_of_a_service_that_has_stopped(tmp_path, monkeypatch):
    with windowed(tmp_path, time.time) as live:
        live.observe(live.act(XS[:100]).id[50:], 2.0)
    with pytest.raises(ValueError, match="A decision waits 10 s"):
        jb.read_log(tmp_path)
    later = time.time() + 10
    monkeypatch.setattr(time, "time", lambda: later)
    log = jb.read_log(tmp_path)
    assert log.rewards.tolist() == [0] * 50 + [2] * 50 and log.warnings == []
    assert "50 got the default reward" in log.notes[0]


def test_a_folder_of_the_first_format_takes_a_window(tmp_path):
    folder = shutil.copytree(stored.FOLDER / "crashed-1", tmp_path / "copy")
    with jb.Experiment(folder, wait=1e-3, default_reward=7) as live:
        assert not len(live.pending)
    assert np.sum(jb.read_log(folder).rewards == 7) == 15


def test_each_anonymous_decision_is_a_unit_of_its_own(live):
    live.observe(live.act(XS[0]).id, 0.0)
    live.observe(live.act(XS[:4], unit=["ann", None, "ann", np.nan]).id, 1.0)
    assert jb.read_log(live.folder).units.tolist() == [0, 1, 2, 1, 3]


@pytest.mark.parametrize("options", [{"wait": 0}, {"wait": 1, "default_reward": np.nan}])
def test_a_window_that_cannot_work_is_refused(options, tmp_path):
    with pytest.raises(ValueError, match=f"{[*options][-1]} must be"):
        jb.Experiment(tmp_path, new_state("streaming"), **options)
