"""Single rounds from Python, on a state whose small leaves are packed into one array for each type.

A call of a compiled program costs far more for its arrays than for a round's arithmetic. A state
that comes from such a call therefore stays packed, and `State` unpacks it when a field is read.
"""

import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import (
    always,
    compiled,
    compiled_as_one_kernel,
    eager_on_cpu,
)
from .kernel import suits_one_kernel
from .state import State

MAX_PACKED_SIZE = 1024
"""Copying a larger leaf into a buffer would cost more than passing it by itself."""

Buffers = tuple[dict[str, jax.Array], list[jax.Array]]
"""The small leaves, joined by type, and the large ones."""


class Layout:
    """Where each leaf lies in the buffers, for states of one structure, and their programs."""

    def __init__(self, shape: Any, structure: Any, leaves: tuple[tuple[Any, Any], ...]) -> None:
        self.shape = shape
        self.structure, self.places, self.lengths = structure, [], {}
        for dimensions, dtype in leaves:
            start, size = self.lengths.get(dtype, 0), math.prod(dimensions)
            if size <= MAX_PACKED_SIZE:
                self.lengths[dtype] = start + size
            self.places.append((dtype.name, start, dimensions) if size <= MAX_PACKED_SIZE else None)
        self.pack, self.unpack = compiled(self._pack), compiled(self._unpack)
        self.program = cache(self._program)

    def _pack(self, state: State) -> Buffers:
        small = {dtype.name: jnp.zeros(length, dtype) for dtype, length in self.lengths.items()}
        large = []
        for leaf, place in zip(jax.tree.leaves(state), self.places, strict=True):
            if place is None:
                large.append(leaf)
            else:
                name, start, _ = place
                small[name] = jax.lax.dynamic_update_slice(small[name], jnp.ravel(leaf), (start,))
        return small, large

    def _unpack(self, buffers: Buffers) -> State:
        small, large = buffers[0], iter(buffers[1])

        def cut(name: str, start: int, dimensions: tuple[int, ...]) -> jax.Array:
            return small[name][start : start + math.prod(dimensions)].reshape(dimensions)

        return self.structure.unflatten([cut(*x) if x else next(large) for x in self.places])

    def _program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def on_buffers(buffers: Buffers, *args: Any) -> tuple[Buffers | None, Any]:
            state, result = function(self._unpack(buffers), *args)
            return state and self._pack(state), result

        return compiled_as_one_kernel(on_buffers)


_layout = cache(Layout)


def live(function: Callable[..., tuple[State | None, Any]]) -> Callable[..., tuple[Any, Any]]:
    """Compile a function of a state and a context that gives the next state, or None, and more."""
    plain = compiled(function, always)

    @wraps(function)
    def call(state: State, context: Any, *args: Any) -> tuple[Any, Any]:
        packed = eager_on_cpu() and getattr(context, "ndim", 0) == 2 and _packed(state)
        if not packed:
            return plain(state, context, *args)
        layout, buffers = packed
        buffers, result = layout.program(function)(buffers, context, *args)
        return buffers and State._from_packed(layout, buffers), result

    return call


def _packed(state: State) -> tuple[Layout, Buffers] | None:
    """A state's packed form, if it suits one. States never change, so the answer is kept."""
    known = vars(state)
    if "packed" not in known:
        leaves, structure = jax.tree.flatten(state)
        kinds = tuple((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        layout = suits_one_kernel(state) and _layout(state.shape, structure, kinds)
        known["packed"] = (layout, layout.pack(state)) if layout else None
    return known["packed"]
