"""A world with a known truth, and what a user would say of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import Status
from jaxbandit._logs.example import play

from .laws import Law, normal

MEANS = {"identity": lambda scores: scores, "logit": special.expit, "log": np.exp}
POPULATION, REFITS = 400_000, 10


class Rounds(NamedTuple):
    contexts: np.ndarray
    means: np.ndarray
    rewards: np.ndarray


@dataclass(frozen=True, eq=False)
class World:
    """Arm a's score at the time t, from 0 to 1, is curve(<M_a(t), X>) + level(t)."""

    cause: Status = Status.OK
    """The finding that names what is wrong, if there is one."""
    holds: bool = False
    """Whether the assumptions of all its `methods` do."""
    methods: tuple[str, ...] = ("paper", "streaming", "newton", "analyze")
    runs: int = 100
    shape: tuple[int, int] = (8, 6)
    rank: int = 2
    """As the user states it."""
    link: str = "identity"
    values: tuple[float, ...] = (1.0, 1.0)
    planted: Callable[[np.ndarray], np.ndarray] = lambda matrices: matrices
    """The arms' matrices, from some with those singular values and random vectors."""
    arms: int = 2
    rounds: int = 2000
    epsilon: Any = 0.1
    policy: Any = None
    sigma: Any = 0.5
    contexts: Law = normal
    noise: Law = normal
    """Under a link it must be normal: a reward is then its own law's quantile at the same rank."""
    spread: Callable[[np.ndarray], np.ndarray] = lambda Xs: np.ones(len(Xs))
    """The factor on the noise at each context."""
    size: Callable[[np.ndarray], np.ndarray] | None = None
    """The factor on the matrices at each time."""
    turn: float = 0.0
    """The angle by which the matrices' first two rows turn into each other over the run."""
    level: Callable[[np.ndarray], Any] = np.zeros_like
    curve: Callable[[np.ndarray], np.ndarray] = lambda scores: scores
    unseen: Callable[[np.ndarray], Any] = lambda Xs: 0.0
    """What every arm's score gains, in a way that the model lacks."""
    offered: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """When arm 1 is on offer, from the contexts and their scores along its matrix."""
    logger: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """A log's chance of arm 1, from the same. The default is an epsilon-greedy ridge regression."""
    saved: Callable[[dict[str, Any], Generator], dict[str, Any]] = lambda log, generator: {}
    """The columns of a log that are added, or saved otherwise than they were."""
    reading: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def matrices(self) -> np.ndarray:
        """rounds x arms x rows x columns, with one round if they never change."""
        base = jb.environments.low_rank(self.shape, self.values, arms=self.arms).matrices
        base = self.planted(np.asarray(base))
        if not (self.size or self.turn):
            return base[None]
        size = (self.size or np.ones_like)(self.times)
        matrices = np.reshape(size, (self.rounds, -1, 1, 1)) * base
        angles = self.turn * (self.times[..., None] - 0.5)
        turned = (matrices[:, :, 0] + 1j * matrices[:, :, 1]) * np.exp(1j * angles)
        matrices[:, :, 0], matrices[:, :, 1] = turned.real, turned.imag
        return matrices

    @property
    def times(self) -> np.ndarray:
        return np.linspace(0, 1, self.rounds)[:, None]

    @cached_property
    def truth(self) -> np.ndarray:
        """Each arm's matrix, on average over time."""
        return self.matrices.mean(axis=0)

    @cached_property
    def along(self) -> np.ndarray:
        matrix = self.truth[1] if self.truth[1].any() else np.ones(self.shape)
        return matrix / np.linalg.norm(matrix)

    @cached_property
    def centre(self) -> np.ndarray:
        """Each arm's <M, X> at the mean context, which a link's level is measured from."""
        drawn = self.contexts(np.random.default_rng(0), (2000, *self.shape))
        return np.tensordot(self.truth, drawn.mean(axis=0)) * (self.link != "identity")

    def means(self, Xs: np.ndarray) -> np.ndarray:
        scores = np.einsum("...ij,...aij->...a", Xs, self.matrices) - self.centre
        return MEANS[self.link](self.curve(scores) + self.level(self.times) + self.unseen(Xs))

    def sample(self, seed: int) -> Rounds:
        """Means and rewards are NaN where an arm is not on offer."""
        generator = np.random.default_rng(seed)
        Xs = self.contexts(generator, (self.rounds, *self.shape)).astype(np.float32)
        means = self.means(Xs)
        noise = self.noise(generator, means.shape)
        if self.link == "identity":
            rewards = means + self.sigma * self.spread(Xs)[:, None] * noise
        elif self.link == "logit":
            rewards = 1.0 * (special.ndtr(noise) < means)
        else:
            rewards = stats.poisson.ppf(special.ndtr(np.float64(noise)), means)
        if self.offered:
            withheld = ~self.offered(Xs, np.tensordot(Xs, self.along))
            means[withheld, 1] = rewards[withheld, 1] = np.nan
        return Rounds(Xs, means, rewards.astype(np.float32))

    def log(self, seed: int) -> dict[str, Any]:
        (Xs, _, ys), generator = self.sample(seed), np.random.default_rng([seed, 2])
        if self.logger:
            chances = self.logger(Xs, np.tensordot(Xs, self.along))
            actions = 1 * (generator.random(len(Xs)) < chances)
            log = {"context": Xs, "action": actions, "reward": ys[np.arange(len(ys)), actions]}
            log["propensity"] = np.where(actions, chances, 1 - chances)
        else:
            rate = self.epsilon if callable(self.epsilon) else lambda _: self.epsilon
            log = play(Xs, ys, lambda t: np.asarray(rate(t)), generator, len(Xs) // REFITS)
        return log | self.saved(log, generator)

    @cached_property
    def averages(self) -> np.ndarray:
        """V*, and the first two arms' mean rewards, over time and from rounds of their own."""
        runs = (self.sample(10**6 + seed).means for seed in range(POPULATION // self.rounds))
        found = [np.nanmean(np.c_[np.nanmax(x, axis=1), x[:, :2]], axis=0) for x in runs]
        return np.mean(found, axis=0)
