"""Eager calls share their programs, and give what the traced ones give."""

import copy
import gc
import pickle
import weakref
from contextlib import contextmanager

import chex
import jax
import numpy as np
import pytest

import jaxbandit as jb

from ..problems import KEY, METHODS, finished, new_state, rounds, unit_target

LARGER = (12, 10)


@contextmanager
def lowered_programs():
    """Collects one entry for each program that is lowered, whether or not a cache then has it."""
    found, listening = [], True

    def listen(event, seconds, **details):
        if listening and event.endswith("jaxpr_to_mlir_module_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        listening = False  # JAX 0.8 cannot remove a listener.


def larger_rounds(count):
    generator = np.random.default_rng(0)
    return generator.normal(size=(count, *LARGER)), generator.normal(size=(count, 2))


def test_a_new_program_is_noticed():
    with lowered_programs() as programs:
        jax.jit(lambda x: x + 1)(np.ones(2))
    assert len(programs) == 1


@pytest.mark.parametrize("method", METHODS)
def test_other_lengths_and_other_questions_compile_nothing(method):
    state, (Xs, ys) = finished(method), rounds()
    jb.entries(state, arm=1)
    with lowered_programs() as programs:
        for length in (0, 7, 999):
            state, infos = jb.rollout(state, Xs[:length], ys[:length], KEY)
            assert infos.action.shape == (length,)
        str(jb.infer(state, unit_target(), arm=0, rank=1))
        str(jb.contrast(state, unit_target(), arm=0, baseline=1))
        str(jb.entries(state, arm=1, baseline=0))
        str(jb.optimal_value(state))
        str(jb.diagnose(state))
    assert programs == []
    assert state.round == 3006


@pytest.mark.parametrize("method", ["streaming", "newton"])
def test_chunks_give_what_one_traced_scan_gives(float64, method):
    Xs, ys = larger_rounds(613)
    Xs[[3, 260], 0, 0] = np.nan
    # Thirteen rounds first, so that the blocks do not begin with the call.
    state, _ = jb.rollout(jb.init(LARGER, 1, method=method), Xs[:13], ys[:13], KEY)
    eager, traced = (f(state, Xs[13:], ys[13:], KEY) for f in (jb.rollout, jax.jit(jb.rollout)))
    chex.assert_trees_all_close(eager, traced, rtol=1e-7, atol=1e-7)
    chex.assert_trees_all_equal_shapes_and_dtypes(eager, traced)


def test_questions_about_some_of_three_arms_are_the_traced_ones():
    Xs, _, ys = jb.environments.low_rank((8, 6), (1.0, 1.0), arms=3).sample(KEY, 2000)
    state, _ = jb.rollout(new_state("streaming", arms=3), Xs, ys, KEY)

    def ask(state):
        gap = jb.contrast(state, unit_target(), arm=2, baseline=0)
        return gap, jb.entries(state, arm=2), jb.optimal_value(state)

    chex.assert_trees_all_close(ask(state), jax.jit(ask)(state), rtol=1e-4, atol=1e-6)


def test_a_live_state_is_a_state_like_any_other(tmp_path):
    state, X = finished("streaming"), rounds(count=1)[0][0]
    expected, _ = jax.jit(jb.observe)(state, X, 1, 0.5, 0.25)

    def saved(state):
        jb.save(state, tmp_path / "state")
        return jb.load(tmp_path / "state")

    def read_under_a_trace(state):
        assert jax.jit(lambda: state.round + 1)() == 2002
        return state

    for use in (saved, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)), read_under_a_trace):
        live, _ = jb.observe(state, X, 1, 0.5, 0.25)
        chex.assert_trees_all_close(use(live), expected, rtol=1e-4, atol=1e-4)
    assert state.round == 2000


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_live_rounds_info_is_replays_whenever_it_is_read(method, at_once):
    state, (Xs, ys) = finished(method), rounds(count=40, seed=1)
    Xs[3, 0, 0], ys[30], actions, infos = 1e6, np.nan, np.arange(40) % 2, []
    _, expected = jb.replay(state, Xs, actions, ys[:, 0], np.full(40, 0.5))
    for X, action, y in zip(Xs, actions, ys, strict=True):
        state, info = jb.observe(state, X, action, y[0], 0.5)
        infos.append(copy.copy(info) if at_once else info)
    chex.assert_trees_all_close(jax.tree.map(lambda *x: np.stack(x), *infos), expected, atol=1e-3)


