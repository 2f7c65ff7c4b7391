"""The study engine: coverage, replications that stand alone, summaries and folders."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._study.engine import _width
from jaxbandit._study.replication import Run

from ..problems import DEBIASED, ROUNDS, assert_rate, near, new_state, unit_target, world
from .small import small_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def coverage():
    # Not the nuclear start: on so small a problem its shrinkage along u1 v1' is as large as the
    # noise, which the published variance leaves out (see the limits in docs/method.md).
    methods = {"paper": {"start": near(world())}, "streaming": {}}
    return jb.study(world(), methods, steps=[1000, ROUNDS], reps=800)


def test_intervals_cover_and_streaming_is_shorter(coverage):
    last = [(i, row) for i, row in enumerate(coverage.rows) if row["steps"] == ROUNDS]
    assert len(last) == 2 * 8
    for i, row in last:
        errors = np.abs(coverage.estimates.value[i] - row["truth"])
        hits = errors <= 1.959964 * coverage.estimates.stderr[i]
        assert row["coverage"] == pytest.approx(np.mean(hits))
        assert_rate(hits, 0.95)
        assert row["failed"] == 0 and row["flagged"] <= 0.05 * row["reps"]
    lengths = {row["method"]: row["length"] for _, row in last if row["target"] == "difference"}
    assert lengths["streaming"] < 0.6 * lengths["paper"]


def test_regret_is_the_price_of_exploring(coverage):
    # Once the greedy arm is right, a share epsilon / 2 of the rounds lose E|<M1 - M0, X>| = 2 V*.
    early, late = (
        coverage.regret[i] for i, row in enumerate(coverage.rows[:16]) if row["target"] == "value"
    )
    assert np.mean(late - early) == pytest.approx(
        1000 * 0.1 * float(world().optimal_value()), rel=0.03
    )


def test_a_replication_can_be_replayed_alone_by_rollout():
    result = small_study()
    Xs, ys, key = jb.replication(world(), index=4, steps=200)
    for method in DEBIASED:
        state, _ = jb.rollout(new_state(method, start=near(world())), Xs, ys, key)
        expected = {"T1": jb.infer(state, unit_target(), arm=1), "value": jb.optimal_value(state)}
        for i, row in enumerate(result.rows):
            if (
                (row["method"], row["steps"]) == (method, 200)
                and row["arm"] != 0
                and row["target"] in expected
            ):
                found = result.estimates.value[i, 4], result.estimates.stderr[i, 4]
                estimate = expected.pop(row["target"])
                np.testing.assert_allclose(found, (estimate.value, estimate.stderr), rtol=1e-4)
        assert not expected


def test_results_depend_only_on_the_seed_and_the_index():
    whole = small_study().estimates.value
    np.testing.assert_array_equal(small_study(reps=[5, 1]).estimates.value, whole[:, [5, 1]])
    np.testing.assert_allclose(small_study(chunk=3).estimates.value, whole, atol=1e-5)
    assert not np.allclose(small_study(seed=1).estimates.value, whole, atol=1e-5)


def test_seeds_that_differ_beyond_32_bits_give_other_studies():
    low, high = (small_study(seed=seed).estimates.value for seed in (1, 2**32 + 1))
    assert not np.allclose(low, high, atol=1e-5)


def test_the_default_generator_changes_no_study():
    expected = small_study().estimates.value
    with jax.default_prng_impl("rbg"):
        np.testing.assert_allclose(small_study(chunk=3).estimates.value, expected, atol=1e-5)


def test_a_grid_is_its_points_run_one_by_one():
    settings = {"steps": 200, "reps": 2, "chunk": 1}
    grid = jb.study(
        world(), "streaming", grid={"sigma": [0.1, 1], "epsilon": [0.1, 0.5]}, **settings
    )
    alone = jb.study(world(sigma=1), "streaming", epsilon=0.1, **settings)
    chosen = [(cell["sigma"], cell["epsilon"]) == (1, 0.1) for cell in grid.cells]
    np.testing.assert_allclose(grid.estimates.value[chosen], alone.estimates.value, atol=1e-4)
    assert len(np.unique(grid.estimates.value[::8, 0])) == 4


def test_failed_replications_count_as_misses():
    value, stderr = np.array([[1.0, 1.3, np.nan, 0.0]]), np.array([[0.1, 0.1, np.inf, np.inf]])
    estimates = jb.Estimate(value, stderr, np.array([[0, 0, 2, 1]]))
    cell = {"method": "=a_b", "steps": 1, "arm": 0, "target": "T1", "truth": 1.0}
    result = jb.Study([cell], estimates, np.array([[1.0, 2.0, 3.0, 6.0]]), {})
    expected = {
        "coverage": 0.25,
        "power": 0.5,
        "failed": 2,
        "bias": 0.15,
        "bias_se": 0.15,
        "regret": 3,
    }
    assert {key: result.rows[0][key] for key in expected} == pytest.approx(expected)
    assert result.rows[0]["empirical_se"] == pytest.approx(np.std([1, 1.3], ddof=1))
    assert "The learner diverged" in repr(result)
    assert r"=a\_b & 1 & 0 & T1" in result.to_latex()
    assert result.to_csv().splitlines()[1].startswith("'=a_b,1,0,T1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reps": 0}, "reps must be at least 1"),
        ({"seed": 2**64}, r"seed must be below 2\^64"),
        ({"steps": [0]}, "steps must be at least 1"),
        ({"grid": {"epsilon": 0.1}}, "grid's epsilon must be a list"),
        ({"grid": {"sigma": [-1]}}, "sigma must be"),
        ({"epsilom": 0.1}, "but is 'epsilom'"),
        ({"targets": {"a": np.ones((6, 8))}}, "target a has shape"),
        ({"environment": world(contexts=lambda key: np.ones(3))}, "context has shape"),
    ],
)
def test_a_wrong_study_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        small_study(**change)


@pytest.mark.parametrize(
    ("stats", "free"), [(None, 2**31), ({"bytes_limit": 9e6, "bytes_in_use": 1e6}, 8e6)]
)
def test_a_chunk_fits_an_accelerator_whether_or_not_it_reports_its_memory(stats, free):
    state, device = (
        new_state("streaming"),
        SimpleNamespace(platform="gpu", memory_stats=lambda: stats),
    )
    each = 25 * 8 * 6 * 4 + sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    assert free / 20 < _width([Run(state, 0, None)], device) * each <= free / 8
