"""The nuclear-norm start against CVXPY."""

import cvxpy
import numpy as np
import pytest

import jaxbandit as jb

from ..problems import SHAPE, rounds, world


def sample():
    Xs, ys = rounds(count=288)
    actions = np.random.default_rng(0).integers(2, size=len(Xs))
    return Xs, actions, ys[np.arange(len(Xs)), actions]


def convex_solution(Xs, rewards, objective):
    matrix = cvxpy.Variable(SHAPE)
    residuals = rewards - Xs.reshape(len(Xs), -1) @ cvxpy.vec(matrix, order="C")
    cvxpy.Problem(cvxpy.Minimize(objective(residuals, cvxpy.normNuc(matrix)))).solve("CLARABEL")
    return matrix.value


@pytest.mark.parametrize("penalty", [0.05, None])
def test_the_solution_is_that_of_a_convex_solver(penalty):
    Xs, actions, rewards = sample()
    start = jb.nuclear_start(Xs, actions, rewards, arms=2, penalty=penalty)
    for arm in (0, 1):
        pulls = np.sum(actions == arm)

        # A penalty in proportion to the residuals' own size is the square-root lasso.
        def objective(residuals, norm, pulls=pulls):
            if penalty:
                return cvxpy.sum_squares(residuals) / (2 * pulls) + penalty * norm
            factor = 0.7 * np.sqrt(np.mean(Xs**2)) * np.sum(np.sqrt(SHAPE))
            return (cvxpy.norm(residuals) + factor * norm) / np.sqrt(pulls)

        expected = convex_solution(Xs[actions == arm], rewards[actions == arm], objective)
        np.testing.assert_allclose(start[arm], expected, atol=2e-4)


def test_the_start_follows_the_rewards_units():
    Xs, actions, rewards = sample()
    start, scaled = (jb.nuclear_start(Xs, actions, c * rewards, arms=2) for c in (1, 1e4))
    np.testing.assert_allclose(scaled / 1e4, start, atol=1e-4)
    assert np.linalg.norm(start - world().matrices, axis=(1, 2)).max() < 0.2


def test_bad_samples_are_refused_and_an_unfinished_solve_warns():
    Xs, actions, rewards = sample()
    with pytest.raises(ValueError, match=r"every arm from 0 to 1, but holds \[1, 2\]"):
        jb.nuclear_start(Xs, actions + 1, rewards, arms=2)
    with pytest.raises(ValueError, match="rewards must be finite"):
        jb.nuclear_start(Xs, actions, rewards * np.nan, arms=2)
    with pytest.warns(RuntimeWarning, match="raise max_steps"):
        jb.nuclear_start(Xs, actions, rewards, arms=2, max_steps=2)
