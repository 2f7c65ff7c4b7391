"""Add an arm to an experiment that is under way, with few programs for any number of arms."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.backend import get_backend
from jax.tree_util import KeyPath
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.checks import check_finite
from .._core.compilation import compiled, is_eager
from .._core.pytree import copied_into, take
from ..estimators._base import Setup
from ..policies import BUILT_IN as POLICIES
from ..policies import check_policy
from .init import BUILT_IN, assemble
from .inputs import floats
from .state import State

LEAST_ROOM, GROWTH = 8, 4
"""Programs are compiled for 8, 32, 128, ... arms."""

MAX_ROOM_BYTES = 2**29

MAX_PROGRAMS = 32
"""Each takes about 10 MB and 100 of the 65,530 memory mappings that Linux allows a process."""


class Room(NamedTuple):
    """A number of arms to compile for. Those beyond a state's own must never be on offer."""

    arms: int
    axes: dict[KeyPath, list[int]]
    """For each leaf of a state, the axes that gain a last place with each arm."""

    def widened(self, state: State) -> State:
        """A spare arm has empty sums, and the last arm's learner, so as to look no less ready."""
        spare = self.arms - state.arms

        def pad(part: str, leaf: np.ndarray, axis: int) -> np.ndarray:
            widths = [(0, spare * (place == axis)) for place in range(leaf.ndim)]
            return np.pad(leaf, widths, "edge" if part == "learner" else "constant")

        return self._resized(state, self.arms, pad)

    def narrowed(self, state: State, arms: int, keeping_last: bool = False) -> State:
        """Without the spare arms, which are the last ones or those just before the last."""

        def cut(part: str, leaf: np.ndarray, axis: int) -> np.ndarray:
            end = leaf.shape[axis] - keeping_last
            return np.delete(leaf, slice(end - (state.arms - arms), end), axis)

        return self._resized(state, arms, cut)

    def _resized(self, state: State, arms: int, change: Any) -> State:
        """NumPy does this, since JAX would compile for each shape."""
        if arms == state.arms:
            return state

        def resized(path: KeyPath, leaf: Any) -> Any:
            for axis in self.axes[path]:
                leaf = change(path[0].name, np.asarray(leaf), axis)
            return jax.device_put(leaf) if self.axes[path] else leaf

        return replace(jax.tree.map_with_path(resized, state), arms=arms)


def room_for(state: State, arms: int) -> Room:
    """Room for at least so many arms, and for no more if spare ones could do harm.

    A user's own code would see them. And an estimator whose arrays grow in any other way than by
    a place for each arm, as `streaming`'s do, makes one arm's answers depend on their number.
    """
    if not (is_eager() and type(state.estimator) in BUILT_IN and type(state.policy) in POLICIES):
        return Room(arms, {})
    two, three = (jax.eval_shape(partial(_blank, state, count)) for count in (2, 3))
    own = [jax.tree.leaves((x.learner, x.sums.estimator)) for x in (two, three)]
    if any(a != b and (a, b) != (2, 3) for x, y in zip(*own, strict=True) for a, b in _sides(x, y)):
        return Room(arms, {})
    axes, bytes_an_arm = {}, 0
    for (path, x), y in zip(jax.tree.leaves_with_path(two), jax.tree.leaves(three), strict=True):
        axes[path] = [axis for axis, (a, b) in enumerate(_sides(x, y)) if a != b]
        bytes_an_arm += (y.size - x.size) * x.dtype.itemsize
    room = LEAST_ROOM
    while room <= arms:  # With no spare arm there would be no mask, which is another program.
        room *= GROWTH
    floor = getattr(state.policy, "floor", None)  # The policy must be able to give it to every arm.
    room = min(room, MAX_ROOM_BYTES // max(bytes_an_arm, 1), int(1 / floor) if floor else room)
    return Room(max(room, arms), axes)


def _sides(first: Any, second: Any) -> list[tuple[int, int]]:
    return list(zip(first.shape, second.shape, strict=True))


def _blank(state: State, arms: int, start: ArrayLike = 0) -> State:
    """A new state with the same settings, for so many arms."""
    shape = 1 if state.shared else arms, *state.shape
    starts, key = jnp.broadcast_to(jnp.asarray(start, state.dtype), shape), jax.random.key(arms)
    return assemble(state.estimator, state.policy, starts, key, state.rank, arms, state.logged_by)


def add_arm(state: State, *, start: Float[ArrayLike, "rows columns"] | None = None) -> State:
    """The state with one more arm, the last, which has seen nothing.

    The answers about the other arms do not change. The optimal value is that of another set of
    arms, so its estimate begins afresh. With `shared=True` nothing changes but the number of arms.

    Args:
        state: The experiment so far.
        start: The matrix that the new arm starts from. `"paper"` learns little without one.

    Examples:
        >>> jb.add_arm(jb.init((8, 6), 2))
        State(Newton, shape=(8, 6), rank=2, arms=3)
    """
    arms = state.arms + 1
    check_policy(state.policy, arms)
    # JAX would keep what was compiled for each earlier number of arms until the process crashed.
    if (
        arms % LEAST_ROOM == 0
        and is_eager()
        and len(get_backend().live_executables()) > MAX_PROGRAMS
    ):
        jax.clear_caches()
    if state.shared:
        if start is not None:
            raise ValueError(
                "With shared=True a new arm has no matrix of its own: leave start out."
            )
        return replace(state, arms=arms)
    if type(state.estimator) in BUILT_IN:  # Some refuse sums that are too large.
        state.estimator.configured(Setup(state.shape, state.rank, arms, state.dtype, "self", True))
    start = floats("start", np.zeros(state.shape) if start is None else start, state.shape, state)
    check_finite("start", start)
    room = room_for(state, arms)
    grown = _with_arm(room._replace(arms=room.arms - 1).widened(state), start)
    return room.narrowed(grown, arms, keeping_last=True)


@compiled
def _with_arm(state: State, start: Float[Array, "rows columns"]) -> State:
    estimator, arms = state.estimator, state.arms + 1
    blank = _blank(state, arms, start)

    def grown(part: int) -> tuple[object, object]:
        """Each sum has two parts: its rounded value, and what rounding has lost."""
        old, new = ((x.learner, take(x.sums.estimator, part)) for x in (state, blank))
        return estimator.with_arm(old, new, state.round)

    (learner, rounded), (_, lost) = grown(0), grown(1)
    sums = jax.tree.map(lambda *parts: jnp.stack(parts), rounded, lost)
    memory = jax.tree.map(copied_into, state.memory, blank.memory)
    if offers := memory.offers:  # The new arm was withheld in every round so far.
        rounds, moments = (x.at[-1].set(x[0]) for x in offers[:2])
        memory = memory._replace(offers=offers._replace(rounds=rounds, moments=moments))
    watched = jax.tree.map(copied_into, state.sums.watched, blank.sums.watched)
    sums = blank.sums._replace(estimator=sums, contexts=state.sums.contexts, watched=watched)
    memory = memory._replace(fading=blank.memory.fading)
    return replace(state, learner=learner, sums=sums, memory=memory, arms=arms)
