"""Tensors of low Tucker rank, against plain NumPy, finite differences and tensorly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit._numerics.rank import kept_beyond, rank_p_value
from jaxbandit._numerics.sides import capped, folded, raised, unfolded
from jaxbandit._numerics.tucker import nearest

from ..problems import assert_rate


@st.composite
def problems(draw):
    """A shape of three or four sides, a rank that it allows, and a generator."""
    shape = tuple(draw(st.lists(st.integers(2, 5), min_size=3, max_size=4)))
    rank = capped([draw(st.integers(1, 3)) for _ in shape], shape)
    return shape, rank, np.random.default_rng(draw(st.integers(0, 1000)))


def built(core, factors):
    for factor in factors:
        core = np.tensordot(core, factor, (0, 1))
    return core


def parts(shape, rank, generator):
    factors = (np.linalg.qr(generator.normal(size=x)).Q for x in zip(shape, rank, strict=True))
    return [generator.normal(size=rank), *factors]


def tangent_projector(core, *factors):
    """On the span of the derivatives in the core and the factors, each of which is linear."""
    given, moves = [core, *factors], []
    for place, part in enumerate(given):
        for unit in np.eye(part.size).reshape(-1, *part.shape):
            first, *rest = *given[:place], unit, *given[place + 1 :]
            moves.append(built(first, rest).ravel())
    return np.linalg.pinv(moves, 1e-9) @ moves


@given(problems())
def test_the_tangent_basis_spans_the_derivatives_and_has_k_members(problem):
    shape, rank, _ = problem
    core, *factors = parts(*problem)
    # There is room for one more direction than the rank, as under a traced one.
    room = tuple(np.minimum(np.add(rank, 1), shape))
    basis = unfolded(nearest(built(core, factors), rank, room).subspaces().basis, 0)
    assert_allclose(basis.T @ basis, tangent_projector(core, *factors), atol=1e-7)
    assert_allclose(np.sum(basis**2), jb.estimators.tangent_dimension(shape, rank))


@given(problems())
def test_the_bend_is_the_second_derivative_of_a_cut(problem):
    shape, rank, generator = problem
    core, *factors = parts(*problem)
    here = nearest(built(core, factors), rank, rank)
    space, slope = here.subspaces(), generator.normal(size=shape)
    step = 1e-4 * generator.normal(size=len(space.basis))
    move = np.tensordot(step, space.basis, 1)
    there = sum(nearest(here.matrix + x, rank, rank).matrix for x in (move, -move)) / 2
    expected = np.sum((slope - space.tangent(slope)) * (there - here.matrix))
    assert_allclose(step @ here.bend(space.basis, slope) @ step, expected, rtol=1e-3, atol=1e-12)


def test_the_nearest_tensor_is_tensorlys():
    tensorly = pytest.importorskip("tensorly")
    shape, rank, generator = (7, 6, 5), (3, 2, 2), np.random.default_rng(0)
    truth = np.asarray(jb.environments.low_rank(shape, rank=rank).matrices[0], float)
    noisy = truth + 0.05 * generator.normal(size=shape)
    theirs = tensorly.decomposition.tucker(noisy, rank, tol=1e-15, n_iter_max=200).to_tensor()
    assert_allclose(nearest(noisy, rank, rank).matrix, theirs, atol=1e-6)


@given(problems())
def test_a_world_has_the_rank_that_was_asked_for(problem):
    shape, rank, _ = problem
    values = np.arange(max(rank), 0, -1)
    for tensor in np.asarray(jb.environments.low_rank(shape, values, rank=rank).matrices):
        sides = [unfolded(tensor, side) for side in range(len(shape))]
        assert tuple(np.linalg.matrix_rank(x, 1e-4) for x in sides) == rank
        found = np.linalg.svd(sides[np.argmax(rank)], compute_uv=False)
        assert_allclose(found[: len(values)], values, rtol=1e-5)
        assert np.array_equal(folded(sides[1], 1, shape), tensor)


@given(problems(), st.lists(st.integers(1, 5), min_size=4, max_size=4))
def test_a_rank_that_is_raised_is_one_that_a_tensor_can_have(problem, wanted):
    shape, highest, _ = problem
    found = tuple(raised(np.array(wanted[: len(shape)]), highest).tolist())
    assert found == capped(found, shape) and np.all(np.less_equal(found, highest))
    assert np.all(found >= np.minimum(wanted[: len(shape)], highest))


def test_the_sides_share_the_level_of_the_test_of_the_rank():
    shape, noise = (8, 7, 6), np.random.default_rng(0).normal(size=(2000, 8, 7, 6))
    beyond = (unfolded(noise, side, 1)[:, 2:, 2:] for side in range(3))
    strengths = np.transpose([np.linalg.norm(x, 2, axis=(1, 2)) ** 2 for x in beyond])
    for p_values in rank_p_value(strengths, shape, np.array([2, 2, 2])).T:
        assert_rate(p_values < 0.15, 0.05)


def test_the_share_is_that_of_the_weakest_side_that_is_cut():
    edge, rank = 7**0.5 + 23**0.5, np.array([2, 2, 3])
    kept = kept_beyond(np.array([1e6, (1 + 1.5 * edge) ** 2, 1.0]), False, (8, 8, 3), rank)
    assert_allclose(kept.share, 0.5)


@pytest.mark.parametrize(
    ("shape", "rank", "cause"),
    [
        ((6, 5, 4), (2, 2), "rank has 2 numbers, but a context is 6 x 5 x 4. Give one for each"),
        ((6, 5), (2, 2), "A matrix has one rank"),
        ((6, 5, 4), 5, "side 3 is at most its length, 4"),
        ((6, 5, 4), (5, 2, 2), "side 1 is at most the product of the other sides' ranks, 4"),
        ((6, 5, 4), (2, 0, 2), "at least 1"),
        ((6, 5, 4), (2, 1.5, 2), "whole number"),
    ],
)
def test_a_rank_that_cannot_be_is_refused_with_its_cause(shape, rank, cause):
    log = {"context": np.ones((40, *shape)), "action": np.arange(40) % 2, "reward": np.arange(40)}
    for call in (
        lambda: jb.init(shape, rank),
        lambda: jb.environments.low_rank(shape, rank=rank),
        lambda: jb.analyze(log, propensity=0.5, rank=rank),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
