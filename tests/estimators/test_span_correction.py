"""`streaming` with its span correction, against a plain NumPy version that goes pull by pull."""

import numpy as np
from numpy.testing import assert_allclose

import jaxbandit as jb
from experiments import gauntlet
from experiments.gauntlet.worlds import WORLDS

from ..problems import (
    KEY,
    RANK,
    SHAPE,
    assert_mean,
    assert_rate,
    near,
    new_state,
    rounds,
    unit_target,
    world,
)
from .plain import PlainScale, cut, tangent, top


def orthonormal(matrices):
    """Gram-Schmidt on the arms' matrices, as rows."""
    q, r = np.linalg.qr(np.reshape(matrices, (len(matrices), -1)).T)
    return (q * np.sign(np.diag(r))).T


def test_the_corrected_estimates_and_variances_equal_a_plain_version(float64):
    environment = world(intercepts=[0.0, 0.5])
    state = new_state("streaming", intercept=True, start=near(environment, 0.1))
    seen, scale, kept = 30 * np.eye(3), PlainScale(SHAPE, RANK), []
    for Xs, ys in zip(*(np.split(part, 40) for part in rounds(environment, 1000)), strict=True):
        matrices = np.asarray(jb.learner_estimate(state))
        offset, basis = float(jb.predict(state, 0 * Xs[0])[0]), orthonormal(matrices)
        undo = np.linalg.inv(seen / seen[-1, -1] + 1e-3 * np.eye(3))
        state, info = jb.rollout(state, Xs, ys, KEY)
        played = np.asarray(info.action) == 0
        residuals = ys[played, 0] - offset - np.tensordot(Xs[played], matrices[0])
        for X, e in zip(Xs[played], residuals, strict=True):
            z = np.append(basis @ X.ravel(), 1)
            u = undo @ z
            corrected = X + ((u - z)[:2] @ basis).reshape(SHAPE)
            terms = matrices[0] + e * corrected, offset + e * u[2]
            kept.append((scale.precision, *terms, e * X.ravel(), e * z, e * u))
            seen += (1 + scale.pulls / 120) ** 3 * np.outer(z, z)
        # The first block only places the intercept, so it counts as one pull with no surprise.
        scale.add(residuals if scale.pulls else [0.0])

    weights, means, offsets, *errors = map(np.array, zip(*kept, strict=True))
    weights /= weights.sum()
    mean = np.tensordot(weights, means, axes=1)
    of_x, of_z, of_u = ((weights**2 * error.T) @ error for error in errors)
    # Start from isotropic errors. Put what the span showed in its place, and give each entry the
    # part of its own variance that the span does not account for.
    basis, tau_squared = orthonormal(jb.learner_estimate(state)), of_z[2, 2]
    outside = tau_squared * (np.eye(basis.shape[1]) - basis.T @ basis)
    covariance = outside + basis.T @ of_u[:2, :2] @ basis
    covariance += np.diag(np.diag(of_x - outside - basis.T @ of_z[:2, :2] @ basis))

    left, _, right = top(mean, RANK)
    weakest = np.linalg.svd(mean, compute_uv=False)[RANK - 1]
    for target in (unit_target(), unit_target(5, 2), np.asarray(environment.matrices[1])):
        along = tangent(target, left, right, "tangent").ravel()
        curvature = (tau_squared / weakest) ** 2 * np.sum((target.ravel() - along) ** 2)
        expected = np.sum(cut(mean, RANK) * target), np.sqrt(along @ covariance @ along + curvature)
        found = jb.infer(state, target, arm=0)
        assert_allclose((found.value, found.stderr), expected, rtol=1e-5)
    found = jb.intercept(state, arm=0)
    assert_allclose((found.value, found.stderr), (weights @ offsets, of_u[2, 2] ** 0.5), rtol=1e-5)


def test_a_chosen_arms_slope_and_level_do_not_drift_against_each_other():
    def warned(seed):
        Xs, ys = rounds(world(sigma=0.05), seed=seed)
        state, _ = jb.rollout(new_state("streaming", intercept=True), Xs, ys, KEY)
        return bool(jb.optimal_value(state).status)

    assert_rate([*map(warned, range(60))], 0.02)


def test_an_arm_that_comes_half_way_biases_neither_the_others_nor_the_value():
    late = WORLDS["arm 1 on offer in the second half"]
    (row,) = gauntlet.run("streaming", {"late": late}, reps=30)
    assert_rate(row.covered["value"], 0.95)
    assert_mean(row.covered["differences"].mean(axis=(1, 2)), 0.95)
