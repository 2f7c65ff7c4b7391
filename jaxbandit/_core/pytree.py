"""Pytree dataclasses, and the few tree operations that everything else shares."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

Tree = TypeVar("Tree")
Parameters = ParamSpec("Parameters")

STATIC = {"static": True}
"""Field metadata for what is part of a pytree's structure and not one of its leaves."""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def pytree(cls: type[Tree]) -> type[Tree]:
    """Make a class a frozen dataclass whose fields are the children of a pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def as_pytree(setting: Any) -> Any:
    """Wrap a bare function, so that it can pass through `jit`; leave the rest alone."""
    bare = callable(setting) and jax.tree_util.all_leaves([setting])
    return jax.tree_util.Partial(setting) if bare else setting


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """Every leaf as an array of `dtype`. Integer arrays stay so: they may be indices."""

    def convert(leaf: Any) -> jax.Array:
        indices = jnp.ndim(leaf) > 0 and jnp.issubdtype(jnp.result_type(leaf), jnp.integer)
        return jnp.asarray(leaf, None if indices else dtype)

    return jax.tree.map(convert, tree)


def select(condition: ArrayLike, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` with one condition for every leaf."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def take(tree: Tree, index: Any) -> Tree:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def take_arm(tree: Tree, arm: ArrayLike) -> Tree:
    """One arm of every leaf, for an arm known to be in range."""
    return jax.tree.map(
        lambda leaf: jax.lax.dynamic_index_in_dim(
            leaf, arm, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )


def put_arm(tree: Tree, arm: ArrayLike, replacement: Tree) -> Tree:
    """Replace one arm of every leaf. A mask fuses and batches where a scatter does not."""

    def put(leaf: jax.Array, new: jax.Array) -> jax.Array:
        played = jax.lax.broadcasted_iota(jnp.int32, leaf.shape, 0) == arm
        return jnp.where(played, jnp.asarray(new)[None], leaf)

    return jax.tree.map(put, tree, replacement)


def precisely(function: Callable[Parameters, Tree]) -> Callable[Parameters, Tree]:
    """A function with full-precision products: a GPU's default, TF32, keeps three digits."""

    @functools.wraps(function)
    def precise(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Tree:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return precise


def compiled(function: Callable[Parameters, Tree], **options: Any) -> Callable[Parameters, Tree]:
    """`jax.jit` with full-precision products."""
    return jax.jit(precisely(function), **options)  # pyright: ignore[reportReturnType]
