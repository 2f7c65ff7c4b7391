"""An experiment that keeps its own keys, pending decisions, log and checkpoints."""

import ctypes
import io
import math
import os
import platform
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from .._core.checks import is_traced
from .._core.compilation import always, compiled
from .._online.arms import Room, add_arm, room_for
from .._online.driver import Available, Context, Covariates, act, replay
from .._online.state import State
from .._storage.journal import (
    MAX_STATE_BYTES,
    Decided,
    Journal,
    Offered,
    as_blobs,
    holds_experiment,
)
from .._storage.states import read_state
from ..estimators._base import BLOCK
from .requests import checked_rewards, offered_in, padded, unit_labels, with_spare_arms
from .service import Clock, Service, all_or_nothing

MAX_CHUNK_ROUNDS, MAX_CHUNK_BYTES = 2000, 2**25
"""How many rounds, and how much of their contexts, are read back and learnt at once."""


class Choice(NamedTuple):
    """A decision that is on disk, or a batch of them. With no arm on offer the action is -1."""

    id: int | Int[np.ndarray, " n"]
    action: int | Int[np.ndarray, " n"]
    propensity: float | Float[np.ndarray, " n"]


class _Learnt(NamedTuple):
    """A state with the last call of `observe` that it holds. They are only replaced together."""

    call: int
    state: State
    room: Room
    deciding: State
    """The state with its spare arms, and without its sums, which are large and decide nothing."""


def _in_room(call: int, state: State, room: Room) -> _Learnt:
    return _Learnt(call, state, room, room.widened(replace(state, sums=None)))


