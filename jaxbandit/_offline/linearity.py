"""A test that the reward is linear in the context.

The test of the rank compares linear models, so it cannot see that all of them are wrong. If one is
right, its residuals are unrelated to anything known before the reward. This test tries powers of
the prediction, which show a bend, and the propensity, which shows a fit that depends on the policy.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc

PROBES = 4


class Probes:
    """An arm's sums of w g (g, z)' and (w e)^2 g (g, z)', for the probes g and the rows z."""

    def __init__(self, size: int) -> None:
        self._sums = np.zeros((2, PROBES, PROBES + size))

    def add(
        self,
        rows: Float[np.ndarray, "n size"],
        predictions: Float[np.ndarray, " n"],
        propensities: Float[np.ndarray, " n"],
        weights: Float[np.ndarray, " n"],
        weighted_residuals: Float[np.ndarray, " n"],
    ) -> None:
        """Add rounds, whose predictions are measured from their mean."""
        rarity, squares = propensities**-0.5, predictions**2
        probes = np.array([squares, squares * predictions, rarity, rarity * predictions])
        weighted = np.concatenate([weights * probes, weighted_residuals**2 * probes])
        self._sums += np.hstack([weighted @ probes.T, weighted @ rows]).reshape(self._sums.shape)

    def p_value(
        self,
        gram: Float[np.ndarray, "size size"],
        meat: Float[np.ndarray, "size size"],
        residual: Float[np.ndarray, " size"],
        tangent: Float[np.ndarray, "size parameters"],
    ) -> float:
        """A score test of the part of the probes that the fit could not have absorbed.

        `gram` and `meat` are the same two sums for z z'. A row times `residual` is its residual,
        and times `tangent` its coordinates in the fit's tangent space.
        """
        score = np.append(self._sums[0, :, PROBES:] @ residual, residual @ gram @ tangent)

        def joined(sums: np.ndarray, square: np.ndarray) -> np.ndarray:
            cross = sums[:, PROBES:] @ tangent
            return np.block([[sums[:, :PROBES], cross], [cross.T, tangent.T @ square @ tangent]])

        return _score_test(score, joined(self._sums[0], gram), joined(self._sums[1], meat))


def _score_test(score: np.ndarray, gram: np.ndarray, meat: np.ndarray) -> float:
    if not (np.isfinite(gram).all() and np.isfinite(meat).all()):
        return np.nan
    units = np.where(np.diag(gram) > 0, np.diag(gram), np.inf) ** -0.5
    gram = gram * np.outer(units, units)
    absorbed = np.linalg.lstsq(gram[PROBES:, PROBES:], gram[PROBES:, :PROBES], rcond=1e-10)[0]
    left = np.vstack([np.eye(PROBES), -absorbed])
    # Constant propensities, for one, leave nothing of their probes.
    sizes, directions = np.linalg.eigh(left.T @ gram @ left)
    left = units[:, None] * left @ directions[:, sizes > 1e-8]
    if not left.size:
        return 1.0
    statistic = score @ left @ np.linalg.pinv(left.T @ meat @ left, hermitian=True) @ left.T @ score
    return float(chdtrc(left.shape[1], statistic))
