"""`newton`'s algebra against plain NumPy, where its expansion is exact."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxbandit._links import IDENTITY, LINKS
from jaxbandit.estimators._newton.expansion import Habits, after_move, expand
from jaxbandit.estimators._newton.fit import fit_arm
from jaxbandit.estimators._newton.frame import Frame, Layout, Model
from jaxbandit.estimators._newton.step import Step, take_step

LAYOUT, COUNT = Layout((3, 2), 2, 2, True), 2000


def problem(seed):
    """Weighted rounds with one covariate, and a model in a skewed frame."""
    generator = np.random.default_rng(seed)
    X, z = 1 + generator.normal(size=(COUNT, 3, 2)), generator.normal(3, 2, (COUNT, 2))
    z[:, 0] = 1
    y = X[:, 0, 0] - X[:, 2, 1] + z[:, 1] + X[:, 1, 0] * generator.normal(size=COUNT)
    bases = (np.eye(n) + generator.uniform(-0.3, 0.3, (n, n)) for n in (3, 2))
    frame = Frame(*bases, generator.normal(size=(3, 2)), np.array([0, 2.0]))
    model = Model(frame, np.eye(3, 2) / 10, np.array([0.3, 0.1]))
    return model, (generator.uniform(1, 2, COUNT), X, z, y)


def expansion(model, data, link=IDENTITY):
    return expand(LAYOUT, link, model, Habits(0.0, 1e9, 1.0), *data)


@jax.jit
def carried_and_fresh(model, data, step, whitening):
    new, carried, _ = take_step(LAYOUT, model, expansion(model, data), step, 1, whitening)
    return new, carried, expansion(new, data)


@given(st.integers(0, 1000))
def test_sums_that_are_carried_to_a_new_model_are_those_taken_there(seed):
    with jax.enable_x64(True):
        (model, data), generator = problem(seed), np.random.default_rng(seed)
        step = Step(generator.normal(size=(3, 2)), generator.normal(size=2))
        whitening = problem(seed + 1)[0].frame[:2]
        new, carried, fresh = jax.device_get(carried_and_fresh(model, data, step, whitening))
    assert np.linalg.matrix_rank(new.core) == 1
    assert_allclose(carried.information, fresh.information, atol=1e-7)
    assert_allclose(carried.score, fresh.score, atol=1e-7)
    assert_allclose(carried.moments[:2], fresh.moments[:2], atol=1e-7)


def test_at_full_rank_the_fit_is_weighted_least_squares_with_whites_covariance(float64):
    model, data = problem(0)
    w, X, z, y = data
    design = np.column_stack([X.reshape(COUNT, -1), z])
    bread = np.linalg.inv(design.T * w @ design)
    solution = bread @ (design.T * w @ y)
    errors = y - np.tensordot(X - model.frame.centre, model.matrix) - (z - [0, 2]) @ [0.3, 0.1]
    variances = np.diag(bread @ (design.T * (w * errors) ** 2 @ design) @ bread)

    @jax.jit
    def answers(model):
        fit = fit_arm(LAYOUT, IDENTITY, model, expansion(model, data), 2, arms=2, soft=False)
        return fit.matrix, fit.coefficients, fit.entry_variances(), fit.intercept()[1]

    matrix, coefficients, entry_variances, intercept_variance = answers(model)
    assert_allclose(np.r_[matrix.ravel(), coefficients], solution, atol=1e-7)
    assert_allclose(np.r_[entry_variances.ravel(), intercept_variance], variances[:7], rtol=1e-3)


def test_under_the_log_link_a_move_changes_the_residuals_sum_rightly_to_second_order(float64):
    (model, data), link = problem(0), LINKS["log"]
    core, terms = np.full((3, 2), 0.004), np.array([0.0, -0.005])

    @jax.jit
    def sums_of_residuals(model):
        sums = expansion(model, data, link)
        moved = Model(model.frame, model.core + core, model.coefficients + terms)
        linear = sums.score - sums.information @ LAYOUT.gather(core, terms)
        return (
            linear,
            after_move(LAYOUT, sums, core, terms).score,
            expansion(moved, data, link).score,
        )

    linear, carried, exact = (score[LAYOUT.entries] for score in sums_of_residuals(model))
    assert abs(carried - exact) < abs(linear - exact) / 20
