"""What an `Experiment` and a `Recommender` share: a folder, turns, checkpoints and the window."""

import io
import os
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .._core.checks import check_count, check_positive
from .._inference.sources import Source
from .._offline.analyze import analyze
from .._online.state import State
from .._storage.journal import Journal, Settings, create, holds_experiment
from .._storage.states import write_state
from .._storage.window import Window, counted
from .requests import checked_reward

Own = TypeVar("Own", bound="Service")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

Clock = Callable[[], float]

CHECKPOINT_EVERY = 100
"""Lots of rewards. Opening a folder learns again from no more than these."""


def all_or_nothing(
    method: Callable[Concatenate[Own, Parameters], Result],
) -> Callable[Concatenate[Own, Parameters], Result]:
    """Calls take turns, and one that raises is taken back. Ctrl-C often comes after the commit."""

    @wraps(method)
    def call(self: Own, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        kind = type(self).__name__
        if os.getpid() != self._process:
            raise ValueError(
                f"This {kind} belongs to the process that opened it. Open it after the fork."
            )
        with self._turns:
            if not self._held:
                raise ValueError(
                    f"This {kind} is closed. Resume with {kind}({str(self.folder)!r})."
                )
            before = self._catch_up(self._lot()), self._learnt
            try:
                return method(self, *args, **kwargs)
            except BaseException:
                self._take_back(*before)
                raise

    return call


class Service:
    """Its `_learnt` has a `state` and the last `call` that it holds, and is replaced as a whole."""

    _named = False
    _learnt: Any

    def __init__(
        self,
        folder: str | os.PathLike[str],
        state: State | None,
        seed: int | None,
        wait: float | None,
        default_reward: float | None,
        clock: Clock,
    ) -> None:
        from filelock import FileLock, Timeout  # It takes a while to import.

        self.folder, self._turns = Path(folder).expanduser(), threading.RLock()
        self._analysed: tuple[int, Source] | None = None
        self._clock, self._process = clock, os.getpid()
        seed = secrets.randbits(63) if seed is None else check_count("seed", seed, least=0)
        if wait is not None:
            check_positive("wait", wait)
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.folder / "lock", timeout=0, thread_local=False))
            except Timeout:
                raise ValueError(
                    f"{self.folder} is open in another {type(self).__name__}. Close that one "
                    "first, or share it between threads. analyze can read the folder at any time."
                ) from None
            if state is not None and not holds_experiment(self.folder):
                create(self.folder, _settings(state, seed, self._named), _as_bytes(state))
            self._journal = journal = Journal(self.folder, writes=True)
            held.callback(journal.close)
            if journal.settings.named != self._named:
                kind = "a Recommender" if journal.settings.named else "an Experiment"
                raise ValueError(f"{self.folder} is the folder of {kind}. Open it as one.")
            self._learnt = self._opened(state)
            self._window, self._saved = self._windowed(wait, default_reward), self._learnt.call
            self._catch_up(self._lot())
            self._held: ExitStack | None = held.pop_all()

    @all_or_nothing
    def summary(self) -> str:
        """How many decisions were made, and what became of them."""
        journal, notices = self._journal, self._journal.notice_counts()
        made, empty = journal.decision_count() - journal.settings.inherited, journal.empty_offers()
        pending = len(journal.pending())
        rewards = made - empty - pending - notices["default"] - notices["dropped"]
        parts = [f"{made:,} decisions", f"{rewards:,} rewards", f"{pending:,} pending"]
        parts += [f"{empty:,} with no arm on offer"] * bool(empty) + counted(journal)
        return f"{type(self).__name__} in {self.folder}: {', '.join(parts)}."

    def close(self) -> None:
        """Write a checkpoint and free the folder. Nothing is lost if this is never called."""
        with self._turns:
            if self._held and os.getpid() == self._process:
                with self._held, suppress(OSError, ValueError):  # The next opening says why.
                    self._held = None
                    self._catch_up()
                    if self._learnt.call > self._saved:
                        self._checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self.summary() if self._held else f"{type(self).__name__} in {self.folder}: closed."

    @property
    def _source(self) -> Source:
        """Questions are answered from the log, which is analysed again after new rewards."""
        call, analysed = self._latest().call, self._analysed
        if analysed is None or analysed[0] != call:
            self._analysed = analysed = call, analyze(self.folder)._source
        return analysed[1]

    def _opened(self, state: State | None) -> Any:
        """What the latest checkpoint holds."""
        raise NotImplementedError

    def _learn(self, ids: Sequence[int], rewards: Sequence[float]) -> None:
        """Learn from one call's rewards."""
        raise NotImplementedError

    def _lot(self) -> int:
        """How many decisions are worth settling and learning from at once."""
        return 1

    def _windowed(self, wait: float | None, default_reward: float | None) -> Window | None:
        """The folder keeps its window, so that a reader or a restart can close it."""
        old = self._journal.settings
        if not (wait := wait or old.wait):
            return None
        default = old.default_reward if default_reward is None else default_reward
        default = checked_reward("default_reward", default, self._learnt.state)
        wall = self._clock is time.time
        self._journal.change(old._replace(wait=float(wait), default_reward=default, wall=wall))
        return Window(self._journal)

    def _latest(self) -> Any:
        with self._turns:
            if self._window and self._held and os.getpid() == self._process:
                self._catch_up()
            return self._learnt

    def _catch_up(self, lot: int = 1) -> tuple[int, int, int]:
        """Learn call by call, so that a restart gives the same bits. Gives the journal's ends."""
        if self._window:
            self._window.settle(float(self._clock()), lot)
        _, last_call, _ = ends = self._journal.ends()
        for call in range(self._learnt.call + 1, last_call + 1):
            self._learn(*self._journal.rewards_of(call))
        if self._learnt.call >= self._saved + CHECKPOINT_EVERY:
            with suppress(OSError):  # The call itself may still fit, and the next tries again.
                self._checkpoint()
        return ends

    def _checkpoint(self, extra: str | None = None) -> None:
        stored = _as_bytes(self._learnt.state, extra)
        self._journal.put_checkpoint("latest", self._learnt.call, stored)
        self._saved = self._learnt.call

    def _take_back(self, ends: tuple[int, int, int], learnt: Any) -> None:
        added_arm, self._learnt = self._learnt.state.arms > learnt.state.arms, learnt
        with suppress(OSError, ValueError):  # If the file is out of reach, the first error says so.
            self._journal.take_back(*ends)
            if added_arm:
                self._checkpoint()


def _settings(state: State, seed: int, named: bool) -> Settings:
    count, link = state.estimator.covariate_count, getattr(state.estimator, "link", "identity")
    return Settings(state.shape, state.dtype.name, state.shared, count, link, seed, named)


def _as_bytes(state: State, extra: str | None = None) -> bytes:
    file = io.BytesIO()
    write_state(state, file, extra)
    return file.getvalue()
