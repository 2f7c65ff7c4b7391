"""An experiment that keeps its own keys, pending decisions, log and checkpoints."""

import ctypes
import io
import math
import os
import platform
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from .._core.checks import check_count, is_traced
from .._core.compilation import always, compiled
from .._inference.sources import Source
from .._offline.analyze import analyze
from .._online.arms import Room, add_arm, room_for
from .._online.driver import Available, Context, Covariates, act, replay
from .._online.state import State
from .._storage.journal import MAX_STATE_BYTES, Journal, Offered, Settings, create, holds_experiment
from .._storage.states import read_state, write_state
from ..estimators._base import BLOCK
from .requests import checked_rewards, offered_in, padded, unit_labels, with_spare_arms

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

CHECKPOINT_EVERY = 100
"""Calls of `observe`. Opening a folder learns again from no more than these."""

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


def _all_or_nothing(
    method: Callable[Concatenate["Experiment", Parameters], Result],
) -> Callable[Concatenate["Experiment", Parameters], Result]:
    """Calls take turns, and one that raises is taken back. Ctrl-C often comes after the commit."""

    @wraps(method)
    def call(self: "Experiment", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if os.getpid() != self._process:
            raise ValueError(
                "This Experiment belongs to the process that opened it. Open it after the fork."
            )
        with self._turns:
            if not self._held:
                raise ValueError(
                    f"This Experiment is closed. Resume with Experiment({str(self.folder)!r})."
                )
            self._catch_up()
            before = self._learnt, self._journal.decision_count()
            try:
                return method(self, *args, **kwargs)
            except BaseException:
                self._take_back(*before)
                raise

    return call


class Experiment:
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

    Examples:
        >>> with jb.Experiment("trial", jb.init((8, 6), 2)) as live:
        ...     decision = live.act(np.ones((3, 8, 6)))
        ...     live.observe(decision.id[:2], [0.5, 1.5])
        ...     print(live)
        Experiment in trial: 3 decisions, 2 rewards, 1 pending.
    """

    def __init__(
        self, folder: str | os.PathLike[str], state: State | None = None, *, seed: int | None = None
    ) -> None:
        from filelock import FileLock, Timeout  # It takes a while to import.

        self.folder, self._turns = Path(folder).expanduser(), threading.RLock()
        self._analysed: tuple[int, Source] | None = None
        if state is not None:
            _check_storable(state)
        elif not holds_experiment(self.folder):
            raise ValueError(
                f"{self.folder} holds no experiment. To begin one, give a state from init as well."
            )
        seed = secrets.randbits(63) if seed is None else check_count("seed", seed, least=0)
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.folder / "lock", timeout=0, thread_local=False))
            except Timeout:
                raise ValueError(
                    f"{self.folder} is open in another Experiment. Close that one first, or share "
                    "it between threads. analyze can read the folder at any time."
                ) from None
            if state is not None and not holds_experiment(self.folder):
                create(self.folder, _settings(state, seed), _as_bytes(state))
            self._journal = Journal(self.folder, writes=True)
            held.callback(self._journal.close)
            self._learnt = self._opened(state)
            self._saved, self._process = self._learnt.call, os.getpid()
            self._seed = np.random.SeedSequence(self._journal.settings.seed).generate_state(2)
            self._catch_up()
            self._held: ExitStack | None = held.pop_all()

    @property
    def state(self) -> State:
        """The state after every reward so far, of which any question can be asked."""
        with self._turns:
            return self._learnt.state

    @property
    def _source(self) -> Source:
        """Questions are answered from the log, which is analysed again after new rewards."""
        call, analysed = self._learnt.call, self._analysed
        if analysed is None or analysed[0] != call:
            self._analysed = analysed = call, analyze(self.folder)._source
        return analysed[1]

    @property
    @_all_or_nothing
    def pending(self) -> Int[np.ndarray, " n"]:
        """The ids of the decisions whose rewards have not come."""
        return self._journal.pending()

    @_all_or_nothing
    def act(
        self,
        X: Context,
        available: Available = None,
        *,
        covariates: Covariates = None,
        unit: Any = None,
    ) -> Choice:
        """Choose an arm for a context, or for each of a stack. The arguments are as for `jb.act`.

        `unit` is the id of each context's person or site. Give it always or never: `analyze` then
        allows for people who come back.
        """
        _, state, room, deciding = self._learnt
        offered, single = offered_in(state, X, covariates, available)
        count, first = len(jax.tree.leaves(offered)[0]), self._journal.decision_count()
        ids, units = np.arange(first, first + count), unit_labels(unit, count)
        if not count:
            return Choice(ids, ids, np.zeros(0))
        self._check_units(unit)
        request = padded(with_spare_arms(offered, state, room.arms), count)
        decided = _decide(deciding, request, self._seed, np.uint32(first))
        actions, propensities = (np.array(part)[:count] for part in decided)
        if np.isnan(propensities).any():
            raise ValueError(
                "The policy's probabilities are negative or do not sum to 1, so no decision "
                "was made. Check its settings, and its schedule at this round."
            )
        self._journal.add_decisions(ids, offered, units, state.arms, actions, propensities)
        parts = ids, actions, propensities
        return Choice(*(part.item() for part in parts)) if single else Choice(*parts)

    @_all_or_nothing
    def observe(self, id: ArrayLike, reward: ArrayLike) -> None:
        """Record the reward of a decision, or of several, and learn from it.

        Rewards may come at any later time and in any order. Report those of 0 too: a decision that
        never gets one is left out, which biases the results unless that happens at random.
        """
        ids, rewards = checked_rewards(self._learnt.state, self._journal, id, reward)
        if self._learnt.call >= self._saved + CHECKPOINT_EVERY:
            with suppress(OSError):  # The rewards may still fit, and the next call tries again.
                self._checkpoint()
        if ids:  # Learning comes first, so that what cannot be learnt is never recorded.
            self._learn(ids, rewards)
            self._journal.add_rewards(self._learnt.call, ids, rewards)

    @_all_or_nothing
    def add_arm(self, *, start: Float[ArrayLike, "rows columns"] | None = None) -> int:
        """Add an arm, as `jb.add_arm` does, and return its number."""
        grown = add_arm(self._learnt.state, start=start)
        _check_storable(grown)
        self._learnt = self._with_room(self._learnt.call, grown)
        self._checkpoint()
        _release_memory()
        return grown.arms - 1

    @_all_or_nothing
    def summary(self) -> str:
        """How many decisions were made, and what became of them."""
        made, empty = self._journal.decision_count(), self._journal.empty_offers()
        pending = len(self._journal.pending())
        return (
            f"Experiment in {self.folder}: {made:,} decisions, {made - empty - pending:,} rewards, "
            f"{pending:,} pending" + f", {empty:,} with no arm on offer" * bool(empty) + "."
        )

    def close(self) -> None:
        """Write a checkpoint and free the folder. Nothing is lost if this is never called."""
        with self._turns:
            if self._held and os.getpid() == self._process:
                with self._held, suppress(OSError, ValueError):  # The next opening says why.
                    self._held = None
                    if self._learnt.call > self._saved:
                        self._checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self.summary() if self._held else f"Experiment in {self.folder}: closed."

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
        first = self._journal.first_decision()
        has_grown = first is not None and first[0] < state.arms
        room = room_for(state, state.arms) if has_grown else Room(state.arms, {})
        return _in_room(call, state, room)

    def _catch_up(self) -> None:
        """Learn from the journal, call by call, so that a restart gives the very same bits."""
        for call in range(self._learnt.call + 1, self._journal.last_call() + 1):
            self._learn(*self._journal.rewards_of(call))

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

    def _checkpoint(self) -> None:
        self._journal.put_checkpoint("latest", self._learnt.call, _as_bytes(self._learnt.state))
        self._saved = self._learnt.call

    def _take_back(self, learnt: _Learnt, decisions: int) -> None:
        added_arm, self._learnt = self._learnt.state.arms > learnt.state.arms, learnt
        with suppress(OSError, ValueError):  # If the file is out of reach, the first error says so.
            self._journal.take_back(decisions, learnt.call)
            if added_arm:
                self._checkpoint()

    def _check_units(self, unit: Any) -> None:
        first = self._journal.first_decision()
        if first is not None and (unit is not None) != first[1]:
            had = "had a unit" if unit is None else "had none"
            raise ValueError(f"Give unit with every decision or with none. The first one {had}.")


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


def _settings(state: State, seed: int) -> Settings:
    count, link = state.estimator.covariate_count, getattr(state.estimator, "link", "identity")
    return Settings(state.shape, state.dtype.name, state.shared, count, link, seed)


def _as_bytes(state: State) -> bytes:
    file = io.BytesIO()
    write_state(state, file)
    return file.getvalue()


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
