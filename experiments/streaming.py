"""Coverage of `streaming` from a cold start, and how often `diagnose` finds what is wrong.

Each row is a resumable study under `scratch/streaming`; name rows to run only those.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import jaxbandit as jb
from jaxbandit.environments import low_rank, reference_targets
from jaxbandit.policies import InverseGap, Softmax, Thompson, Uniform

from .tables import markdown

FOLDER = Path(__file__).parent.parent / "scratch" / "streaming"
SHAPE, SEED = (20, 20), 1
TARGETS = ("T1", "T2", "T3", "M1 - M0", "difference", "value")


class Row(NamedTuple):
    """A world, `init`'s settings where they are not the defaults, and the study's size."""

    environment: jb.Environment
    settings: dict[str, Any] = {}  # noqa: RUF012
    steps: int = 4000
    reps: int = 2000


def signs(key: PRNGKeyArray) -> Array:
    return jax.random.rademacher(key, SHAPE, float)


def exponential(key: PRNGKeyArray) -> Array:
    return jax.random.exponential(key, SHAPE) - 1


def student(key: PRNGKeyArray, context: Array, means: Array) -> Array:
    """Student's t with 5 degrees of freedom, scaled to variance 1."""
    draws = jax.random.normal(key, (6, len(means)))
    return draws[0] / jnp.sqrt(jnp.sum(draws[1:] ** 2, axis=0) / 3)


def grows_with_score(key: PRNGKeyArray, context: Array, means: Array) -> Array:
    return (0.5 + jnp.abs(means)) * jax.random.normal(key, means.shape)


def grows_with_entry(key: PRNGKeyArray, context: Array, means: Array) -> Array:
    return (0.5 + jnp.abs(context[0, 0])) * jax.random.normal(key, means.shape)


def rows() -> dict[str, Row]:
    """Every row of the coverage table."""
    plain = low_rank(SHAPE)
    first = np.asarray(plain.matrices[0])
    return {
        "defaults": Row(plain),
        "50 x 50": Row(low_rank((50, 50)), steps=10_000, reps=1000),
        "10 x 40": Row(low_rank((10, 40)), steps=5000),
        "singular values 10, 3, 1": Row(low_rank(SHAPE, (10.0, 3.0, 1.0))),
        "equal arms": Row(replace(plain, matrices=np.stack([first, first]))),
        "epsilon 0.02": Row(plain, {"epsilon": 0.02}),
        "contexts of +1 and -1": Row(replace(plain, contexts=signs)),
        "centred exponential contexts": Row(replace(plain, contexts=exponential)),
        "Student-t noise": Row(replace(plain, noise=student)),
        "noise grows with the score": Row(replace(plain, noise=grows_with_score)),
        "noise grows with entry (0, 0)": Row(replace(plain, noise=grows_with_entry)),
        "sigma 1": Row(replace(plain, sigma=1.0), steps=10_000),
        "five arms": Row(low_rank(SHAPE, arms=5), steps=10_000),
        "intercepts 1 and 0": Row(replace(plain, intercepts=[1.0, 0.0]), {"intercept": True}, 6000),
        "uniform": Row(plain, {"policy": Uniform()}),
        "softmax": Row(plain, {"policy": Softmax()}),
        "inverse gap": Row(plain, {"policy": InverseGap()}),
        "Thompson": Row(plain, {"policy": Thompson()}),
        "rank 3 chosen under a bound of 6": Row(plain, {"rank": 6, "inference_rank": "auto"}, 6000),
    }


def targets(environment: jb.Environment) -> dict[str, np.ndarray]:
    """The article's targets, and the arms' difference, along which the policy selects."""
    gap = np.asarray(environment.matrices[1] - environment.matrices[0])
    return reference_targets(environment) | ({"M1 - M0": gap} if gap.any() else {})


def run(name: str, row: Row, folder: Path = FOLDER) -> jb.Study:
    return jb.study(
        row.environment,
        "streaming",
        targets=targets(row.environment),
        steps=row.steps,
        reps=row.reps,
        seed=SEED,
        out=folder / "".join(filter(str.isalnum, name)),
        **row.settings,
    )
