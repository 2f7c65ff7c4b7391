"""`analyze` against two packages for regression of low rank, which give no intervals."""

import time
from collections.abc import Callable

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import expit

import jaxbandit as jb
from jaxbandit._core.checks import check_rank
from jaxbandit._links import LINKS
from jaxbandit._numerics.sides import multiplied, unfolded
from jaxbandit._offline.fitted import Request
from jaxbandit._offline.glm.fit import fit_glm
from jaxbandit._offline.rounds import by_arm

from ..tables import markdown, page_of

RANK, LOGS = 2, 3
CASES = (
    ("identity", (8, 8), 6000),
    ("identity", (28, 28), 10_000),
    ("logit", (8, 8), 6000),
    ("logit", (20, 20), 20_000),
    ("identity", (6, 5, 4), 2000),
    ("identity", (12, 12, 12), 6000),
)
"""The link, a context's shape and the rounds."""

Log = dict[str, np.ndarray]


def simulate(link: str, shape: tuple[int, ...], rounds: int, seed: int) -> tuple[Log, np.ndarray]:
    """Two arms by a coin, with no intercepts, which the other packages do not fit."""
    generator = np.random.default_rng(seed)
    matrices = np.asarray(jb.environments.low_rank(shape, (1.5, 1.0), seed=seed).matrices, float)
    roots = [np.linalg.cholesky(toeplitz(0.5 ** np.arange(side))) for side in shape]
    contexts = multiplied(generator.normal(size=(rounds, *shape)), roots)
    actions = generator.integers(2, size=rounds)
    scores = np.sum(unfolded(contexts * matrices[actions], 0), axis=1)
    clicks = 1.0 * (generator.random(rounds) < expit(scores))
    rewards = clicks if link == "logit" else scores + generator.normal(size=rounds)
    return {"context": contexts, "action": actions, "reward": rewards}, matrices


def by_analyze(log: Log, link: str) -> np.ndarray:
    return np.asarray(jb.analyze(log, propensity=0.5, link=link, rank=RANK).entries.value)


def by_glm(log: Log, link: str) -> np.ndarray:
    """What the other packages do, and the intervals too."""
    read = jb.read_log(log, propensity=0.5)
    rank = check_rank(RANK, read.shape)
    fit = fit_glm(Request(read, by_arm(read), rank, None, LINKS[link], False)).joint
    return np.stack([fit.entries(np.array([arm])).value for arm in (0, 1)])


def each_arm(log: Log, fit: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    played = [log["action"] == arm for arm in (0, 1)]
    return np.stack([fit(log["context"][rows], log["reward"][rows]) for rows in played])


def by_tensorly(log: Log, link: str) -> np.ndarray:
    from tensorly.regression import CPRegressor, TuckerRegressor

    sides, quiet = log["context"].ndim - 1, {"random_state": 0, "verbose": 0}
    model = CPRegressor(RANK, **quiet) if sides == 2 else TuckerRegressor([RANK] * sides, **quiet)
    return each_arm(log, lambda X, y: model.fit(X, y).weight_tensor_)


def by_gtotr(log: Log, link: str) -> np.ndarray:
    import gtotr
    import pyttb

    def fit(contexts: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        model = gtotr.gtotr_cp(
            responses=pyttb.tensor(rewards[None]),
            covariates=pyttb.tensor(np.moveaxis(contexts, 0, -1)),
            family="binomial" if link == "logit" else "gaussian",
            link=link,
        )
        return model.fit(rank=RANK).params["coef"].full().data.reshape(contexts.shape[1:])

    return each_arm(log, fit)


def main() -> None:
    contenders = {"glm": by_glm, "analyze": by_analyze, "tensorly": by_tensorly, "gtotr": by_gtotr}
    for fit in contenders.values():  # Imports are not timed.
        fit(simulate("identity", (4, 4), 400, 0)[0], "identity")
    rows = []
    for link, shape, rounds in CASES:
        logs = [simulate(link, shape, rounds, seed) for seed in range(LOGS)]
        times = {}
        for name, fit in contenders.items():
            if (name, link) == ("tensorly", "logit") or (name == "gtotr" and len(shape) > 2):
                continue
            began = time.perf_counter()
            errors = [np.linalg.norm(fit(log, link) - matrices) for log, matrices in logs]
            times[name] = (time.perf_counter() - began) / LOGS
            ratio = times[name] / times["glm"]
            case = [link, " x ".join(map(str, shape)), f"{rounds:,}", name]
            rows.append([*case, f"{np.mean(errors):.4f}", f"{times[name]:.2f}", f"{ratio:.1f}"])
            print(rows[-1], flush=True)
    header = ["link", "contexts", "rounds", "package", "error", "seconds", "against glm"]
    page_of(__file__).write_text(
        f"""# `analyze` against other low-rank regressions

`python -m experiments.benchmarks.regressors`: means over {LOGS} logs of two arms, with correlated
contexts. All are told the rank, {RANK}, and otherwise run with their defaults. The error is the
Frobenius norm over both arms. tensorly's `CPRegressor`, its `TuckerRegressor` for tensors, and
gtotr only fit, and tensorly has no logit link.
`glm` is jaxbandit's fit, with reading, intercepts, intervals
and the tests of rank and linearity. `analyze` adds effects, policy values and the other checks.

{markdown(header, rows)}"""
    )


if __name__ == "__main__":
    main()
