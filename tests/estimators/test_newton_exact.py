"""`newton`'s running sums against sums that are taken afresh, and against a log's fit."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import jaxbandit as jb
from jaxbandit._likelihood.frame import Form, Frame, Layout, Point
from jaxbandit._links import IDENTITY, LINKS
from jaxbandit.estimators._newton.sums import Habits, centred, expand, in_bases, moved

COUNT, SHAPE = 2000, (4, 3)


def problem(seed, layout):
    """Weighted rounds with one covariate, and a point in a skewed frame."""
    generator = np.random.default_rng(seed)
    X, z = 1 + generator.normal(size=(COUNT, *SHAPE)), generator.normal(3, 2, (COUNT, 2))
    z[:, 0] = 1
    y = X[:, 0, 0] - X[:, 2, 1] + z[:, 1] + X[:, 1, 0] * generator.normal(size=COUNT)
    bases = (np.eye(n) + generator.uniform(-0.3, 0.3, (n, n)) for n in SHAPE)
    frame = Frame(*bases, generator.normal(size=SHAPE), np.array([0, 2.0]))
    position = layout.join(np.diag([0.1, 0, 0, 0])[:, :3], np.array([0.3, 0.1]))
    return Point(frame, position), (generator.uniform(1, 2, COUNT), X, z, y)


def sums_at(layout, point, data, link=IDENTITY):
    (weights, X, z, y), habits = data, Habits(0.0, 99.0, np.zeros(layout.size), 1.0)
    return expand(layout, link, *point.frame.centred(X, z), y, point, habits, weights)


@given(st.integers(0, 1000), st.sampled_from([1, 3]))
def test_sums_that_are_carried_to_a_new_point_are_those_taken_there(seed, width):
    layout, generator = Layout(SHAPE, width, 2), np.random.default_rng(seed)
    point, data = problem(seed, layout)
    point, sums = centred(layout, point, sums_at(layout, point, data))
    move = layout.scatter(generator.normal(size=layout.size))
    sums, _ = moved(layout, IDENTITY, point, sums, point.position + move)
    # Triangular bases leave the span of the coordinates as it is.
    bases = [np.triu(x) for x in problem(seed + 1, layout)[0].frame[:2]]
    point, carried = in_bases(layout, Point(point.frame, point.position + move), sums, bases)
    fresh = sums_at(layout, point, data)
    assert_allclose(carried.information, fresh.information, atol=1e-7)
    assert_allclose(layout.gather(carried.score), layout.gather(fresh.score), atol=1e-7)
    assert_allclose(carried.moments[:2], fresh.moments[:2], atol=1e-7)
    assert_allclose(carried.residual, fresh.residual, rtol=1e-9)


@given(st.integers(0, 1000))
def test_the_score_of_single_cells_is_carried_exactly_outside_the_coordinates_too(seed):
    layout, generator = Layout(SHAPE, 1, 2), np.random.default_rng(seed)
    point, (weights, _, z, y) = problem(seed, layout)
    cells = np.eye(12)[generator.integers(12, size=COUNT)] * generator.normal(2, 1, (COUNT, 1))
    data = weights, cells.reshape(-1, *SHAPE), z, y
    point, sums = centred(layout, point, sums_at(layout, point, data)._replace(crowded=0.0))
    move = layout.join(generator.normal(size=SHAPE), np.zeros(2))
    found = moved(layout, IDENTITY, point, sums, point.position + move)[0].score - sums.score
    features = point.frame.core(data[1] - point.frame.centre).reshape(COUNT, -1)
    assert_allclose(found[:12], -(weights * features.T) @ features @ move[:12], atol=1e-7)


@given(st.integers(0, 1000), st.sampled_from([1, 2, 3, 4]))
def test_a_form_in_other_bases_is_that_of_their_kronecker_product(seed, width):
    layout, generator = Layout((5, 4), width, 2), np.random.default_rng(seed)
    left, right, factor = (generator.normal(size=(n, n)) for n in (5, 4, layout.size))
    own, turn = np.ix_(*[layout.gather(np.arange(22))] * 2), block_diag(np.kron(left, right), 1, 1)
    full = 0.7 * np.eye(22)
    full[own] = factor @ factor.T
    found = layout.restricted(Form(full[own], 0.7), (left, right), layout.places)
    assert_allclose(found, (turn.T @ full @ turn)[own], atol=1e-9)


def test_under_the_log_link_moves_change_the_residuals_sum_rightly_to_second_order():
    """However far the point has been on its way."""
    layout, link = Layout(SHAPE, 3, 2), LINKS["log"]
    point, (*data, rewards) = problem(0, layout)
    data.append(np.abs(rewards))
    move, sums = np.r_[np.full(12, 0.004), 0.0, -0.005], sums_at(layout, point, data, link)
    exact = sums_at(layout, Point(point.frame, point.position + move), data, link).score
    for step in 30 * move, -29 * move:
        sums = moved(layout, link, point, sums, point.position + step)[0]
    bent = sums.score + sums.mean_stray * sums.skew
    assert abs(bent - exact)[12] < abs(sums.score - exact)[12] / 20


@pytest.mark.parametrize(("values", "rank"), [((1, 0.5), 2), ((1, 0.5), 1), ((1,), 2), ((1,), 3)])
def test_least_squares_online_is_that_of_the_log(values, rank, float64):
    """At a rank that holds, one that is refuted, one that is too high, and none."""
    generator = np.random.default_rng(0)
    Xs = 5 + np.cumsum(generator.normal(size=(600, *SHAPE)), axis=1)
    ages = generator.normal(40, 10, (600, 1))
    ys = np.einsum("tij,aij->ta", Xs, jb.environments.low_rank(SHAPE, values).matrices)
    ys += ages / 10 + 0.2 * generator.normal(size=ys.shape) - ys.mean(axis=0)
    state = jb.init(SHAPE, 3, method="gram", covariates=1, epsilon=0.5)
    state, info = jb.rollout(state, Xs, ys, jax.random.key(0), covariates=ages)
    log = {x: getattr(info, x) for x in ("action", "reward", "propensity")}
    found = jb.analyze(log | {"context": Xs, "age": ages[:, 0]}, covariates="age", weight_power=0.5)
    for ask in (jb.entries, jb.intercept, jb.coefficients):
        online, logged = (ask(x, arm=1, baseline=0, rank=rank) for x in (state, found))
        assert np.all(np.abs(online.value - logged.value) < 1e-4 * logged.stderr)
        assert_allclose(online.stderr, logged.stderr, rtol=0.2)
