"""Step sizes and exploration rates that change with the round t = 1, 2, ...

Wherever a schedule is accepted, so is a number or any function of t, such as one of optax's.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ._core.pytree import pytree

__all__ = ["Power", "Schedule"]

Schedule = ArrayLike | Callable[[Array], ArrayLike]


@pytree
class Power:
    """floor + scale * max(t, plateau)^-exponent: constant until the plateau ends, then falling.

    The defaults are the step size of Han, Sun and Zhang, arXiv 2212.11385. The four numbers are the
    leaves of a pytree, so `vmap` and `grad` reach them and a saved state keeps them.

    Examples:
        >>> epsilon = jb.schedules.Power(scale=1.0, exponent=0.5, plateau=4)
        >>> print(epsilon(jnp.array([1, 4, 16])))
        [0.5  0.5  0.25]
    """

    scale: ArrayLike = 0.1
    exponent: ArrayLike = 0.99
    plateau: ArrayLike = 300.0
    floor: ArrayLike = 0.0

    def __call__(self, t: ArrayLike) -> Float[Array, "..."]:
        return jnp.divide(self.scale, jnp.maximum(t, self.plateau) ** self.exponent) + self.floor


def value_at(schedule: Schedule, t: Float[Array, ""]) -> Float[Array, ""]:
    """A schedule's value in round t, in t's floating type."""
    return jnp.asarray(schedule(t) if callable(schedule) else schedule, t.dtype)
