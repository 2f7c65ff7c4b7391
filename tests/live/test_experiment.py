"""An `Experiment` loses nothing, refuses what it cannot keep, and leaves a log."""

import json
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from experiments import kills
from jaxbandit._core import compilation
from jaxbandit._live import experiment, service

from ..online.test_compilation import lowered_programs
from ..problems import SHAPE, answers, assert_rate, new_state
from . import stored
from .serving import XS, YS, assert_same, crashed, serve

pytestmark = pytest.mark.usefixtures("quick_disk")


def test_the_state_is_a_replay_of_the_rewards_in_the_order_in_which_they_came(live):
    made = [serve(live, start, start + 100) for start in range(0, 2000, 100)]
    order = np.arange(2000).reshape(20, 100)[:, ::-1].ravel()
    ids, actions, propensities = (np.concatenate(part)[order] for part in zip(*made, strict=True))
    columns = XS[order], actions, YS[order, actions], propensities
    assert_array_equal(ids, order)
    replayed = jb.replay(new_state("streaming"), *columns)[0]
    assert_allclose(answers(live.state), answers(replayed), atol=1e-4)
    log = jb.read_log(live.folder)
    assert_same(
        [x[order] for x in (log.contexts, log.actions, log.rewards, log.propensities)], columns
    )
    found = jb.analyze(live.folder)
    assert found.rank == [2, 2] and found.warnings == []


def test_every_decision_has_a_draw_of_its_own_even_if_nothing_is_learnt_between(live):
    single = [live.act(XS[0]) for _ in range(500)]
    assert [type(part) for part in single[0]] == [int, int, float]
    assert_rate([made.action for made in single], 0.5)
    assert_rate(live.act(np.broadcast_to(XS[0], (1500, *SHAPE))).action, 0.5)


def test_a_crash_changes_neither_the_state_nor_the_draws_to_come(live, tmp_path):
    serve(live, 0, 100)
    waiting = live.act(XS[100:200])
    with jb.Experiment(crashed(live, tmp_path / "copy")) as resumed:
        assert_array_equal(resumed.pending, waiting.id)
        for each in (live, resumed):
            each.observe(waiting.id, YS[np.arange(100, 200), waiting.action])
        assert_same(resumed.state, live.state)
        assert_same(resumed.act(XS[:100]), live.act(XS[:100]))


def test_opening_learns_again_only_what_came_after_the_last_checkpoint(live, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "CHECKPOINT_EVERY", 5)
    for start in range(12):
        serve(live, start, start + 1)
    calls = []
    monkeypatch.setattr(experiment, "replay", lambda *x, **k: calls.append(0) or jb.replay(*x, **k))
    with jb.Experiment(crashed(live, tmp_path / "copy")) as resumed:
        assert_same(resumed.state, live.state)
    assert len(calls) == 2


def test_kills_lose_nothing(tmp_path):
    outcome = kills.survive(tmp_path, 2)
    assert outcome.rewards > 0 and outcome.lost == 0 and outcome.difference < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda live: live.observe([1, 99], [1, 1]), "Id 99: no such decision"),
        (lambda live: live.observe([1, 0], [1, 1]), "Id 0: a reward has been recorded already"),
        (lambda live: live.observe([1, 1], [1, 1]), "Id 1: two rewards in one call"),
        (lambda live: live.observe([1, 2], [1, np.nan]), "Id 2: a reward that is NaN"),
        (lambda live: live.observe([1, 2], [1, 1e30]), "Id 2: .* too large"),
        (lambda live: live.observe(1, None), "NaN"),
        (lambda live: live.observe([1, 2], np.ma.masked_equal([1, 9], 9)), "Id 2: .* masked"),
        (lambda live: live.observe(1, np.ma.masked), "Id 1: .* masked"),
        (lambda live: live.observe(np.ma.masked_equal([1, 2], 2), 1.0), "id must be"),
        (lambda live: live.act(np.ma.masked_greater(XS[0], 1)), "Context 0 .* masked"),
        (lambda live: live.act([XS[0], np.ma.masked_greater(XS[0], 1)]), "Context 1 .* masked"),
        (lambda live: live.act(XS[0], np.ma.array([True, True], mask=[0, 1])), "none masked"),
        (lambda live: live.add_arm(start=np.ma.masked_greater(XS[0], 1)), "start must be finite"),
        (lambda live: live.observe(3, 1.0), "Id 3: no arm was on offer"),
        (lambda live: live.observe(1.5, 1.0), "id must be a decision's id"),
        (lambda live: live.observe([1, 2], [1, 2, 3]), "one for each of the 2 ids"),
        (lambda live: live.act(np.stack([XS[0], XS[0] * np.nan])), "Context 1 .* NaN"),
        (lambda live: live.act(XS[0].T), "shape"),
        (lambda live: jb.Experiment(live.folder), "open in another Experiment"),
    ],
)
def test_a_bad_call_is_explained_and_changes_nothing(live, call, message):
    live.observe(live.act(XS[:3]).id[0], 1.0)
    assert live.act(XS[3], [False, False]) == (3, -1, 0)
    before = live.state
    with pytest.raises(ValueError, match=message):
        call(live)
    assert_same(live.state, before)
    assert "4 decisions, 1 rewards, 2 pending, 1 with no arm on offer" in live.summary()


def test_a_folder_resumes_only_from_the_state_that_it_began_from(live, tmp_path):
    serve(live, 0, 10)
    live.close()
    with pytest.raises(ValueError, match="closed"):
        live.act(XS[0])
    for other in (new_state("streaming", epsilon=0.3), new_state("gram")):
        with pytest.raises(ValueError, match="began from another state"):
            jb.Experiment(live.folder, other)
    with pytest.raises(ValueError, match="holds no experiment"):
        jb.Experiment(tmp_path / "misspelt")
    assert not (tmp_path / "misspelt").exists()
    with jb.Experiment(live.folder, new_state("streaming")) as resumed:
        assert resumed.state.round == 10


