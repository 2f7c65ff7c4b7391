"""An optax optimiser under a step size that changes from round to round."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._numerics.factors import Factors
from ..._numerics.linalg import divide

Optimizer = Callable[[Any], Any]
"""From a step size to an `optax.GradientTransformation`."""


def plain_sgd() -> Optimizer:
    import optax  # Imported here so that the other methods never wait for it.

    return optax.sgd


def optimizer_step(
    optimizer: Optimizer, step_size: Float[Array, ""], gradient: Any, memory: Any, factors: Any
) -> tuple[Any, Any]:
    """The step, and the optimiser's next state.

    Some optimisers, such as `rprop` and any under `inject_hyperparams`, read their step size from
    their state. The state is therefore kept as for a step size of 1, and for the length of a step
    each leaf is scaled by the factor by which `step_size` changes its first value.
    """

    def ratio(now: Array, unit: Array) -> Array | None:
        floating = jnp.issubdtype(jnp.result_type(unit), jnp.floating)
        return jnp.where(unit == 0, 1, divide(now, unit)) if floating else None

    def scaled(leaf: Array, now: Array, unit: Array) -> Array:
        return leaf if (factor := ratio(now, unit)) is None else (leaf * factor).astype(leaf.dtype)

    def unscaled(leaf: Array, before: Array, now: Array, unit: Array) -> Array:
        if (factor := ratio(now, unit)) is None:
            return leaf
        return jnp.where(factor == 0, before, divide(leaf, factor)).astype(leaf.dtype)

    firsts = [optimizer(size).init(factors) for size in (step_size, 1.0)]
    step, moved = optimizer(step_size).update(
        gradient, jax.tree.map(scaled, memory, *firsts), factors
    )
    return step, jax.tree.map(unscaled, moved, memory, *firsts)


def check_optimizer(optimizer: Optimizer) -> None:
    """Refuse what is not a function of the step size, or needs more than a round's gradient."""
    if not callable(optimizer):
        raise ValueError(
            "optimizer must be a function of the step size: pass optax.adam and step_size=0.001, "
            "not optax.adam(0.001)."
        )

    def first_step(factors: Any) -> Any:
        return optimizer(1.0).update(factors, optimizer(1.0).init(factors), factors)

    try:
        jax.eval_shape(first_step, Factors(*[jax.ShapeDtypeStruct((1, 1), "float32")] * 2))  # pyright: ignore[reportArgumentType]
    except TypeError as error:
        raise ValueError(
            f"optimizer cannot take a step from a step size and a gradient alone: {error}. "
            "Those that need the loss itself, such as lbfgs and polyak_sgd, do not suit one noisy "
            "round at a time. Use optax.sgd or optax.adam."
        ) from error
