"""The rows of `streaming`'s table that need more than `study`: a chosen rank, a foreign log."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import jaxbandit as jb
from jaxbandit._core.progress import progress_bar
from jaxbandit.environments import reference_targets

SEED, BATCH = 1, 10


def targets(environment: jb.Environment) -> dict[str, np.ndarray]:
    """The article's targets, and the arms' difference, along which the policy selects."""
    gap = np.diff(np.asarray(environment.matrices)[:2], axis=0)[0]
    return reference_targets(environment) | ({"M1 - M0": gap} if gap.any() else {})


def under_a_bound(
    environment: jb.Environment, folder: Path, steps: int = 4000, reps: int = 2000
) -> tuple[jb.Study, float]:
    """Inference at the selected rank, and how often that is 3 for both arms."""

    def simulate() -> list[np.ndarray]:
        def measure(state: jb.State) -> list[Array]:
            return [*_answers(environment, "auto", state), jb.select_rank(state)]

        state = jb.init(environment.matrices.shape[1:], 6, method="streaming")
        outcome = jb.simulate(environment, state, measure, steps=steps, reps=reps, seed=SEED)
        return [part[:, 0] for part in outcome.measurements]

    *answers, ranks = _kept(folder / f"bound-{steps}-{reps}.npz", simulate)
    return _as_study(environment, steps, answers), float(np.mean(np.all(ranks == 3, axis=1)))


def from_a_log(
    environment: jb.Environment, folder: Path, steps: int = 4000, reps: int = 2000
) -> jb.Study:
    """Inference from the logs of a policy that looks at one entry of the context."""
    state = jb.init(environment.matrices.shape[1:], 3, method="streaming", logged_by="other")
    measure = partial(_answers, environment, None)
    answers = _kept(
        folder / f"log-{steps}-{reps}.npz",
        lambda: replay_logs(environment, state, measure, steps, reps),
    )
    return _as_study(environment, steps, answers)


def replay_logs(
    environment: jb.Environment,
    state: jb.State,
    measure: Callable[[jb.State], Any],
    steps: int,
    reps: int,
) -> Any:
    """Measure the state after each of many logs, in which arm 1 is favoured where X[0, 0] > 0.5."""

    def one(key: PRNGKeyArray) -> Any:
        world, policy = jax.random.split(key)
        Xs, _, ys = environment.sample(world, steps)
        chance = jnp.where(Xs[:, 0, 0] > 0.5, 0.9, 0.1)
        actions = jax.random.bernoulli(policy, chance)
        rewards, propensities = (
            jnp.where(actions, ys[:, 1], ys[:, 0]),
            jnp.where(actions, chance, 1 - chance),
        )
        return measure(jb.replay(state, Xs, actions, rewards, propensities)[0])

    many, parts = jax.jit(jax.vmap(one)), []
    with progress_bar("Logs", reps) as advance:
        for keys in jax.random.split(jax.random.key(SEED), (reps // BATCH, BATCH)):
            parts.append(jax.device_get(many(keys)))
            advance(BATCH)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def _stacked(environment: jb.Environment) -> np.ndarray:
    shape = environment.matrices.shape
    return np.stack([np.broadcast_to(T, shape) for T in targets(environment).values()], axis=1)


def _answers(environment: jb.Environment, rank: str | None, state: jb.State) -> list[Array]:
    stacked = _stacked(environment)
    estimates = [
        jax.vmap(lambda T, arm: jb.infer(state, T, arm=arm, rank=rank))(stacked, jnp.arange(2)),
        jb.contrast(state, stacked[0, 0], arm=1, baseline=0, rank=rank),
        jb.optimal_value(state, rank=rank),
    ]
    return jax.tree.leaves(
        jax.tree.map(lambda *xs: jnp.hstack([x.ravel() for x in xs]), *estimates)
    )


def _as_study(environment: jb.Environment, steps: int, answers: list[np.ndarray]) -> jb.Study:
    truths = np.einsum("atij,aij->at", _stacked(environment), environment.matrices)
    names = [*targets(environment), *targets(environment), "difference", "value"]
    values = [*truths.ravel(), truths[1, 0] - truths[0, 0], float(environment.optimal_value())]
    cells = [{"steps": steps, "target": n, "truth": v} for n, v in zip(names, values, strict=True)]
    estimates = jb.Estimate(*(part.T for part in answers))
    return jb.Study(cells, estimates, np.full(estimates.value.shape, np.nan), {})


def _kept(path: Path, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, *compute())
    with np.load(path) as arrays:
        return list(arrays.values())
