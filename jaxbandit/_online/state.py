"""The state of an experiment: one pytree whose size does not grow with the rounds."""

from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from .._core.pytree import STATIC, Deferrable, pytree
from .._model import Model
from .._numerics.wild import Sizes
from ..estimators._base import Estimator
from ..estimators._newton.newton import Newton
from ..policies import Policy
from .offers import Offers
from .watch import Watch


class Sums(NamedTuple):
    """Everything that blocks of rounds add to."""

    estimator: Any
    value: Float[Array, " terms"]
    neighbours: Float[Array, "3"]
    contexts: Float[Array, " terms"]
    watched: Watch


class Screens(NamedTuple):
    """The sizes against which wild values show, for a method that skips them."""

    given: Sizes | None
    """Of the context and the covariates, if all arms have the same."""
    played: Sizes | None
    """Of what is known only once the arm is: the reward, and a shared model's context."""


class History(NamedTuple):
    """What the driver itself carries from round to round."""

    counts: Int32[Array, "3"]
    """Rounds accepted, rounds skipped, and those accepted with a propensity unlike the policy's."""
    wild: Int32[Array, "2"]
    """How many were skipped for a wild value, and the last of them, counting all rounds from 1."""
    previous: Float[Array, "rows columns"]
    """The last context, or zeros if it was skipped, for a method that needs isotropic ones."""
    origin: Float[Array, ""]
    """The first accepted reward."""
    fading: Float[Array, "2"]
    """See `neighbour_terms`."""
    latest: Float[Array, "3"]
    """What the checks remember of the last rounds: see `watch`."""
    offers: Offers | None
    """For a method that needs isotropic contexts."""
    screens: Screens


@pytree
class State(Deferrable):
    """All that `update` needs. Build one with `init`.

    `shape`, `rank`, `arms`, `shared`, `dtype`, `round`, `skipped`, `policy` and `estimator` are
    public; the layout of the rest may change.

    Examples:
        >>> state = jb.init((8, 6), rank=2)
        >>> print(state.round, state.shape, state.dtype)
        0 (8, 6) float32
    """

    estimator: Estimator
    policy: Policy
    learner: Any
    sums: Sums
    memory: History
    shape: tuple[int, ...] = field(metadata=STATIC)
    rank: Any = field(metadata=STATIC)
    arms: int = field(metadata=STATIC)
    logged_by: str = field(metadata=STATIC)

    @property
    def round(self) -> Int32[Array, ""]:
        """How many rounds were accepted."""
        return self.memory.counts[..., 0]

    @property
    def skipped(self) -> Int32[Array, ""]:
        """How many rounds were skipped, for a bad value or because no arm was on offer."""
        return self.memory.counts[..., 1]

    @property
    def shared(self) -> bool:
        """Whether one matrix serves all arms."""
        return is_shared(self.estimator)

    @property
    def model(self) -> Model:
        """What the state assumes about the rewards."""
        link = getattr(self.estimator, "link", "identity")
        return Model(self.shape, self.rank, link, self.estimator.covariate_count, self.shared)

    @property
    def dtype(self) -> jnp.dtype:
        """The floating type of everything in the state."""
        return self.memory.origin.dtype

    def __repr__(self) -> str:
        return (
            f"State({type(self.estimator).__name__}, shape={self.shape}, rank={self.rank}, "
            f"arms={self.arms}{', shared=True' * self.shared})"
        )


def is_shared(estimator: Estimator) -> bool:
    return isinstance(estimator, Newton) and estimator.shared


def matrix_count(state: State) -> int:
    """How many matrices are fitted."""
    return 1 if state.shared else state.arms
