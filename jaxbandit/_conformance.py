"""Whether an estimator keeps the promises that the rest of the package relies on."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._core.progress import progress_bar
from ._inference.questions import entries
from ._online.driver import learner_estimate, replay
from ._online.init import init
from ._online.state import State
from ._storage.states import load, save
from .estimators._base import Estimator

SHAPE, RANK, ROUNDS = (4, 3), 1, 600

TOLERANCE = 0.02
"""Standard errors by which rounding may move an answer."""


def check_estimator(estimator: Estimator, *, progress: bool = True) -> None:
    """Test an estimator on a small log, and raise a `ValueError` with the cause if it fails.

    It must give finite intervals, and the same ones however the rounds are grouped, with bad rounds
    among them, under `jit` and `vmap`, and after saving. `grad` must agree with a finite
    difference. Whether the intervals cover is for a `study` to show.

    Args:
        estimator: Its settings must suit contexts of 4 x 3, at rank 1.
        progress: Whether to show progress on standard error.

    Examples:
        >>> jb.estimators.check_estimator("streaming")
        Traceback (most recent call last):
        ValueError: estimator must be an instance of an Estimator, such as MyEstimator(), ...
    """
    if not isinstance(estimator, Estimator):
        raise ValueError(
            "estimator must be an instance of an Estimator, such as MyEstimator(), but is "
            f"{estimator!r}."
        )
    name, trial = type(estimator).__name__, _Trial(estimator)
    with progress_bar(f"Checking {name}", len(CHECKS), progress) as advance:
        for check, cure in CHECKS.items():
            failed = f"{name} fails the check of {check.__name__.replace('_', ' ')}"
            try:
                fault = check(trial)
            except Exception as error:
                cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
                raise ValueError(f"{failed}, with {cause} {cure}") from error
            if fault:
                raise ValueError(f"{failed}: {fault}. {cure}")
            advance(1)


class _Trial:
    """A log, and the checks on it. Each returns what is wrong, or None."""

    def __init__(self, estimator: Estimator) -> None:
        self.estimator, generator = estimator, np.random.default_rng(0)
        left, right = (generator.normal(size=(2, side)) for side in SHAPE)
        truth = left[:, :, None] * right[:, None, :]
        self.start = 0.9 * (truth := truth / np.linalg.norm(truth, axis=(1, 2), keepdims=True))
        Xs, actions = generator.normal(size=(ROUNDS, *SHAPE)), 1 * (generator.random(ROUNDS) < 0.6)
        rewards = np.sum(Xs * truth[actions], axis=(1, 2)) + generator.normal(size=ROUNDS) / 4
        if np.isfinite(estimator.reward_range).any():
            rewards = 0.1 + 0.8 / (1 + np.exp(-rewards))
        covariates = generator.normal(size=(ROUNDS, estimator.covariate_count))
        self.log = Xs, actions, rewards, np.where(actions, 0.6, 0.4), covariates

    def play(self, log: Any, state: State | None = None) -> State:
        covariates = log[4] if self.estimator.covariate_count else None
        return replay(state or self.fresh, *log[:4], covariates=covariates)[0]

    def answers(self, rewards: Any) -> Any:
        return _answers(self.play((*self.log[:2], rewards, *self.log[3:])))

    def differs(self, answers: Any) -> str | None:
        gap = np.max(np.abs(np.asarray(answers) - self.expected) / self.expected[1])
        return None if gap < TOLERANCE else f"the answers differ by {gap:.3g} standard errors"

    def being_a_pytree(self) -> str | None:
        kind = type(self.estimator)
        return (
            "JAX takes it for one leaf"
            if kind in map(type, jax.tree.leaves(self.estimator))
            else None
        )

    def intervals(self) -> str | None:
        self.fresh = init(SHAPE, RANK, method=self.estimator, start=self.start, logged_by="other")
        self.expected = np.asarray(self.answers(self.log[2]))
        return (
            None
            if np.isfinite(self.expected).all()
            else f"some are not finite after {ROUNDS} rounds"
        )

    def skipped_rounds(self) -> str | None:
        # A whole period is skipped, so that an estimator's refreshes fall where they did.
        places = np.full(self.estimator.refresh_every or 25, ROUNDS // 2)
        log = [np.insert(part, places, part[0], axis=0) for part in self.log]
        log[2][places + np.arange(len(places))] = np.nan
        return self.differs(_answers(self.play(log)))

    def block_lengths(self) -> str | None:
        state = self.fresh
        for rounds in np.split(np.arange(ROUNDS), np.cumsum([1, 2, 7, 13, 40] * 9)):
            state = self.play([part[rounds] for part in self.log], state)
        return self.differs(_answers(state))

    def saving(self) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            save(self.play([x[: ROUNDS // 2] for x in self.log]), path := Path(folder, "state.npz"))
            state = load(path, like=self.fresh)
        return self.differs(_answers(self.play([x[ROUNDS // 2 :] for x in self.log], state)))

    def jit_and_vmap(self) -> str | None:
        rewards = np.stack([self.log[2], self.log[2][::-1]])
        return self.differs(jax.jit(jax.vmap(self.answers))(rewards)[0])

    def grad(self) -> str | None:
        # This change in the rewards moves the first entry of each arm.
        direction, step = np.tanh(self.log[0][:, 0, 0]), 0.01

        def moved(size: Any) -> Any:
            return jnp.sum(self.answers(self.log[2] + size * direction)[:2, :, 0, 0])

        slope, expected = jax.jit(jax.grad(moved))(0.0), (moved(step) - moved(-step)) / (2 * step)
        if not abs(slope - expected) <= 0.05 * abs(expected) + 0.01:
            return f"it gives {slope:.4g}, and a finite difference gives {expected:.4g}"
        return None


def _answers(state: State) -> Any:
    """The entries, their standard errors and the learner's matrices."""
    found = [entries(state, arm=arm) for arm in (0, 1)]
    return jnp.array([[x.value for x in found], [x.stderr for x in found], learner_estimate(state)])


CHECKS: dict[Callable[[_Trial], str | None], str] = {
    _Trial.being_a_pytree: "Put @jaxbandit.estimators.pytree on the class, and on each subclass.",
    _Trial.intervals: "Each function must be traceable by JAX, and each variance positive.",
    _Trial.skipped_rounds: "A skipped round's record is zeros, and must add nothing to the sums.",
    _Trial.block_lengths: "accumulate must add up its rounds, with no regard to the blocks.",
    _Trial.saving: "The learner and the sums must be pytrees of arrays, and hold all it learns.",
    _Trial.jit_and_vmap: "Use only JAX's functions, with no Python branch on a value.",
    _Trial.grad: "Look for stop_gradient, while_loop, and a root or a ratio at 0, even if masked.",
}
