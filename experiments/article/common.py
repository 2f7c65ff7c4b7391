"""What the studies share: their world, their start and their summaries."""

from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

import jaxbandit as jb

Row = dict[str, Any]

EPSILON = 0.1
"""The article's exploration rate, and `init`'s default."""


def world(side: int, rank: int) -> jb.Environment:
    """The article's two arms at any size: singular values 1, and noise of 0.1."""
    return jb.environments.low_rank((side, side), (1.0,) * rank)


@cache
def nuclear_start(side: int, rank: int) -> Float[jax.Array, "arms side side"]:
    """The start that `study(start="nuclear")` would share among its replications."""
    return jb.explored_start(world(side, rank))


def weight_factor(epsilon: Any) -> Any:
    """E[1 / P(a = i | X)], by which propensity weights multiply a variance."""
    return 2 / (epsilon * (2 - epsilon))


def summary(name: str, sample: Float[np.ndarray, "reps ..."]) -> Row:
    """The mean over replications as `name`, and its Monte Carlo standard error as `name_se`."""
    sample = np.asarray(sample, float)
    error = sample.std(axis=0, ddof=1) / len(sample) ** 0.5
    return {name: sample.mean(axis=0), f"{name}_se": error}


def where(rows: list[Row], **wanted: Any) -> list[Row]:
    """The rows that have these values."""
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def column(rows: list[Row], key: str) -> np.ndarray:
    """One key of every row, as floats. What was stored as null is NaN."""
    return np.array([row[key] for row in rows], float)


def replications(study: jb.Study, **cell: Any) -> tuple[Row, np.ndarray, np.ndarray]:
    """A cell's row, and every replication's value and standard error."""
    (row,) = where(study.rows, **cell)
    index = study.rows.index(row)
    value, stderr = study.estimates.value[index], study.estimates.stderr[index]
    return row, np.asarray(value, float), np.asarray(stderr, float)
