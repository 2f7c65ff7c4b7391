"""The test of linearity against a score test done in plain NumPy."""

import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb


def test_with_constant_propensities_it_is_ramseys_reset_test():
    """The two probes that hold the propensity then drop out, and leave two degrees of freedom."""
    generator = np.random.default_rng(0)
    contexts, actions = generator.normal(size=(2000, 4, 3)), generator.integers(2, size=2000)
    signal = np.tensordot(contexts, generator.normal(size=(4, 3))) / 4
    rewards = signal + 0.03 * signal**2 + 0.5 * generator.normal(size=2000)
    log = {"context": contexts, "action": actions, "reward": rewards}
    analysis = jb.analyze(log, propensity=0.5, method="gram", rank=3, weight_power=0.5)

    for arm, found in enumerate(analysis.diagnostics):
        played = actions == arm
        basis = np.linalg.qr(np.c_[contexts[played].reshape(-1, 12), np.ones(played.sum())]).Q
        fitted = basis @ (basis.T @ rewards[played])
        residuals = rewards[played] - fitted
        powers = np.c_[fitted**2, fitted**3]
        powers -= basis @ (basis.T @ powers)
        left_out = powers * (residuals / (1 - np.sum(basis**2, axis=1)))[:, None]
        score = residuals @ powers
        statistic = score @ np.linalg.solve(left_out.T @ left_out, score)
        assert found.linearity_p_value == pytest.approx(stats.chi2.sf(statistic, 2), rel=1e-4)
