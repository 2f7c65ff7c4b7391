"""A wild value costs its round and no more, and honest extremes cost next to nothing."""

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandit as jb
from jaxbandit._numerics.wild import no_sizes, screen_block, screen_row, screen_rows

from ..problems import KEY, answers, new_state, rounds


def online(rows):
    """Which rows are wild, to a state that has seen none."""
    rows = np.reshape(rows, (len(rows), -1))
    return np.flatnonzero(screen_rows(no_sizes(rows.shape[1], float), rows)[1]).tolist()


@pytest.mark.parametrize("method", ["streaming", "newton"])
@pytest.mark.parametrize(
    ("turn", "cell", "reward"), [(700, 9999, 0), (12, -9999, 0), (0, 1e12, 0), (700, 0, 1e4)]
)
def test_a_wild_value_costs_what_a_missing_one_does(method, turn, cell, reward):
    def run(factor):
        Xs, ys = rounds()
        Xs[turn, 3, 2] += cell * factor if cell else 0
        ys[turn] += reward * factor if reward else 0
        return jb.rollout(new_state(method), Xs, ys, KEY)

    (state, info), (missing, _) = run(1), run(np.nan)
    assert np.flatnonzero(info.skipped).tolist() == [turn]
    np.testing.assert_array_equal(answers(state), answers(missing))
    assert f"Wild values: 1, the last in round {turn + 1}." in repr(jb.diagnose(state))


def test_a_shared_model_skips_the_round_of_a_wild_user():
    generator = np.random.default_rng(0)
    users, items = generator.normal(size=(100, 3)), generator.normal(size=(4, 2))
    users[60, 1] = 1e6
    state = jb.init((3, 2), 1, arms=4, method="newton", shared=True)
    _, info = jb.rollout(state, jb.Outer(users, items), generator.normal(size=(100, 4)), KEY)
    assert np.flatnonzero(info.skipped).tolist() == [60]


def test_paper_stays_as_published():
    Xs, ys = rounds()
    ys[700] = 1e4
    assert jb.rollout(new_state("paper"), Xs, ys, KEY)[0].skipped == 0


def test_updates_skip_the_rounds_that_a_rollout_does():
    state, (Xs, ys) = new_state("streaming"), rounds(count=120)
    Xs[40, 0, 0], Xs[70:, 1, 1], ys[55] = 9999, 1e4 * Xs[70:, 1, 1], 1e5
    rolled, _ = jax.jit(jb.rollout)(state, Xs, ys, KEY)
    for X, y in zip(Xs, ys, strict=True):
        state, _ = jb.update(state, X, y, KEY)
    assert 3 <= state.skipped <= 11
    chex.assert_trees_all_equal(
        *((x.memory.screens, x.memory.wild, x.memory.counts) for x in (state, rolled))
    )


@given(st.lists(st.sampled_from([0, 0.5, -3, 40, 9999, 1e12]), min_size=24, max_size=24))
def test_blocks_give_what_single_rows_do(values):
    rows, sizes, wild = np.float32(values).reshape(12, 2), no_sizes(2, "float32"), []
    for row in rows:
        sizes, found = screen_row(sizes, row)
        wild.append(found)
    blocks, flags = no_sizes(2, "float32"), []
    for block in np.split(rows, 4):
        blocks, found = jax.jit(screen_block)(blocks, block, np.ones(3, bool))
        flags += list(np.asarray(found))
    assert flags == wild and np.array_equal(blocks, sizes)


def test_heavy_tails_raw_units_and_late_features_lose_nothing():
    generator, size = np.random.default_rng(0), (5000, 40)
    revenue = generator.lognormal(3, 1.5, size) * (generator.random(size) < 0.1)
    ages, prices = generator.integers(0, 90, size), generator.lognormal(8, 1, size)
    kernels = np.exp(-20 * generator.normal(size=size) ** 2)
    late = prices * (np.arange(5000) > 3000)[:, None]
    assert online(np.hstack([revenue, ages, prices, kernels, late])) == []


@pytest.mark.parametrize("factor", [100, 1e4, 1e12])
def test_a_lasting_change_of_scale_is_soon_accepted(factor):
    rows = np.random.default_rng(0).normal(size=(2000, 48))
    rows[1000:] *= factor
    assert set(online(rows)) <= set(range(1000, 1009))


def test_a_sentinel_that_recurs_is_wild_every_time():
    generator = np.random.default_rng(0)
    values, turns = generator.normal(size=20_000), generator.random(20_000) < 0.05
    turns[:30] = False
    assert online(np.where(turns, 9999, values)) == np.flatnonzero(turns).tolist()


@pytest.mark.parametrize("row", [1, 256, 900])
@pytest.mark.parametrize("column", ["x.a.b", "reward", "age"])
def test_a_log_loses_that_row_and_names_it(column, row):
    generator = np.random.default_rng(0)
    table = {name: generator.normal(size=900) for name in ("x.a.b", "x.a.c", "reward", "age")}
    table[column][row - 1] = 9999
    log = jb.read_log(table | {"action": np.arange(900) % 2}, propensity=0.5, covariates="age")
    assert (log.rounds, log.skipped) == (899, 1) and row not in log.rows
    assert f"data row {row}." in log.warnings[0] and abs(log.covariates).max() < 5
