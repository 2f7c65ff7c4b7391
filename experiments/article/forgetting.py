"""Figure 11: what a half-life costs and buys in a world that drifts, and what a gradient finds."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbandit as jb

from ..tables import covers
from .common import Row, summary

SHAPE, METHODS = (8, 6), ("streaming", "newton")


@dataclass(frozen=True)
class Settings:
    steps: int = 4000
    reps: int = 300
    half_lives: tuple[float, ...] = (100, 200, 400, 800, 1600, 3200)
    descents: int = 40
    batch: int = 8
    """Each step of the descent has so many new replications."""


QUICK = Settings(steps=1000, reps=20, half_lives=(200, 800), descents=3, batch=2)


def world(steps: int) -> jb.Environment:
    """Both arms move evenly to other matrices of the same singular values."""
    before, after = (jb.environments.low_rank(SHAPE, (1, 1), sigma=0.5, seed=x) for x in (0, 1))
    return jb.environments.drifting(before, after, start=0, end=steps)


def descend(settings: Settings) -> float:
    """The half-life at which `streaming` is nearest to the last matrix, from the longest."""
    environment, optimiser = world(settings.steps), optax.adam(0.3, b1=0.5)

    def error(half_life: jax.Array, key: jax.Array) -> jax.Array:
        Xs, _, ys = environment.sample(key, settings.steps)
        state = jb.init(SHAPE, 2, method="streaming", half_life=half_life)
        found = jb.entries(jb.rollout(state, Xs, ys, jax.random.fold_in(key, 1))[0], arm=1)
        return jnp.sum((found.value - environment.at(settings.steps).matrices[1]) ** 2)

    @jax.jit
    @jax.grad
    def slope(logarithm: jax.Array, keys: jax.Array) -> jax.Array:
        return jnp.log(jnp.mean(jax.vmap(partial(error, jnp.exp(logarithm)))(keys)))

    path = [jnp.log(jnp.float32(max(settings.half_lives)))]
    memory = optimiser.init(path[0])
    for keys in jax.random.split(jax.random.key(1), (settings.descents, settings.batch)):
        step, memory = optimiser.update(slope(path[-1], keys), memory)
        path.append(path[-1] + step)
    return float(np.exp(np.mean(path[len(path) // 2 :])))


def run(settings: Settings) -> list[Row]:
    """All of arm 1's entries, for each method and half-life."""
    environment, rows, found = world(settings.steps), [], descend(settings)
    matrices = np.asarray(jax.vmap(environment.at)(np.arange(settings.steps)).matrices[:, 1])
    for method in METHODS:
        states = [jb.init(SHAPE, 2, method=method, half_life=x) for x in settings.half_lives]
        sizes = {"steps": settings.steps, "reps": settings.reps}
        outcomes = jb.simulate(environment, states, partial(jb.entries, arm=1), **sizes)
        for half_life, outcome in zip(settings.half_lives, outcomes, strict=True):
            entries, regret = jax.tree.map(lambda leaf: leaf[:, 0], outcome)
            average = np.average(matrices, 0, 0.5 ** (np.arange(settings.steps)[::-1] / half_life))
            rows.append(
                {"method": method, "half_life": half_life, "found": found}
                | summary("regret", regret)
                | summary("length", np.ptp(entries.conf_int(), axis=0).mean(axis=(1, 2)))
                | summary("coverage", covers(entries, average).mean(axis=(1, 2)))
                | summary("error", np.sum((entries.value - matrices[-1]) ** 2, axis=(1, 2)))
            )
    return rows
