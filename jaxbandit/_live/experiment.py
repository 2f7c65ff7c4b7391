"""An experiment that keeps its own keys, pending decisions, log and checkpoints."""

import io
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from .._core.checks import check_count, is_traced
from .._core.compilation import always, compiled
from .._online.arms import add_arm
from .._online.driver import Available, Context, Covariates, act, replay
from .._online.state import State
from .._storage.journal import FILE, MAX_STATE_BYTES, Journal, Offered, Settings
from .._storage.states import read_state, write_state
from .requests import checked_rewards, offered_in, padded, unit_labels

CHECKPOINT_EVERY = 100
"""Calls of `observe`. Opening a folder learns again from no more than these."""


class Choice(NamedTuple):
    """A decision that is on disk, or a batch of them. With no arm on offer the action is -1."""

    id: int | Int[np.ndarray, " n"]
    action: int | Int[np.ndarray, " n"]
    propensity: float | Float[np.ndarray, " n"]


class _Learnt(NamedTuple):
    """A state with the last call of `observe` that it holds. They are only replaced together."""

    call: int
    state: State


class Experiment:
    """A live experiment in a folder, which `analyze` reads as a log.

    A decision is on disk before `act` returns it, and a reward before `observe` returns, so a crash
    loses neither. A call that raises has changed nothing. Threads may share one `Experiment`, but a
    folder is open in only one at a time.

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
        if state is not None:
            _check_storable(state)
        elif not (self.folder / FILE).exists():
            raise _no_experiment(self.folder)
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
            self._journal = Journal(self.folder, writes=True)
            held.callback(self._journal.close)
            self._learnt = self._opened(state, seed)
            self._saved, self._process = self._learnt.call, os.getpid()
            self._seed = np.random.SeedSequence(self._journal.settings.seed).generate_state(2)
            self._catch_up()
            self._held: ExitStack | None = held.pop_all()

    @property
    def state(self) -> State:
        """The state after every reward so far, of which any question can be asked."""
        with self._turns:
            return self._catch_up() if self._held else self._learnt.state

    @property
    def pending(self) -> Int[np.ndarray, " n"]:
        """The ids of the decisions whose rewards have not come."""
        with self._open():
            return self._journal.pending()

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
        with self._open() as state, self._journal.transaction():
            offered, single = offered_in(state, X, covariates, available)
            count, first = len(jax.tree.leaves(offered)[0]), self._journal.decision_count()
            ids, units = np.arange(first, first + count), unit_labels(unit, count)
            if not count:
                return Choice(ids, ids, np.zeros(0))
            self._check_units(first, unit)
            decided = _decide(state, padded(offered, count), self._seed, np.uint32(first))
            actions, propensities = (np.array(part)[:count] for part in decided)
            if np.isnan(propensities).any():
                raise ValueError(
                    "The policy's probabilities are negative or do not sum to 1, so no decision "
                    "was made. Check its settings, and its schedule at this round."
                )
            self._journal.add_decisions(ids, offered, units, state.arms, actions, propensities)
        parts = ids, actions, propensities
        return Choice(*(part.item() for part in parts)) if single else Choice(*parts)

    def observe(self, id: ArrayLike, reward: ArrayLike) -> None:
        """Record the reward of a decision, or of several, and learn from it.

        Rewards may come at any later time and in any order. Report those of 0 too: a decision that
        never gets one is left out, which biases the results unless that happens at random.
        """
        with self._open() as state:
            with self._journal.transaction():
                self._journal.add_rewards(*checked_rewards(state, self._journal, id, reward))
            self._catch_up()
            if self._learnt.call >= self._saved + CHECKPOINT_EVERY:
                with suppress(OSError):  # The rewards are safe, and the next call tries again.
                    self._checkpoint(self._learnt)

    def add_arm(self, *, start: Float[ArrayLike, "rows columns"] | None = None) -> int:
        """Add an arm, as `jb.add_arm` does, and return its number."""
        with self._open() as state:
            grown = add_arm(state, start=start)
            _check_storable(grown)
            self._checkpoint(_Learnt(self._learnt.call, grown))
            return state.arms

    def summary(self) -> str:
        """How many decisions were made, and what became of them."""
        with self._open():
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
                with self._held, suppress(OSError):
                    self._held = None
                    self._catch_up()
                    if self._learnt.call > self._saved:
                        self._checkpoint(self._learnt)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self.summary() if self._held else f"Experiment in {self.folder}: closed."

    @contextmanager
    def _open(self) -> Iterator[State]:
        if os.getpid() != self._process:
            raise ValueError(
                "This Experiment belongs to the process that opened it. Open it after the fork."
            )
        with self._turns:
            if not self._held:
                raise ValueError(
                    f"This Experiment is closed. Resume with Experiment({str(self.folder)!r})."
                )
            yield self._catch_up()

    def _opened(self, state: State | None, seed: int) -> _Learnt:
        journal = self._journal
        with journal.transaction():
            if journal.settings is None:
                if state is None:
                    raise _no_experiment(self.folder)
                estimator, link = state.estimator, getattr(state.estimator, "link", "identity")
                about = state.dtype.name, state.shared, estimator.covariate_count, link, seed
                journal.begin(Settings(state.shape, *about), _as_bytes(state))
                return _Learnt(0, state)
            if state is not None and not _begins(journal, state):
                raise ValueError(
                    f"{self.folder} holds an experiment that began from another state. To resume "
                    "it, give that state or none. To begin a new one, use another folder."
                )
            call, stored = journal.checkpoint("latest")
        return _Learnt(call, read_state(io.BytesIO(stored), journal.path, state, any_arms=True))

    def _catch_up(self) -> State:
        """Learn from the journal, call by call, so that a restart gives the very same bits."""
        for call in range(self._learnt.call + 1, self._journal.last_call() + 1):
            state = self._learnt.state
            offered, *outcomes = self._journal.rewarded(
                "call = ? ORDER BY turn", call, arms=state.arms
            )
            contexts, covariates, available = offered
            state, _ = replay(
                state, contexts, *outcomes, covariates=covariates, available=available
            )
            self._learnt = _Learnt(call, state)
        return self._learnt.state

    def _checkpoint(self, learnt: _Learnt) -> None:
        with self._journal.transaction():
            self._journal.put_checkpoint("latest", learnt.call, _as_bytes(learnt.state))
        self._learnt, self._saved = learnt, learnt.call

    def _check_units(self, decisions: int, unit: Any) -> None:
        if decisions and (unit is None) != self._journal.value(
            "SELECT unit IS NULL FROM decisions LIMIT 1"
        ):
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
            f'{MAX_STATE_BYTES // 2**20}. Use method="newton", or shared=True for many arms.'
        )


def _no_experiment(folder: Path) -> ValueError:
    return ValueError(
        f"{folder} holds no experiment. To begin one, give a state from init as well."
    )
