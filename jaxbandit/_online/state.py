"""The state of an experiment: one pytree whose size does not grow with the rounds."""

from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from .._core.pytree import STATIC, pytree
from ..estimators._base import Estimator
from ..policies import Policy


class Sums(NamedTuple):
    """Everything that blocks of rounds add to."""

    estimator: Any
    value: Float[Array, " terms"]
    contexts: Float[Array, " terms"]


class History(NamedTuple):
    """What the driver itself carries from round to round."""

    counts: Int32[Array, "3"]
    """Rounds accepted, rounds skipped, and accepted rounds with a foreign propensity."""
    previous: Float[Array, "rows columns"]
    """The last accepted context."""
    origin: Float[Array, ""]
    """The first accepted reward."""


@pytree
class State:
    """All that `update` needs. Build one with `init`.

    `shape`, `rank`, `arms`, `dtype`, `round`, `skipped`, `policy` and `estimator` are public;
    the layout of the rest may change.
    """

    estimator: Estimator
    policy: Policy
    learner: Any
    sums: Sums
    memory: History
    shape: tuple[int, int] = field(metadata=STATIC)
    rank: int = field(metadata=STATIC)
    arms: int = field(metadata=STATIC)
    logged_by: str = field(metadata=STATIC)

    @property
    def round(self) -> Int32[Array, ""]:
        """How many rounds were accepted."""
        return self.memory.counts[..., 0]

    @property
    def skipped(self) -> Int32[Array, ""]:
        """How many rounds were skipped for a bad value."""
        return self.memory.counts[..., 1]

    @property
    def dtype(self) -> jnp.dtype:
        """The floating type of everything in the state."""
        return self.memory.origin.dtype

    def __repr__(self) -> str:
        return (
            f"State({type(self.estimator).__name__}, shape={self.shape}, rank={self.rank}, "
            f"arms={self.arms})"
        )
