import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.gradients import derivatives
from experiments.gradients.derivatives import quick_jit, worst_error
from jaxbandit._numerics.factors import balance, factorise
from jaxbandit._numerics.linalg import inner, inverse, inverse_cholesky, product
from jaxbandit._numerics.scan import checkpointed_scan, grouping
from jaxbandit._numerics.spectral import decompose, leading_subspaces

SPECTRA = [(1, 1, 0, 0), (1, 1, 0.3, 0.3), (2, 1, 0, 0), (1, 1 + 1e-15, 1e-16, 0), (50, 1, 0.5, 0)]


def with_two_derivatives(function):
    """A matrix's value, gradient, and Hessian times a move, all from one program.

    The function runs inside a scan, as in the library, where JAX can lose a custom rule.
    """

    def scalar(matrix):
        return jnp.sum(jnp.sin(1 + jax.lax.map(function, jnp.stack([matrix, matrix / 2]))))

    return quick_jit(lambda matrix, move: jax.jvp(jax.value_and_grad(scalar), (matrix,), (move,)))


@with_two_derivatives
def projection(matrix):
    subspaces = leading_subspaces(matrix, decompose(matrix), 2)
    return subspaces.core(matrix) + subspaces.tangent(jnp.arange(24).reshape(6, 4) / 24)


@with_two_derivatives
def balanced_start(matrix):
    left, right = balance(factorise(matrix, 2, jax.random.key(0)))
    return left.T @ left @ jnp.eye(6, 4) + left.T @ right


@pytest.mark.parametrize("program", [projection, balanced_start], ids=["projection", "start"])
@given(seed=st.integers(0, 1000), spectrum=st.sampled_from(SPECTRA), rotated=st.booleans())
def test_two_derivatives_are_right_where_singular_values_tie(program, seed, spectrum, rotated):
    generator = np.random.default_rng(seed)
    left, right = (np.linalg.qr(generator.normal(size=(n, 4))).Q for n in (6, 4))
    matrix = left * spectrum @ right.T if rotated else np.eye(6, 4) * spectrum
    move = generator.normal(size=matrix.shape)
    with jax.enable_x64(True):
        (_, gradient), (slope, curvature) = program(matrix, move)
        ahead, behind = (program(matrix + step * move, move)[0] for step in (1e-6, -1e-6))
        first, second = (np.asarray(a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True))
    np.testing.assert_allclose([slope, np.vdot(gradient, move)], first, rtol=1e-5)
    assert np.linalg.norm(np.asarray(curvature) - second) < 1e-5 * np.linalg.norm(second)


def test_the_small_algebra_has_the_derivatives_of_the_library_routines(float64):
    def ours(matrix):
        gram = inner(matrix.T, matrix.T)
        return product(inverse(gram), inverse_cholesky(gram))

    def library(matrix):
        gram = matrix.T @ matrix
        return jnp.linalg.inv(gram) @ jnp.linalg.inv(jnp.linalg.cholesky(gram))

    matrix, move = np.random.default_rng(0).normal(size=(2, 6, 3))
    found, expected = (with_two_derivatives(f)(matrix, move) for f in (ours, library))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-8), found, expected)


def test_a_zero_gap_leaves_the_gradient_finite(float64):
    for matrix in (np.zeros((6, 4)), np.eye(6, 4)):
        assert np.isfinite(projection(matrix, matrix)[0][1]).all()


# Each of these compiles for a long time. `experiments/gradients/` runs every combination.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "calls", "mode"),
    [
        ("paper", "rollout", derivatives.reverse),
        ("streaming", "replay, update", derivatives.forward),
        ("newton", "rollout", derivatives.forward),
    ],
)
def test_a_whole_experiment_matches_central_differences(float64, method, calls, mode):
    error = mode(partial(derivatives.answers, method, calls))
    for name, inputs in derivatives.cases(method).items():
        assert error(inputs) < 1e-5, name


def test_the_comparison_notices_a_wrong_slope():
    assert worst_error(np.sin, 1.0, [1.0], [np.cos(1.0)]) < 1e-8
    assert worst_error(np.sin, 1.0, [1.0], [np.cos(1.0) * 1.0001]) > 1e-5
    assert not worst_error(np.sin, 1.0, [1.0], [np.nan]) < 1e-5


@given(st.integers(1, 10**7))
def test_groups_hold_every_step_and_are_about_as_many_as_the_square_root(steps):
    groups, size = grouping(steps)
    assert steps <= groups * size < steps + size
    assert max(groups, size) <= 4 * math.sqrt(steps) + 1


def step(carry, number):
    return jnp.sin(carry + number), jnp.sum(carry) * number


def checkpointed(numbers):
    grouped = numbers.reshape(grouping(len(numbers)))
    carry, outputs = checkpointed_scan(step, jnp.linspace(0, 1, 1000), grouped)
    return jnp.sum(carry) + jnp.sum(outputs)


def test_checkpoints_change_neither_the_value_nor_two_derivatives(float64):
    def plain(numbers):
        return sum(map(jnp.sum, jax.lax.scan(step, jnp.linspace(0, 1, 1000), numbers)))

    numbers, move = np.random.default_rng(0).normal(size=(2, 36))
    found, expected = (
        jax.jvp(jax.jit(jax.value_and_grad(function)), (numbers,), (move,))
        for function in (checkpointed, plain)
    )
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9), found, expected)


def test_memory_grows_as_the_square_root_of_the_steps():
    programs = (jax.jit(jax.grad(checkpointed)).lower(np.ones(n)).compile() for n in (100, 10_000))
    short, long = (program.memory_analysis().temp_size_in_bytes for program in programs)
    assert long < 10 * short


def test_every_check_lets_a_second_derivative_pass(float64):
    inputs = derivatives.cases("streaming")["skipped rounds"]

    def answers(epsilon):
        return derivatives.answers("streaming", "rollout", inputs._replace(epsilon=epsilon))

    assert jax.eval_shape(jax.jacfwd(jax.jacfwd(answers)), inputs.epsilon).shape == (7,)
