"""Single rounds from Python, which wait for the rest of their block.

Calling a program costs far more than a round's arithmetic. So `observe` only keeps its round, and
the state takes the rounds in when the block is full, or when it is read. The result is the same
as `replay`'s.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._core.compilation import always, compiled
from .._core.pytree import later, take
from .block import Info, add_block, block_length
from .inputs import observed_rounds
from .rounds import play_chunks
from .state import History, State


class Start(NamedTuple):
    """Where some rounds began to wait."""

    state: State
    bare: State
    """The same with only what a decision needs."""
    room: int
    """How many rounds its block still holds."""
    form: tuple[Any, list[tuple[int, ...]]]
    """The structure and the shapes of what `observe` is given in each."""
    checked: set[tuple[np.dtype, ...]]
    """The types in which that form has been found good."""


@dataclass(eq=False)
class Pending:
    """A round that waits, after so many others."""

    start: Start
    before: "Pending | None"
    count: int
    leaves: list[np.ndarray]

    def __post_init__(self) -> None:
        self.info = later(Info, lambda: self.looked_ahead[1])

    @cached_property
    def looked_ahead(self) -> tuple[State, Info]:
        """The state after this round but without its sums, and what happened in the round."""
        bare = self.before.looked_ahead[0] if self.before else replace(self.start.state, sums=None)
        (learner, memory), info = _look_ahead(bare, self.start.form[0].unflatten(self.leaves))
        learner = bare.learner if learner is None else learner
        return replace(bare, learner=learner, memory=memory), info

    def taken_in(self) -> State:
        chain: list[Pending] = [self]
        state, structure = self.start.state, self.start.form[0]
        while chain[0].before:
            chain.insert(0, chain[0].before)
        given = structure.unflatten(map(np.array, zip(*(x.leaves for x in chain), strict=True)))
        state, infos = play_chunks(state, *observed_rounds(given, (self.count,), state), None)
        for place, link in enumerate(chain):  # Or an `Info` that is kept would keep the state too.
            vars(link.info)["fill"] = partial(_of_round, infos, place)
        return state


def waiting(state: State, given: tuple[Any, ...]) -> tuple[State, Info]:
    """The state with one more round that waits, and that round's `Info`."""
    leaves, structure = jax.tree.flatten(given)
    leaves = [np.array(x) for x in leaves]  # The caller may reuse an array for the next round.
    form, before = (structure, [x.shape for x in leaves]), _pending(state)
    if before and before.start.form == form:
        start, count = before.start, before.count + 1
    else:  # Reading the counts takes in any rounds that could not be stacked with this one.
        seen, block = np.asarray(state.memory.counts)[:2].sum(), block_length(state)
        start = Start(state, ahead_of(state)[0], int(block - seen % block), form, set())
        before, count = None, 1
    if (types := tuple(x.dtype for x in leaves)) not in start.checked:
        observed_rounds(structure.unflatten(leaves), (), start.bare)
        start.checked.add(types)
    pending = Pending(start, before, count, leaves)
    state = pending.taken_in() if count == start.room else later(State, pending.taken_in)
    return state, pending.info


def ahead_of(state: State) -> tuple[State, int]:
    """All that a decision needs of a state, and how many rounds it has seen beyond its counts."""
    if (pending := _pending(state)) is None:
        # Each array that a program is given costs the call a microsecond, even if it is unused.
        unused = dict.fromkeys(set(History._fields) - {"counts", "origin"})
        learner = state.estimator.for_deciding(state.learner)
        return replace(state, learner=learner, sums=None, memory=state.memory._replace(**unused)), 0
    if (bare := pending.start.bare).estimator.stands_still:
        return bare, pending.count
    return ahead_of(pending.looked_ahead[0])


def _pending(state: State) -> Pending | None:
    return getattr(vars(state).get("fill"), "__self__", None)


def _of_round(infos: Info, place: int) -> Info:
    return jax.device_put(take(infos, place))


@partial(compiled, optimise=always)
def _look_ahead(bare: State, given: tuple[Any, ...]) -> tuple[tuple[Any, History], Info]:
    bare, infos = add_block(bare, *take(observed_rounds(given, (), bare), None), jnp.ones(1, bool))
    return (None if bare.estimator.stands_still else bare.learner, bare.memory), take(infos, 0)
