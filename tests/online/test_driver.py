"""The calls that run an experiment agree with each other, and survive bad rounds."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbandit as jb

from ..problems import (
    KEY,
    METHODS,
    RANK,
    ROUNDS,
    SHAPE,
    answers,
    findings,
    finished,
    near,
    new_state,
    rounds,
    unit_target,
    world,
)

pytestmark = pytest.mark.parametrize("method", METHODS)


def learnt(state):
    return state.learner, state.sums, state.round


def test_a_loop_of_updates_is_a_rollout_and_its_log_replays(float64, method):
    state, (Xs, ys) = new_state(method), rounds()
    rolled, infos = jb.rollout(state, Xs, ys, KEY)
    replayed, _ = jb.replay(state, Xs, infos.action, infos.reward, infos.propensity)
    actions = []
    for X, y in zip(Xs, ys, strict=True):
        state, info = jb.update(state, X, y, KEY)
        actions.append(int(info.action))
    np.testing.assert_array_equal(actions, infos.action)
    np.testing.assert_allclose(infos.log_probability, np.log(infos.propensity))
    for other in (state, replayed):
        chex.assert_trees_all_close(other, rolled, rtol=1e-8, atol=1e-8)


def test_update_is_act_then_observe(method):
    state = finished(method)
    for X, y in zip(*rounds(count=30, seed=1), strict=True):
        decision = jb.act(state, X, KEY)
        expected = jb.observe(state, X, decision.action, y[decision.action], decision.propensity)
        state, info = jb.update(state, X, y, KEY)
        chex.assert_trees_all_close(info, expected[1], atol=1e-6)
        np.testing.assert_allclose(answers(state), answers(expected[0]), atol=1e-6)


def test_chunks_and_questions_between_them_change_nothing(float64, method):
    Xs, ys = rounds()
    Xs[[0, 13, 14, 700], 1, 1] = np.nan
    state = new_state(method)
    whole, _ = jb.rollout(state, Xs, ys, KEY)
    for start in range(0, ROUNDS - 5, 7):
        state, _ = jb.rollout(state, Xs[start : start + 7], ys[start : start + 7], KEY)
        jb.entries(state, arm=0)
    for X, y in zip(Xs[-5:], ys[-5:], strict=True):
        state, _ = jb.update(state, X, y, KEY)
    chex.assert_trees_all_close(state, whole, rtol=1e-8, atol=1e-8)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, new_state(method))
    assert (state.round, state.skipped) == (ROUNDS - 4, 4)


def test_propensities_are_exact_from_the_first_round(method):
    state = new_state(method, epsilon=0.2)
    _, infos = jb.rollout(state, *rounds(), KEY)
    untied = np.asarray(infos.propensity)[infos.propensity != 0.5]
    assert set(untied) == {np.float32(0.9), np.float32(0.1)} and len(untied) > 0.9 * ROUNDS
    assert np.mean(untied < 0.5) == pytest.approx(0.1, abs=4 * np.sqrt(0.09 / len(untied)))
    first = jb.act(state, rounds(count=1)[0][0], KEY).probabilities
    assert sorted(np.asarray(first)) == pytest.approx(
        [0.1, 0.9] if method == "paper" else [0.5] * 2
    )


def test_a_bad_round_is_skipped_and_counted(method):
    state, X = finished(method), rounds(count=1)[0][0]
    bad_rounds = [
        (X, 2, 1.0, 0.5),
        (X, -1, 1.0, 0.5),
        (X, 1, 1.0, 0.0),
        (X, 1, 1.0, 1.2),
        (X, 1, 1.0, np.nan),
        (X, 1, np.nan, 0.5),
        (X, 1, np.inf, 0.5),
        (np.where(unit_target(), np.nan, X), 1, 1.0, 0.5),
        (np.where(unit_target(), -np.inf, X), 1, 1.0, 0.5),
    ]
    for bad in bad_rounds:
        after, info = jb.observe(state, *bad)
        assert info.skipped and after.skipped == 1
        chex.assert_trees_all_equal(learnt(after), learnt(state))
    estimate = jb.entries(after, arm=0)
    assert findings(estimate) == jb.Status.SKIPPED_ROUNDS
    assert "skipped" in estimate.summary() and "1 skipped" in jb.diagnose(after).summary()


def test_nan_in_an_arm_that_was_not_played_does_no_harm(method):
    Xs, ys = rounds()
    clean, infos = jb.rollout(new_state(method), Xs, ys, KEY)
    ys[np.arange(ROUNDS), 1 - infos.action] = np.nan
    chex.assert_trees_all_equal(jb.rollout(new_state(method), Xs, ys, KEY)[0], clean)


def test_an_arm_with_few_pulls_gets_no_interval(method):
    state, (Xs, ys) = new_state(method), rounds(count=103)
    for t, (X, y) in enumerate(zip(Xs, ys, strict=True)):
        if t == 0 or t >= 100:
            estimate = jb.entries(state, arm=1)
            assert np.all(np.isposinf(estimate.stderr) & np.isfinite(estimate.value))
            assert jb.Status.NO_INFORMATION in findings(estimate)
            assert np.isposinf(jb.optimal_value(state).stderr)
        state, _ = jb.observe(state, X, int(t >= 100), y[int(t >= 100)], 0.5)
    assert np.all(np.isfinite(jb.entries(state, arm=0).stderr))


def test_wrong_shapes_are_named(method):
    state, (Xs, ys) = new_state(method), rounds(count=5)
    with pytest.raises(ValueError, match=r"X has shape \(6, 8\).*\(8, 6\).*transposed"):
        jb.update(state, Xs[0].T, ys[0], KEY)
    with pytest.raises(ValueError, match=r"y has shape \(\).*\(2,\)"):
        jb.update(state, Xs[0], 1.0, KEY)
    with pytest.raises(ValueError, match=r"rewards has shape \(5, 1\).*\(5,\)"):
        jb.replay(state, Xs, [0] * 5, ys[:, :1], [0.5] * 5)


def test_new_numbers_do_not_compile_again(method):
    chex.clear_trace_counter()
    update = jax.jit(chex.assert_max_traces(jb.update, n=1))
    Xs, ys = rounds(count=3)
    for epsilon in (0.1, 1):
        state = new_state(method, epsilon=epsilon)
        for X, y in zip(Xs, ys, strict=True):
            state, _ = update(state, X, y, KEY)
    assert state.round == 3


def test_vmap_of_scan_reaches_epsilon_and_a_wrong_one_shows_in_the_status(method):
    (Xs, ys), start = rounds(), near(world())

    def experiment(epsilon):
        state = jb.init(SHAPE, RANK, method=method, start=start, epsilon=epsilon)
        state, _ = jax.lax.scan(lambda s, data: jb.update(s, *data, KEY), state, (Xs, ys))
        return jb.optimal_value(state)

    values = jax.jit(jax.vmap(experiment))(jnp.array([0.1, 1.5]))
    expected = jb.optimal_value(finished(method, start=start))
    np.testing.assert_allclose(values.value[0], expected.value, rtol=1e-3)
    assert jb.Status.INVALID_SETTING in jb.Status(int(values.status[1]))
    assert np.isposinf(values.stderr[1])


def test_a_schedule_is_called_from_one_and_counts_skipped_rounds_too(method):
    state = new_state(method, start=world().matrices, epsilon=optax.linear_schedule(1.0, 0.2, 8))
    X = rounds(count=1)[0][0]
    for reward, epsilon in [(1.0, 0.9), (np.nan, 0.8), (1.0, 0.7), (1.0, 0.6)]:
        assert min(jb.act(state, X, KEY).probabilities) == pytest.approx(epsilon / 2)
        state, _ = jb.observe(state, X, 0, reward, 0.5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_experiment_lowers_for_accelerators_at_full_precision(method, platform):
    def experiment(state, Xs, ys):
        return jb.entries(jb.rollout(state, Xs, ys, KEY)[0], arm=1).conf_int()

    leaves, structure = jax.tree.flatten((new_state(method), *rounds(count=50)))
    flat = jax.jit(lambda *leaves: experiment(*structure.unflatten(leaves)))
    program = jax.export.export(flat, platforms=[platform])(*leaves).mlir_module()
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    calls = re.findall(r"custom_call @(\w+)", program)
    assert calls and [call for call in calls if "callback" in call or "lapack" in call] == []