def test_infos_that_are_kept_do_not_keep_the_states():
    state, (Xs, ys), infos = finished("streaming"), rounds(count=30), []
    first = weakref.ref(state)
    for X, y in zip(Xs, ys, strict=True):
        state, info = jb.observe(state, X, 0, y[0], 0.5)
        infos.append(info)
    gc.collect()
    assert first() is None


def test_a_bad_live_round_is_refused_at_once_and_loses_none_that_wait():
    X = rounds(count=1)[0][0]
    state, _ = jb.observe(finished("streaming"), X, 1, 0.5, 0.25)
    for context, reward, message in (X, "a click", "a click"), (X.T, 0.5, "transposed"):
        with pytest.raises(ValueError, match=message):
            jb.observe(state, context, 1, reward, 0.25)
    assert jb.observe(state, X, 1, 1, 0.25)[0].round == 2002


@pytest.mark.slow
@pytest.mark.parametrize("method", ["newton", "streaming"])
def test_long_blocks_give_one_result_however_the_rounds_come(float64, method):
    generator, first = np.random.default_rng(0), jb.init((50, 21), 3, method=method)
    Xs, ys = generator.normal(size=(130, 50, 21)), generator.normal(size=(130, 2))
    expected, _ = jb.rollout(first, Xs, ys, KEY)
    state, _ = jb.rollout(first, Xs[:30], ys[:30], KEY)
    assert not np.any(jb.predict(state, Xs[0]))  # Its first block is longer than the usual 25.
    for X, y in zip(Xs[30:], ys[30:], strict=True):
        action, propensity, _ = jb.act(state, X, KEY)
        state, _ = jb.observe(state, X, action, y[int(action)], propensity)
    chex.assert_trees_all_close(state, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("method", ["newton", "streaming"])
@pytest.mark.parametrize("shape", [(8, 6), (21, 20), (4, 3, 3)])
def test_no_start_is_a_start_of_zeros(method, shape):
    states = (jb.init(shape, 2, method=method, start=x) for x in (None, np.zeros((2, *shape), "f")))
    chex.assert_trees_all_close(*states, atol=1e-6)


def test_a_long_run_has_an_optimised_program_that_gives_the_same(float64, monkeypatch):
    first, (Xs, ys) = jb.init((7, 5), 2, method="streaming"), larger_rounds(100)
    Xs = Xs[:, :7, :5]
    expected, _ = jb.rollout(first, Xs, ys, KEY)
    monkeypatch.setattr("jaxbandit._online.rounds.FEW_ROUNDS", 0)
    with lowered_programs() as programs:
        state, _ = jb.rollout(first, Xs, ys, KEY)
    assert len(programs) == 1
    chex.assert_trees_all_close(state, expected, rtol=1e-8, atol=1e-8)


def test_a_stack_of_contexts_is_decided_as_successive_rounds_would_be():
    state, (Xs, _) = finished("streaming", epsilon=0.8), rounds(count=60, seed=1)
    decisions = jb.act(state, Xs.reshape(2, 30, 8, 6), KEY)
    assert decisions.probabilities.shape == (2, 30, 2)
    for i, X in enumerate(Xs):
        alone = jb.act(state, X, KEY)
        chex.assert_trees_all_equal(
            alone, jax.tree.map(lambda x, i=i: np.asarray(x)[divmod(i, 30)], decisions)
        )
        state, _ = jb.observe(state, X, 0, np.nan, 0.5)  # A skipped round only uses its draw up.
