"""Two-armed worlds of rank 2, one for each kind of context, noise and reward."""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxbandit as jb

SIGMA = 0.5
STRENGTHS = {"identity": 1.0, "logit": 1.5, "log": 0.4}
LEVELS = {"identity": 0.0, "logit": -0.5, "log": 1.0}
"""Under each link, both singular values, and the score at the mean context."""

Shape = tuple[int, int]


def normal(shape: Shape, key: jax.Array) -> jax.Array:
    return jax.random.normal(key, shape)


def sparse(shape: Shape, key: jax.Array) -> jax.Array:
    """2% of the entries are not zero. Each has variance 1."""
    first, second = jax.random.split(key)
    return normal(shape, first) * jax.random.bernoulli(second, 0.02, shape) / 0.02**0.5


def one_hot(shape: Shape, key: jax.Array) -> jax.Array:
    """One entry, of a size that gives each entry a mean square of 1."""
    size = shape[0] * shape[1]
    return size**0.5 * jax.nn.one_hot(jax.random.randint(key, (), 0, size), size).reshape(shape)


def active(shape: Shape, key: jax.Array) -> jax.Array:
    """Normal entries, times a log-normal level of activity."""
    first, second = jax.random.split(key)
    return normal(shape, first) * jnp.exp(jax.random.normal(second) / 2)


def noise_by_activity(key: jax.Array, X: jax.Array, means: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.mean(X**2)) * jax.random.normal(key, means.shape)


def noise_by_entry(key: jax.Array, X: jax.Array, means: jax.Array) -> jax.Array:
    return jnp.abs(X[0, 0]) * jax.random.normal(key, means.shape)


def serology(shape: Shape) -> np.ndarray:
    """The 438 real panels, which are 6 x 11 whatever shape is asked for."""
    from tensorly.datasets import load_covid19_serology

    return np.asarray(load_covid19_serology().tensor, np.float32)


def images(shape: Shape) -> np.ndarray:
    """Three tilted spots on a noisy ground. Their covariance is far from a Kronecker product."""
    generator, stack = np.random.default_rng(0), (5000, 3, 1, 1)
    down, across = (
        line - generator.uniform(2, side - 3, stack)
        for line, side in zip(np.indices(shape), shape, strict=True)
    )
    tilt, width = generator.uniform(-0.7, 0.7, stack), generator.uniform(1, 2.5, stack)
    spots = np.exp(-(down**2 + across**2 + 2 * tilt * down * across) / (2 * width**2))
    return np.float32(3 * spots.sum(axis=1) + generator.normal(size=(5000, *shape)) / 2)


DRAWN: dict[str, tuple[Callable[..., jax.Array], Callable[..., jax.Array] | None]] = {
    "normal": (normal, None),
    "sparse": (sparse, None),
    "one-hot": (one_hot, None),
    "noise by activity": (active, noise_by_activity),
    "noise by entry": (normal, noise_by_entry),
    "equal arms": (normal, None),
}
RESAMPLED = {"serology": serology, "images": images}


@cache
def world(kind: str, link: str = "identity", shape: Shape = (8, 6)) -> jb.Environment:
    """The world of this kind of context and this link."""
    samples = RESAMPLED[kind](shape) if kind in RESAMPLED else None
    shape = shape if samples is None else samples.shape[1:]
    matrices = jb.environments.low_rank(shape, (STRENGTHS[link],) * 2).matrices
    if samples is not None:
        intercepts = LEVELS[link] - jnp.tensordot(matrices, samples.mean(axis=0))
        return jb.environments.from_contexts(
            samples, matrices, sigma=SIGMA, intercepts=intercepts, link=link
        )
    draw, noise = DRAWN[kind]
    matrices = matrices[np.array([0, 0])] if kind == "equal arms" else matrices
    contexts = Partial(lambda key: draw(shape, key))
    return jb.Environment(matrices, SIGMA, LEVELS[link], contexts, noise, link=link)
