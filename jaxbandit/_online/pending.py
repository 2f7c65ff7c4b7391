"""Single rounds from Python, which wait for the rest of their block.

Passing all of a state's sums to a program and back costs far more than a round's arithmetic. So
`observe` works out only what the next decision needs, and the sums take the rounds when the block
is full, or when the state is read. The result is the same as `replay`'s.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ..estimators._base import BLOCK
from .inputs import contexts_of, logged
from .rounds import play_chunks
from .state import State


class Pending(NamedTuple):
    """A state, and the rounds that it has yet to take in."""

    state: State
    ahead: State
    """As after those rounds, but without its sums."""
    rounds: tuple[Any, ...]
    room: int
    """How many rounds the block holds."""

    def taken_in(self) -> State:
        state, stack = self.state, (len(self.rounds),)
        X, covariates, *outcomes = jax.tree.map(lambda *x: np.stack(x), *self.rounds)
        contexts, _ = contexts_of("X", X, covariates, stack, state)
        outcomes = logged("action reward propensity", tuple(outcomes), stack, state)
        return play_chunks(state, contexts, outcomes, None)[0]


def ahead_of(state: State) -> State:
    """All that a decision needs of a state."""
    if pending := vars(state).get("pending"):
        return pending.ahead
    unused = dict.fromkeys(("previous", "fading", "latest", "offers"))
    return replace(state, sums=None, memory=state.memory._replace(**unused))


def accepting(state: State, observed: tuple[Any, ...]) -> Pending:
    """The rounds that wait, once those that cannot be stacked with this one have been taken in."""
    pending = vars(state).get("pending")
    if pending and _form(pending.rounds[0]) == _form(observed):
        return pending
    room = BLOCK - np.asarray(state.memory.counts)[:2].sum() % BLOCK
    return Pending(state, ahead_of(state), (), int(room))


def waiting(pending: Pending) -> State:
    """A state whose fields are filled in when one is first read: see `State.__getattr__`."""
    if len(pending.rounds) == pending.room:
        return pending.taken_in()
    state = object.__new__(State)
    vars(state).update(pending=pending)
    return state


def _form(observed: tuple[Any, ...]) -> list[Any]:
    X, covariates, *_, available = observed
    return [type(X), getattr(covariates, "shape", None), available is None]