class Experiment(Service):
    """A live experiment in a folder, which `analyze` reads as a log.

    A decision is on disk before `act` returns it, and a reward before `observe` returns, so a crash
    loses neither. A call that raises has changed nothing. Threads may share one `Experiment`, but a
    folder is open in only one at a time. Questions such as `entries` take it as they take a state,
    and answer from its log.

    Args:
        folder: Made if it does not exist, and otherwise resumed. It must be on a local disk.
        state: The state to begin from. To resume, leave it out or give the same one again: that is
            needed if it holds your own policy, schedule or estimator.
        seed: Fixes the draws of a new experiment. By default it is drawn at random.
        wait: Seconds after which a decision with no reward gets the default. Rewards are then
            learnt in the order of the decisions, and a late or repeated one is only counted. The
            folder keeps this setting. With none, a decision waits for ever.
        default_reward: 0, unless the folder was given another.
        clock: Gives the time in seconds.

    Examples:
        >>> with jb.Experiment("trial", jb.init((8, 6), 2)) as live:
        ...     decision = live.act(np.ones((3, 8, 6)))
        ...     live.observe(decision.id[:2], [0.5, 1.5])
        ...     print(live)
        Experiment in trial: 3 decisions, 2 rewards, 1 pending.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        state: State | None = None,
        *,
        seed: int | None = None,
        wait: float | None = None,
        default_reward: float | None = None,
        clock: Clock = time.time,
    ) -> None:
        if state is not None:
            _check_storable(state)
        elif not holds_experiment(Path(folder).expanduser()):
            raise ValueError(
                f"{folder} holds no experiment. To begin one, give a state from init as well."
            )
        super().__init__(folder, state, seed, wait, default_reward, clock)
        self._seed = np.random.SeedSequence(self._journal.settings.seed).generate_state(2)

    @property
    def state(self) -> State:
        """The state after every reward that counts so far, of which any question can be asked."""
        return self._latest().state

    @property
    @all_or_nothing
    def pending(self) -> Int[np.ndarray, " n"]:
        """The ids of the decisions whose rewards have not come."""
        return self._journal.pending()

    @all_or_nothing
    def act(
        self,
        X: Context,
        available: Available = None,
        *,
        covariates: Covariates = None,
        unit: Any = None,
    ) -> Choice:
        """Choose an arm for a context, or for each of a stack. The arguments are as for `jb.act`.

        `unit` is the id of each context's person or site. `analyze` then allows for people who
        come back, and takes each decision with none for a stranger's.
        """
        _, state, room, deciding = self._learnt
        offered, single = offered_in(state, X, covariates, available)
        count, first = len(jax.tree.leaves(offered)[0]), self._journal.decision_count()
        ids, units = np.arange(first, first + count), unit_labels(unit, count)
        if not count:
            return Choice(ids, ids, np.zeros(0))
        request = padded(with_spare_arms(offered, state, room.arms), count)
        decided = _decide(deciding, request, self._seed, np.uint32(first))
        actions, propensities = (np.array(part)[:count] for part in decided)
        if np.isnan(propensities).any():
            raise ValueError(
                "The policy's probabilities are negative or do not sum to 1, so no decision "
                "was made. Check its settings, and its schedule at this round."
            )
        about = ids.tolist(), repeat(float(self._clock())), units, repeat(state.arms)
        chosen = actions.tolist(), propensities.tolist()
        self._journal.add_decisions([*map(Decided, *about, *chosen, *as_blobs(offered))])
        parts = ids, actions, propensities
        return Choice(*(part.item() for part in parts)) if single else Choice(*parts)

    @all_or_nothing
    def observe(self, id: ArrayLike, reward: ArrayLike) -> None:
        """Record the reward of a decision, or of several, and learn from it.

        Rewards may come in any order. With no `wait`, report those of 0 too: a decision that never
        gets one is left out, which biases the results unless that happens at random.
        """
        ids, rewards = checked_rewards(self._learnt.state, self._journal, id, reward)
        now = float(self._clock())
        if self._window:
            self._window.receive(now, zip(repeat("reward"), ids, rewards, strict=False))
        elif ids:  # Learning comes first, so that what cannot be learnt is never recorded.
            self._learn(ids, rewards)
            self._journal.add_rewards(self._learnt.call, ids, rewards, now)

    @all_or_nothing
    def add_arm(self, *, start: Float[ArrayLike, "rows columns"] | None = None) -> int:
        """Add an arm, as `jb.add_arm` does, and return its number."""
        grown = add_arm(self._learnt.state, start=start)
        _check_storable(grown)
        self._learnt = self._with_room(self._learnt.call, grown)
        self._checkpoint()
        _release_memory()
        return grown.arms - 1

    def _opened(self, state: State | None) -> _Learnt:
        journal = self._journal
        if state is not None and not _begins(journal, state):
            raise ValueError(
                f"{self.folder} holds an experiment that began from another state. To resume "
                "it, give that state, with its method named, or none. To begin a new one, use "
                "another folder."
            )
        call, stored = journal.checkpoint("latest")
        state = read_state(io.BytesIO(stored), journal.path, state, any_arms=True)
        return self._with_room(call, state)

    def _with_room(self, call: int, state: State) -> _Learnt:
        """Spare arms cost time, so they are kept only once an arm has been added under way."""
        has_grown = self._journal.rows(
            "SELECT 1 FROM decisions WHERE id = 0 AND arms < ?", state.arms
        )
        room = room_for(state, state.arms) if has_grown else Room(state.arms, {})
        return _in_room(call, state, room)

    def _learn(self, ids: Sequence[int], rewards: Sequence[float]) -> None:
        """Learn from one call's rewards, in chunks, so that any number of them fits in memory."""
        call, state, room, _ = self._learnt
        roomy = room.widened(state)
        size = math.prod(state.shape) * state.dtype.itemsize * (room.arms if state.shared else 1)
        length = min(max(MAX_CHUNK_BYTES // size, BLOCK), MAX_CHUNK_ROUNDS)
        for first in range(0, len(ids), length):
            chunk = ids[first : first + length], rewards[first : first + length]
            (contexts, covariates, available), *outcomes = self._journal.with_rewards(
                *chunk, room.arms
            )
            roomy, _ = replay(
                roomy, contexts, *outcomes, covariates=covariates, available=available
            )
        # A checkpoint holds no spare arms, so a restart is the same only if they are made afresh.
        self._learnt = _in_room(call + 1, room.narrowed(roomy, state.arms), room)


@partial(compiled, optimise=always)
def _decide(state: State, offered: Offered, seed: ArrayLike, first: ArrayLike) -> Any:
    key = jax.random.fold_in(
        jax.random.wrap_key_data(jax.numpy.asarray(seed), impl="threefry2x32"), first
    )
    contexts, covariates, available = offered
    decision = act(state, contexts, key, covariates=covariates, available=available)
    return decision.action, decision.propensity


def _release_memory() -> None:
    """The arrays of fewer arms leave gaps too small to use again, which glibc would keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _begins(journal: Journal, state: State) -> bool:
    """Whether a state has the settings and the age of the one that the experiment began from."""
    try:
        first = read_state(io.BytesIO(journal.checkpoint("first")[1]), journal.path, state)
    except ValueError:
        return False
    given, stored = (jax.tree.leaves((x.estimator, x.policy, x.round)) for x in (state, first))
    return all(np.allclose(a, b, rtol=1e-5, atol=0) for a, b in zip(given, stored, strict=True))


def _check_storable(state: State) -> None:
    if not isinstance(state, State) or is_traced(state) or state.round.ndim:
        raise ValueError(f"state must be one State, as init gives, but is {state!r}.")
    if (size := sum(leaf.nbytes for leaf in jax.tree.leaves(state))) > MAX_STATE_BYTES:
        raise ValueError(
            f"The state takes {size / 2**20:,.0f} MiB, and an Experiment holds up to "
            f"{MAX_STATE_BYTES // 2**20}. Use smaller contexts, or shared=True for many arms."
        )
