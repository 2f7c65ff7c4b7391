"""Worlds that keep or break the assumptions. Each changes one thing in the first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

import jaxbandit as jb
from jaxbandit import Status

SHAPE, RANK = (8, 6), 2
Draw = Callable[[Generator, tuple[int, ...]], np.ndarray]


class Rounds(NamedTuple):
    contexts: np.ndarray
    means: np.ndarray
    rewards: np.ndarray


def normal(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    return generator.standard_normal(size, np.float32)


def lasting(correlation: float, shared: bool = False) -> Draw:
    """Normal draws with this autocorrelation. If `shared`, all arms have the same."""

    def draw(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
        shocks = normal(generator, (size[0], 1) if shared else size) * (1 - correlation**2) ** 0.5
        return np.broadcast_to(lfilter([1], [1, -correlation], shocks, axis=0), size)

    return draw


def in_runs(length: int, share: float) -> Draw:
    """Each person has so many rounds in a row, and this share of the variance is the person's."""

    def draw(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
        people = normal(generator, size)[np.arange(size[0]) // length]
        return share**0.5 * people + (1 - share) ** 0.5 * normal(generator, size)

    return draw


def sparse(share: float) -> Draw:
    return lambda g, size: normal(g, size) * (g.random(size) < share) / share**0.5


def one_hot(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """With a random sign, and scaled, so that the contexts are isotropic."""
    entries = size[1] * size[2]
    cells = np.eye(entries)[generator.integers(entries, size=size[0])].reshape(size)
    return cells * generator.choice([-1, 1], (size[0], 1, 1)) * entries**0.5


@dataclass(frozen=True)
class World:
    """Arm a's mean reward at the time t, from 0 to 1, is curve(<M_a(t), X>) + level(t)."""

    cause: Status = Status.OK
    """The finding that names what is wrong, if there is one."""
    holds: bool = False
    """Whether every method's assumptions do."""
    values: tuple[float, ...] = (1.0, 1.0)
    arms: int = 2
    equal: bool = False
    rounds: int = 2000
    epsilon: jb.schedules.Schedule = 0.1
    sigma: float = 0.5
    contexts: Draw = normal
    noise: Draw = normal
    spread: Callable[[np.ndarray], np.ndarray] = lambda Xs: np.ones(len(Xs))
    """The factor on the noise at each context."""
    size: Callable[[np.ndarray], np.ndarray] = np.ones_like
    """The factor on the matrices at each time."""
    turn: float = 0.0
    """The angle by which the matrices' first two rows turn into each other over the run."""
    level: Callable[[np.ndarray], np.ndarray] = np.zeros_like
    curve: Callable[[np.ndarray], np.ndarray] = lambda scores: scores
    misreported: bool = False
    """A log only: an arm has the chance 0.85 or 0.15 by the context, and the log says 0.5."""

    @cached_property
    def matrices(self) -> np.ndarray:
        """rounds x arms x rows x columns."""
        base = np.asarray(jb.environments.low_rank(SHAPE, self.values, arms=self.arms).matrices)
        base, times = base[[0] * self.arms] if self.equal else base, self.times[:, None]
        matrices = np.reshape(self.size(times), (self.rounds, -1, 1, 1)) * base
        angles = self.turn * (times[..., None] - 0.5)
        turned = (matrices[:, :, 0] + 1j * matrices[:, :, 1]) * np.exp(1j * angles)
        matrices[:, :, 0], matrices[:, :, 1] = turned.real, turned.imag
        return matrices

    @property
    def times(self) -> np.ndarray:
        return np.linspace(0, 1, self.rounds)

    @cached_property
    def truth(self) -> np.ndarray:
        """Each arm's matrix, on average over time."""
        return self.matrices.mean(axis=0)

    def sample(self, seed: int) -> Rounds:
        generator = np.random.default_rng(seed)
        Xs = self.contexts(generator, (self.rounds, *SHAPE)).astype(np.float32)
        means = self.curve(np.einsum("tij,taij->ta", Xs, self.matrices))
        means = means + self.level(self.times[:, None])
        noise = self.sigma * self.spread(Xs)[:, None] * self.noise(generator, means.shape)
        return Rounds(Xs, means, (means + noise).astype(np.float32))


@cache
def values(world: World) -> np.ndarray:
    """V* and arm 1's mean reward, on average over time, from 400,000 rounds of their own."""
    runs = (world.sample(10**6 + seed).means for seed in range(400_000 // world.rounds))
    return np.mean([[means.max(axis=1).mean(), means[:, 1].mean()] for means in runs], axis=0)


DRIFT, DEPENDENT, CURVED = Status.DRIFT, Status.DEPENDENT_ROUNDS, Status.NOT_LINEAR
WORLDS = {
    "as assumed": World(holds=True),
    "little noise": World(holds=True, sigma=0.05),
    "equal arms": World(holds=True, equal=True),
    "four arms": World(holds=True, arms=4, rounds=4000),
    "ten arms": World(holds=True, arms=10, rounds=10_000),
    "exploration decays from 1 to 0.08": World(holds=True, epsilon=jb.schedules.Power(1, 1 / 3, 1)),
    "skewed noise": World(holds=True, noise=lambda g, size: g.exponential(size=size) - 1),
    "heavy-tailed noise": World(holds=True, noise=lambda g, n: g.standard_t(3, n) / 3**0.5),
    "M grows from 0.75 to 1.25": World(DRIFT, size=lambda t: 0.75 + t / 2),
    "M grows from 0.9 to 1.1": World(DRIFT, size=lambda t: 0.9 + t / 5),
    "M fades from 1.25 to 0.75": World(DRIFT, size=lambda t: 1.25 - t / 2),
    "arm 1's M falls by 0.3 after 70%": World(DRIFT, size=lambda t: 1 - (t > 0.7) * [0, 0.3]),
    "two rows turn by 0.8 radians": World(DRIFT, turn=0.8),
    "the level rises by 1": World(DRIFT, level=lambda t: t - 0.5),
    "arm 1's level jumps by 1 half way": World(DRIFT, level=lambda t: ((t > 0.5) - 0.5) * [0, 1]),
    "the level has ten seasons": World(DEPENDENT, level=lambda t: np.sin(20 * np.pi * t) / 2),
    "noise with autocorrelation 0.8": World(DEPENDENT, noise=lasting(0.8, shared=True)),
    "noise with autocorrelation 0.3": World(DEPENDENT, noise=lasting(0.3, shared=True)),
    "people with ten rounds in a row": World(
        DEPENDENT, contexts=in_runs(10, 0.5), noise=in_runs(10, 0.5)
    ),
    "the reward gains (s^2 - 2) / 2": World(CURVED, curve=lambda s: s + (s**2 - 2) / 2),
    "the reward gains (s^2 - 2) / 10": World(CURVED, curve=lambda s: s + (s**2 - 2) / 10),
    "the reward is 2 tanh(s / 2)": World(CURVED, curve=lambda s: 2 * np.tanh(s / 2)),
    "further singular values from 0.05": World(
        Status.RANK_TOO_LOW, values=(1, 1, 0.05, 0.025, 0.0125)
    ),
    "further singular values from 0.1": World(Status.RANK_TOO_LOW, values=(1, 1, 0.1, 0.05, 0.025)),
    "a weak second singular value": World(Status.WEAK_SIGNAL, values=(1, 0.1)),
    "2% of cells are not zero": World(Status.NOT_NORMAL, contexts=sparse(0.02)),
    "20% of cells are not zero": World(contexts=sparse(0.2)),
    "one cell is not zero": World(Status.NOT_NORMAL, contexts=one_hot),
    "skewed contexts": World(contexts=lambda g, size: g.exponential(size=size) - 1),
    "contexts have the mean 0.3": World(
        Status.NOT_ISOTROPIC, contexts=lambda g, n: normal(g, n) + 0.3
    ),
    "one entry drives the noise": World(Status.UNEQUAL_NOISE, spread=lambda Xs: Xs[:, 0, 0]),
    "the log misreports its propensities": World(Status.FOREIGN_PROPENSITIES, misreported=True),
}
