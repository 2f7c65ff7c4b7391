"""`streaming` with its span correction, against a plain NumPy version that goes round by round."""

import numpy as np
from numpy.testing import assert_allclose

import jaxbandit as jb

from ..problems import KEY, RANK, SHAPE, near, new_state, rounds, unit_target, world
from .plain import cut, tangent, top


def orthonormal(matrices):
    """Gram-Schmidt on the arms' matrices, as rows."""
    q, r = np.linalg.qr(np.reshape(matrices, (len(matrices), -1)).T)
    return (q * np.sign(np.diag(r))).T


def test_the_corrected_estimates_and_variances_equal_a_plain_version(float64):
    environment = world(intercepts=[0.0, 0.5])
    state = new_state("streaming", intercept=True, start=near(environment, 0.1))
    seen, mean_square, pulls, kept = 30 * np.eye(3), 0.0, 0, []
    for X, y in zip(*rounds(environment, count=400), strict=True):
        matrices = np.asarray(jb.learner_estimate(state))
        offset = float(jb.predict(state, 0 * X)[0])
        state, info = jb.update(state, X, y, KEY)
        if info.action != 0:
            continue
        residual, basis = y[0] - offset - np.sum(matrices[0] * X), orthonormal(matrices)
        z = np.append(basis @ X.ravel(), 1)
        u = np.linalg.solve(seen / seen[-1, -1] + 1e-3 * np.eye(3), z)
        corrected = X + ((u - z)[:2] @ basis).reshape(SHAPE)
        if pulls >= 10:
            terms = matrices[0] + residual * corrected, offset + residual * u[2]
            kept.append((1 / mean_square, *terms, residual * X.ravel(), residual * z, residual * u))
        seen += (1 + pulls / 120) ** 3 * np.outer(z, z)
        # The first reward only places the intercept, so it is no surprise.
        mean_square += ((pulls > 0) * residual**2 - mean_square) / min(pulls + 1, 50 + pulls / 30)
        pulls += 1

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
    for target in (unit_target(), unit_target(5, 2), np.asarray(environment.matrices[1])):
        along = tangent(target, left, right, "tangent").ravel()
        expected = np.sum(cut(mean, RANK) * target), np.sqrt(along @ covariance @ along)
        found = jb.infer(state, target, arm=0)
        assert_allclose((found.value, found.stderr), expected, rtol=1e-5)
    found = jb.intercept(state, arm=0)
    assert_allclose((found.value, found.stderr), (weights @ offsets, of_u[2, 2] ** 0.5), rtol=1e-5)
