"""Arms added under way share a few compiled programs, and the spare ones leave no trace."""

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from jaxbandit._online import arms

from ..online.test_compilation import lowered_programs
from ..problems import KEY, SHAPE, findings, finished, new_state, rounds, world
from .serving import XS, assert_same, crashed

pytestmark = pytest.mark.usefixtures("quick_disk")

ITEMS = np.random.default_rng(0).normal(size=(30, SHAPE[1]))


def visit(live):
    """A batch, with whole contexts for separate arms and an `Outer` for a shared matrix."""
    state = live.state
    made = live.act(jb.Outer(XS[:100, :, 0], ITEMS[: state.arms]) if state.shared else XS[:100])
    live.observe(made.id, XS[:100, 0, 0] + made.action % 2)
    return made


@pytest.fixture(autouse=True)
def keep_the_other_tests_programs(monkeypatch):
    monkeypatch.setattr(arms, "MAX_PROGRAMS", np.inf)


@pytest.mark.parametrize("shared", [False, True])
def test_added_arms_compile_nothing_while_there_is_room(tmp_path, shared):
    state = new_state("newton", arms=2, shared=shared, epsilon=1.0)
    with jb.Experiment(tmp_path / "shop", state, seed=0) as live:
        live.act(jb.Outer(XS[0, :, 0], ITEMS[:2]) if shared else XS[0])
        live.add_arm()
        visit(live)
        with lowered_programs() as programs:
            for count in range(4, 8):
                assert live.add_arm() == count - 1 and live.state.arms == count
                made = visit(live)
                assert set(made.action) == set(range(count))
                assert_allclose(made.propensity, 1 / count, rtol=1e-5)
        assert programs == [] and (live.state.round, live.state.skipped) == (500, 0)
        visit(live)
        with jb.Experiment(crashed(live, tmp_path / "copy")) as resumed:
            assert_same(resumed.state, live.state)


def test_spare_arms_leave_the_answers_as_good_as_those_of_a_state_without_them(tmp_path):
    three = world(arms=3, seed=4)
    Xs, ys = rounds(three, 6000)
    with jb.Experiment(tmp_path, new_state("newton", epsilon=0.3), seed=0) as live:
        for batch in np.arange(6000).reshape(-1, 100):
            if batch[0] == 1000:
                plain = jb.add_arm(live.state)
                live.add_arm()
            made = live.act(Xs[batch])
            outcomes = made.action, ys[batch, made.action], made.propensity
            live.observe(made.id, outcomes[1])
            if batch[0] >= 1000:
                plain = jb.replay(plain, Xs[batch], *outcomes)[0]
    questions = [lambda state, arm=arm: jb.entries(state, arm=arm) for arm in range(3)]
    for question in (*questions, jb.optimal_value):
        found, expected = question(live.state), question(plain)
        assert findings(found) == findings(expected)
        assert np.all(np.abs(found.value - expected.value) < expected.stderr)
        assert_allclose(found.stderr, expected.stderr, rtol=0.1)


def test_add_arm_gives_the_same_arms_with_room_as_without():
    before, start = finished("newton"), np.asarray(world().matrices[0])
    roomy, exact = (add(before, start=start) for add in (jb.add_arm, jax.jit(jb.add_arm)))
    assert jax.tree.map(np.shape, roomy.sums) == jax.tree.map(np.shape, exact.sums)
    assert_allclose(jb.learner_estimate(roomy), jb.learner_estimate(exact), atol=1e-5)
    assert_same((roomy.sums, roomy.memory), (exact.sums, exact.memory))


def test_there_is_no_more_room_than_the_policys_floor_allows():
    state = new_state("newton", policy=jb.policies.Thompson(floor=0.05))
    room = arms.room_for(state, 9)
    offered = np.arange(room.arms) < 2
    assert room.arms > 9
    chances = jb.act(room.widened(state), XS[0], KEY, available=offered).probabilities
    assert_array_equal(chances, offered / 2)


def test_programs_for_outgrown_numbers_of_arms_are_dropped(monkeypatch):
    dropped, state = [], new_state("newton", arms=2, shared=True)
    monkeypatch.setattr(jax, "clear_caches", lambda: dropped.append(state.arms))
    monkeypatch.setattr(arms, "MAX_PROGRAMS", len(get_backend().live_executables()) + 10)
    program = jax.jit(lambda x: x + 1)
    while state.arms < 16:
        state = jb.add_arm(state)
        program(np.zeros(state.arms))
    assert dropped == [15]