def test_threads_share_an_experiment(live):
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda i: serve(live, i, i + 1), range(200)))
    assert sorted(x.id.item() for x in made) == list(range(200))
    assert live.state.round == 200 and not len(live.pending)


@contextmanager
def no_room_to_grow(folder):
    """Writing past the end of the folder's largest file fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    size = max(file.stat().st_size for file in folder.iterdir())
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_is_an_error_that_loses_nothing(live, tmp_path):
    serve(live, 0, 100)
    waiting, before = live.act(XS[:100]), live.state
    with no_room_to_grow(live.folder):
        for call in (lambda: live.act(XS[:100]), lambda: live.observe(waiting.id, 1.0)):
            with pytest.raises(OSError, match="If the disk is full"):
                call()
    with jb.Experiment(crashed(live, tmp_path / "copy")) as resumed:
        assert_same((resumed.state, resumed.pending), (before, waiting.id))
    live.observe(waiting.id, 1.0)
    assert live.state.round == 200 and live.act(XS[0]).id == 200


def test_a_large_call_is_learnt_in_chunks_and_recorded_only_if_all_were_learnt(
    live, tmp_path, monkeypatch
):
    made = [live.act(XS[:100]) for _ in range(45)]
    ids, actions, propensities = map(np.concatenate, zip(*made, strict=True))
    contexts, rewards, lengths, memory = XS[ids % 100], YS[ids % 100, actions], [], 2500

    def replay(state, Xs, *outcomes, **others):
        lengths.append(len(Xs))
        if sum(lengths) > memory:
            raise MemoryError
        return jb.replay(state, Xs, *outcomes, **others)

    monkeypatch.setattr(experiment, "replay", replay)
    with pytest.raises(MemoryError):
        live.observe(ids, rewards)
    with jb.Experiment(crashed(live, tmp_path / "failed")) as resumed:
        assert (len(resumed.pending), live.state.round) == (4500, 0)
    memory = np.inf
    live.observe(ids, rewards)
    with jb.Experiment(crashed(live, tmp_path / "learnt")) as resumed:
        assert_same(resumed.state, live.state)
    assert max(lengths) == experiment.MAX_CHUNK_ROUNDS
    replayed = jb.replay(new_state("streaming"), contexts, actions, rewards, propensities)[0]
    assert_allclose(answers(live.state), answers(replayed), atol=1e-4)


def test_on_an_accelerator_one_program_learns_from_batches_of_any_length(live, monkeypatch):
    monkeypatch.setattr(compilation, "_on_cpu", lambda: False)
    ids = live.act(XS[:100]).id
    live.observe(ids[:10], 1.0)
    with lowered_programs() as programs:
        for batch in np.split(ids[10:], [1, 4, 40]):
            live.observe(batch, 1.0)
    assert programs == [] and live.state.round == 100


def test_rewards_that_never_came_are_reported_by_the_analysis(live):
    with pytest.raises(ValueError, match="no rewards yet"):
        jb.read_log(live.folder)
    serve(live, 0, 1000)
    live.act(XS[:100])
    assert "100 of 1,100 decisions have no reward" in jb.read_log(live.folder).notes[-1]
    serve(live, 1000, 2000)
    live.observe(live.act(XS[:100]).id, 0.0)
    assert "100 of 2,200 decisions have no reward" in jb.read_log(live.folder).warnings[0]


def test_clicks_that_come_sooner_than_their_absence_raise_no_alarm(live):
    for rounds_ in np.arange(2000).reshape(10, 200):
        made = live.act(XS[rounds_])
        rewards = YS[rounds_, made.action] + XS[::-1, 0, 0][rounds_]
        live.observe(made.id[np.argsort(-rewards)], -np.sort(-rewards))
    assert jb.analyze(live.folder).warnings == []


def test_a_reward_may_come_after_an_arm_was_added(live, tmp_path):
    early = live.act(XS[:100], [True, True])
    assert live.add_arm() == 2
    late = live.act(XS[100:200])
    live.observe(np.append(early.id, late.id), 1.0)
    with jb.Experiment(crashed(live, tmp_path / "copy"), new_state("streaming")) as resumed:
        assert (resumed.state.arms, resumed.state.round, resumed.state.skipped) == (3, 200, 0)


@pytest.mark.parametrize("record", sorted(stored.FOLDER.glob("*.json")), ids=lambda x: x.stem)
def test_a_stored_folder_opens_whole_and_goes_on(record, tmp_path):
    folder = shutil.copytree(record.with_suffix(""), tmp_path / "copy")
    expected = json.loads(record.read_text())
    found = jb.analyze(folder)
    assert (found.rounds, found.units, found.shared) == (expected["rounds"], 80, True)
    assert_allclose(found.entries.value[0], [[0, 1], [0, 0], [0, 0]], atol=0.25)
    assert_allclose(found.covariates.value, 1, atol=0.2)
    with jb.Experiment(folder) as live:
        entries = jb.entries(live.state)
        assert_allclose(entries.value, expected["value"], atol=1e-4)
        # Since that release, entries whose factors are near 0 have gained a second-order variance.
        growth = entries.stderr / np.array(expected["stderr"])
        assert growth[0, 1] == pytest.approx(1, rel=1e-3) and growth.min() > 0.99
        live.observe(expected["pending"], 0.0)
        assert live.state.round == expected["rounds"] + 40 and not len(live.pending)
