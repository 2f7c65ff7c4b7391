"""Figure 4: the article's online estimate of sigma^2 S^2, for T1, against its limit."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float
from scipy.integrate import cumulative_trapezoid

import jaxbandit as jb

from .common import EPSILON, Row, nuclear_start, summary, weight_factor, world


@dataclass(frozen=True)
class Settings:
    side: int = 50
    rank: int = 3
    every: int = 50
    steps: int = 2000
    reps: int = 100


QUICK = Settings(every=200, reps=20)


def squared_errors(truth: Float[Array, "arms side side"], state: jb.State) -> Float[Array, " arms"]:
    """|Mhat - M|_F^2, which the learner adds to the variance of its residuals."""
    return jnp.sum((jb.learner_estimate(state) - truth) ** 2, axis=(1, 2))


def measure(truth: Float[Array, "arms side side"], state: jb.State) -> tuple[Array, Array]:
    """Each arm's estimate of sigma^2 S^2, and its learner's squared error."""
    stderr = jax.lax.map(
        lambda arm: jb.infer(state, 0, arm=arm, variance="published").stderr, jnp.arange(2)
    )
    return state.round * stderr**2, squared_errors(truth, state)


def s_squared(matrix: Float[np.ndarray, "side side"], rank: int) -> float:
    """The article's S^2 for T1 = e1 e1', in closed form."""
    left, _, right = np.linalg.svd(matrix)
    row, column = np.sum(left[0, :rank] ** 2), np.sum(right[:rank, 0] ** 2)
    return ((1 - row) * column + row * (1 - column)) * weight_factor(EPSILON)


def run(settings: Settings) -> list[Row]:
    """A row for each arm, whose entries run over the horizons."""
    environment = world(settings.side, settings.rank)
    start, truth = nuclear_start(settings.side, settings.rank), environment.matrices
    target = jb.environments.reference_targets(environment)["T1"]
    state = jb.init(target.shape, settings.rank, method="paper", start=start, targets=target[None])
    steps = np.arange(settings.every, settings.steps + 1, settings.every)
    estimates, errors = jb.simulate(
        environment, state, Partial(measure, truth), steps=steps.tolist(), reps=settings.reps
    ).measurements

    rows = []
    for arm, at_start in enumerate(np.asarray(squared_errors(truth, state))):
        factor = s_squared(np.asarray(truth[arm], float), settings.rank)
        # The estimate averages over every round so far, and so does the error that it absorbs.
        path = np.append(at_start, errors[..., arm].mean(axis=0))
        absorbed = cumulative_trapezoid(path, dx=settings.every) / steps
        limit = np.full(len(steps), factor * environment.sigma**2)
        with_learner, sample = limit + factor * absorbed, estimates[..., arm]
        rows.append(
            {"arm": arm, "steps": steps, "limit": limit, "limit_with_learner": with_learner}
            | {"failed": np.sum(~np.isfinite(sample), axis=0)}
            | summary("estimate", sample)
            | summary("error", np.abs(sample / limit - 1))
            | summary("error_with_learner", np.abs(sample / with_learner - 1))
        )
    return rows
