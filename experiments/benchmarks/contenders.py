"""What is timed. Each returns a function that does the work, and its number of rounds."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit._core.checks import check_rank
from jaxbandit._numerics.spectral import tangent_dimension
from tests.estimators.plain import PlainPaper

Work = tuple[Callable[[], Any], int]

CORES, STEPS = len(os.sched_getaffinity(0)), 3000


def setting(
    side: int = 50, rank: int = 3, arms: int = 2, sides: int = 2
) -> tuple[jb.Environment, np.ndarray]:
    """The reference setting, and a start at a distance of 0.1."""
    shape = (side,) * sides
    environment = jb.environments.low_rank(shape, (1.0,) * rank, arms=arms)
    error = np.random.default_rng(1).normal(size=environment.matrices.shape)
    size = tangent_dimension(shape, check_rank(rank, shape))
    return environment, np.asarray(environment.matrices + 0.1 * error / size**0.5, np.float32)


def _on_every_core(function: Callable[[Any], Any]) -> Callable[[], Any]:
    pool, keys = ThreadPoolExecutor(CORES), list(jax.random.split(jax.random.key(0), CORES))
    return lambda: list(pool.map(lambda key: jax.block_until_ready(function(key)), keys))


def draws(shape: tuple[int, ...] = (50, 50)) -> Work:
    """`jax.random.normal` alone, in blocks that stay in the cache."""

    @jax.jit
    def draw(key: jax.Array) -> jax.Array:
        def step(_: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            return (block := jax.random.normal(key, (25, *shape))), block.ravel()[-1]

        return jax.lax.scan(step, jnp.zeros((25, *shape)), jax.random.split(key, 800))

    return _on_every_core(draw), CORES * 25 * 800


def _numpy_replication(truth: np.ndarray, start: np.ndarray, steps: int) -> tuple[float, float]:
    plain, generator = PlainPaper(start, 3), np.random.default_rng(0)
    for _ in range(steps):
        X = generator.standard_normal(truth.shape[1:])
        action, propensity = plain.act(X, generator.random())
        plain.observe(X, action, np.sum(truth[action] * X) + 0.1 * generator.normal(), propensity)
    return plain.value()


def numpy_version() -> Work:
    """The tests' line-by-line version, one process to a core."""
    environment, start = setting()
    arguments = [(np.asarray(environment.matrices, float), start, 1000)] * CORES
    # This pool ends with its parent. An executor's workers would keep the parent from ending.
    pool = get_context("spawn").Pool(CORES)
    return lambda: pool.starmap(_numpy_replication, arguments), CORES * 1000


def numba_version() -> Work:
    from .numba_loop import replicate

    (environment, start), reps = setting(), 12 * CORES
    return lambda: replicate(np.asarray(environment.matrices), start, 3, STEPS, reps), reps * STEPS


def plain_vmap() -> Work:
    """`vmap` of `scan` of `update`, as a user would first write it."""
    environment, start = setting()
    first = jb.init((50, 50), 3, method="paper", start=start)

    def step(state: jb.State, key: jax.Array) -> tuple[jb.State, None]:
        context_key, noise_key, key = jax.random.split(key, 3)
        X = jax.random.normal(context_key, (50, 50))
        y = jnp.tensordot(environment.matrices, X) + 0.1 * jax.random.normal(noise_key, (2,))
        return jb.update(state, X, y, key)[0], None

    @jax.jit
    def many(key: jax.Array) -> jb.State:
        keys = jax.random.split(key, (4, STEPS))
        return jax.vmap(lambda keys: jax.lax.scan(step, first, keys)[0])(keys)

    return _on_every_core(many), CORES * 4 * STEPS


def engine(
    method: str = "streaming",
    side: int = 50,
    rank: int = 3,
    arms: int = 2,
    steps: int = STEPS,
    reps: int = 6 * CORES,
    epsilons: tuple[float, ...] = (0.1,),
    sides: int = 2,
) -> Work:
    """`study`, with its inference and summaries."""
    environment, start = setting(side, rank, arms, sides)
    environment = jb.Environment(environment.matrices, value=0.0)  # V* is not what is timed
    settings = {"start": start, "steps": steps, "reps": reps, "progress": False}

    def work() -> list[Any]:
        return jb.study(environment, method, grid={"epsilon": epsilons}, **settings).rows

    return work, steps * reps * len(epsilons)


def _live_rounds(rounds: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    Xs, _, ys = setting()[0].sample(jax.random.key(0), rounds)
    return np.asarray(Xs), np.asarray(ys)


def live(method: str, rounds: int = 10_000) -> Work:
    """`act`, then `observe`, from Python and from a cold start."""
    Xs, ys = _live_rounds(rounds)
    first, key = jb.init((50, 50), 3, method=method), jax.random.key(0)

    def work() -> jb.State:
        state = first
        for X, y in zip(Xs, ys, strict=True):
            action, propensity, _ = jb.act(state, X, key)
            state, _ = jb.observe(state, X, action, y[int(action)], propensity)
        return jax.block_until_ready(state)

    return work, len(Xs)


def batch_of_decisions() -> Work:
    """`act` on a stack of contexts that NumPy holds, with the arms brought back to NumPy."""
    (Xs, ys), key = _live_rounds(), jax.random.key(0)
    state, Xs = jb.rollout(jb.init((50, 50), 3, method="streaming"), Xs, ys, key)[0], Xs.copy()
    return lambda: [np.asarray(jb.act(state, Xs, key).action) for _ in range(20)], 20 * len(Xs)


def vowpal_wabbit() -> Work:
    """Predict and learn on the same contexts. Writing their text is not timed."""
    import vowpalwabbit

    Xs, ys = _live_rounds()
    template = "| " + " ".join(f"{i}:%.5f" for i in range(Xs[0].size))
    texts = [template % tuple(X.ravel().tolist()) for X in Xs]
    model = vowpalwabbit.Workspace("--cb_explore 2 --epsilon 0.1 --quiet")
    uniforms = np.random.default_rng(0).random(len(Xs))

    def work() -> None:
        for text, y, uniform in zip(texts, ys, uniforms, strict=True):
            probabilities = model.predict(text)
            action = int(uniform >= probabilities[0])
            model.learn(f"{action + 1}:{-y[action]}:{probabilities[action]} {text}")

    return work, len(Xs)
