"""The published method as a parallel Numba loop in float32, to time the engine against."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

compiled = numba.njit(nogil=True, fastmath=True, error_model="numpy")


@compiled
def _balance(left: np.ndarray, right: np.ndarray) -> None:
    """Rebalance U' and V' in place, through r x r algebra alone."""
    lower = np.linalg.cholesky(left @ left.T)
    values, vectors = np.linalg.eigh(lower.T @ (right @ right.T) @ lower)
    scales = np.sqrt(np.sqrt(values)).reshape(-1, 1)
    left[:] = (scales * vectors.T) @ np.linalg.inv(lower) @ left
    right[:] = (vectors.T / scales) @ lower.T @ right


@compiled
def _replicate(
    generator: np.random.Generator,
    truth: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    steps: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    arms, rank, rows = left.shape
    columns = right.shape[2]
    totals, moments, psi = np.zeros_like(truth), np.zeros((arms, 2)), np.zeros(2)
    estimates = np.empty_like(truth)
    for arm in range(arms):
        estimates[arm] = left[arm].T @ right[arm]
    for t in range(1, steps + 1):
        X = generator.standard_normal((rows, columns), dtype=np.float32)
        scores = estimates.reshape(arms, -1) @ X.ravel()
        greedy = int(scores[1] > scores[0])
        arm, propensity = (greedy, 0.95) if generator.random() < 0.95 else (1 - greedy, 0.05)
        residual = truth[arm].ravel() @ X.ravel() + 0.1 * generator.standard_normal() - scores[arm]
        weight = np.float32(residual / propensity)
        for i in range(rows):
            for j in range(columns):
                totals[arm, i, j] += estimates[arm, i, j] + weight * X[i, j]
                totals[1 - arm, i, j] += estimates[1 - arm, i, j]
        moments[arm, 0] += residual * weight
        moments[arm, 1] += propensity**-2
        value = scores[greedy] + (arm == greedy) * weight
        psi[0] += value
        psi[1] += value**2
        step = np.float32(0.1 * max(t, 300) ** -0.99 * weight)
        across, along = right[arm] @ X.T, left[arm] @ X
        for k in range(rank):
            for i in range(rows):
                left[arm, k, i] += step * across[k, i]
            for j in range(columns):
                right[arm, k, j] += step * along[k, j]
        _balance(left[arm], right[arm])
        np.dot(left[arm].T, right[arm], estimates[arm])
    return totals / steps, moments / steps, psi / steps


def replicate(truth: np.ndarray, start: np.ndarray, rank: int, steps: int, reps: int) -> np.ndarray:
    """Each replication's debiased means, with one thread and one ziggurat generator to a core."""
    left, values, right = np.linalg.svd(start)
    roots = np.sqrt(values[:, :rank, None])
    factors = (roots * left.mT[:, :rank], roots * right[:, :rank])

    def one(seed: int) -> np.ndarray:
        copies = (np.array(part, np.float32, order="C") for part in (truth, *factors))
        return _replicate(np.random.default_rng(seed), *copies, steps)[0]

    with ThreadPoolExecutor(numba.get_num_threads()) as pool:
        return np.stack(list(pool.map(one, range(reps))))
