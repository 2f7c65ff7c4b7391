"""Pytree dataclasses, and the few tree operations that everything else shares."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .arrays import namespace

Tree = TypeVar("Tree")

STATIC = {"static": True}
"""Field metadata for what is part of a pytree's structure and not one of its leaves."""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def pytree(cls: type[Tree]) -> type[Tree]:
    """Make a class a frozen dataclass whose fields are the children of a pytree.

    Examples:
        >>> @jb.estimators.pytree
        ... class Decay:
        ...     rate: float
        >>> jax.tree.leaves(Decay(0.5))
        [0.5]
    """
    kind: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    fields = [field for field in dataclasses.fields(kind) if field.init]
    static = [field.name for field in fields if field.metadata.get("static")]
    children = [field.name for field in fields if field.name not in static]

    def flatten(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(tree, x) for x in children], tuple(getattr(tree, x) for x in static)

    def with_keys(tree: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values, fixed = flatten(tree)
        return list(zip(map(jax.tree_util.GetAttrKey, children), values, strict=True)), fixed

    def unflatten(fixed: Any, values: Any) -> Any:
        return kind(**dict(zip(static + children, (*fixed, *values), strict=True)))

    # With `register_dataclass`, two classes of one layout have structures that compare equal, and
    # `jit` then now and again runs the one's program for the other.
    jax.tree_util.register_pytree_with_keys(kind, with_keys, unflatten, flatten)
    return kind


class Deferrable:
    """A dataclass whose fields may be left to be worked out when one is first read: see `later`."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self.__dataclass_fields__:
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
            if fill := vars(self).get("fill"):
                with jax.core.eval_context():  # The fields are concrete, even under a trace.
                    vars(self).update(vars(fill()), fill=None)
            return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(dataclasses.replace(self))  # pyright: ignore[reportArgumentType]


def later(kind: type[Tree], fill: Callable[[], Tree]) -> Tree:
    """A `Deferrable` that will have the fields of what `fill` gives."""
    empty = object.__new__(kind)
    vars(empty)["fill"] = fill
    return empty


def as_pytree(setting: Any) -> Any:
    """Wrap a bare function, so that it can pass through `jit`; leave the rest alone."""
    bare = callable(setting) and jax.tree_util.all_leaves([setting])
    return jax.tree_util.Partial(setting) if bare else setting


def as_array(values: Any, dtype: DTypeLike | None = None) -> Any:
    """JAX's arrays stay JAX's. All else becomes NumPy's, which takes no compilation."""
    values = unmasked(values)
    return namespace(values).asarray(values, dtype)


def unmasked(values: Any) -> Any:
    """With NaN wherever NumPy masks a value. `asarray` would give the number under the mask."""

    def filled(leaf: Any) -> Any:
        if not np.ma.is_masked(leaf):
            return leaf.data if np.ma.isMaskedArray(leaf) else leaf
        kind = np.promote_types(leaf.dtype, "float32") if leaf.dtype.kind in "biuf" else object
        return np.where(leaf.mask, np.nan, leaf.data.astype(kind))

    has_masks = any(map(np.ma.isMaskedArray, jax.tree.leaves(values)))
    return jax.tree.map(filled, values) if has_masks else values


def cast(tree: Tree, dtype: DTypeLike) -> Tree:
    """Every leaf as an array of `dtype`. Integer arrays stay so: they may be indices."""

    def convert(leaf: Any) -> jax.Array:
        indices = np.ndim(leaf) > 0 and np.issubdtype(jnp.result_type(leaf), np.integer)
        return as_array(leaf, None if indices else dtype)

    return jax.tree.map(convert, tree)


def select(condition: ArrayLike, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` with one condition for every leaf."""
    xp = namespace(condition, chosen, otherwise)
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), chosen, otherwise)


def take(tree: Tree, index: Any) -> Tree:
    """Index the leading axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def copied_into(old: jax.Array, larger: jax.Array) -> jax.Array:
    """The larger array, with the old one in its first places along every axis."""
    return jax.lax.dynamic_update_slice(larger, old, [0] * larger.ndim)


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
