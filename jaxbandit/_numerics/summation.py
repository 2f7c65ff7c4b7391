"""Running sums that do not drift: a plain float32 sum is off by 1% after a million terms.

Each leaf gains a leading axis of two: the rounded sum, and what rounding has lost from it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int32

from .._core.arrays import namespace
from .._core.pytree import Tree

SHRINK = 2.0**-40
"""What was lost is stored shrunk, so that states which differ only by rounding compare as close."""


def empty_sums(terms: Tree) -> Tree:
    """Sums of nothing, for terms of these shapes and types."""
    return jax.tree.map(lambda term: jnp.zeros((2, *term.shape), term.dtype), terms)


def as_sum(term: Any) -> Any:
    """The sum of one term."""
    xp = namespace(term)
    return xp.stack([term, xp.zeros_like(term)])


def add(sums: Tree, terms: Tree) -> Tree:
    """Add one term to each sum, with what the last addition lost (Kahan's method)."""

    def add_leaf(pair: jax.Array, term: jax.Array) -> jax.Array:
        # There are many leaves, and `jnp` would take ten times as long as `lax` to trace each.
        total, lost = (lax.index_in_dim(pair, part, keepdims=False) for part in (0, 1))
        shrink = pair.dtype.type(SHRINK)
        term = lax.add(jnp.asarray(term, pair.dtype), lax.div(lost, shrink))
        rounded = lax.add(total, term)
        taken = lax.sub(rounded, total)
        lost = lax.add(lax.sub(total, lax.sub(rounded, taken)), lax.sub(term, taken))
        first = lax.eq(lax.broadcasted_iota(jnp.int32, pair.shape, 0), np.int32(0))
        return lax.select(first, *(lax.broadcast(x, [2]) for x in (rounded, lax.mul(shrink, lost))))

    return jax.tree.map(add_leaf, sums, terms)


def totals(sums: Tree) -> Tree:
    """The sums, as plain arrays."""
    return jax.tree.map(lambda pair: pair[0], sums)


def counts_before(flags: Bool[Array, " n"]) -> Int32[Array, " n"]:
    """How many of the earlier flags are set. For a short row this is quicker than `cumsum`."""
    earlier = np.tri(len(flags), k=-1, dtype=np.float32)
    return jnp.dot(earlier, flags.astype(jnp.float32)).astype(jnp.int32)


def ages_after(accepted: Bool[Array, " n"], dtype: Any) -> Float[Array, " n+1"]:
    """How many accepted rounds follow each in its block, and last how many follow its start."""
    before = counts_before(jnp.append(accepted, False))
    return (before[-1] - jnp.roll(before, -1)).astype(dtype)
