"""Experiments as people run them, with known truths: links, units, tables and empty cells."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import special, stats

from jaxbandit._logs.example import play

Generator = np.random.Generator
MEANS = {"identity": lambda scores: scores, "logit": special.expit, "log": np.exp}
EPSILON, REFITS, POPULATION = 0.3, 10, 200_000


def planted(shape: tuple[int, int], *singular_values: tuple[float, ...]) -> np.ndarray:
    """A matrix for each arm, with these singular values and random singular vectors."""
    generator = np.random.default_rng(0)

    def matrix(values: tuple[float, ...]) -> np.ndarray:
        left, right = (np.linalg.qr(generator.normal(size=(n, len(values)))).Q for n in shape)
        return left * values @ right.T

    return np.stack([matrix(values) for values in singular_values])


@dataclass(frozen=True)
class World:
    """Two arms, whose mean reward is the link's inverse of <M, X> + intercept + slope x age."""

    contexts: Callable[[Generator, np.ndarray], np.ndarray]
    """From a generator and each round's unit."""
    matrices: np.ndarray
    rounds: int
    link: str = "identity"
    intercepts: tuple[float, float] = (0.0, 0.2)
    slopes: tuple[float, float] | None = None
    units: int = 0
    """A unit has one age, and shares half of its noise under each arm between its rounds."""
    empty: float = 0.0
    table: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None
    """The columns that stand for the contexts."""
    options: dict[str, Any] = field(default_factory=dict)

    def means(self, contexts: np.ndarray, ages: np.ndarray | float = 0.0) -> np.ndarray:
        scores = np.einsum("aij,nij->na", self.matrices, contexts) + self.intercepts
        return MEANS[self.link](scores + np.multiply.outer(ages, self.slopes or (0, 0)))

    @cached_property
    def arm_values(self) -> np.ndarray:
        """Each arm's mean reward, over many rounds of different units."""
        generator, units = np.random.default_rng(2**32), np.arange(POPULATION // 20)
        batches = [
            self.means(self.contexts(generator, units), generator.normal(size=len(units)))
            for _ in range(20)
        ]
        return np.mean(batches, axis=(0, 1))

    def log(self, seed: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """A log by an epsilon-greedy ridge regression, and the keywords that `analyze` needs."""
        generator = np.random.default_rng(seed)
        units = generator.permutation(self.rounds) % (self.units or self.rounds)
        contexts, ages = self.contexts(generator, units), generator.normal(size=self.rounds)[units]
        means = self.means(contexts, ages)
        shared, own = generator.normal(size=(2, *means.shape))
        noise = (shared[units] + own) / 2**0.5
        # The noise is joined to the rewards by its quantile, so each round keeps its exact mean.
        if self.link == "identity":
            rewards = means + noise * (1 + np.abs(contexts[:, 0, :1])) / 2
        elif self.link == "logit":
            rewards = 1.0 * (special.ndtr(noise) < means)
        else:
            rewards = stats.poisson.ppf(special.ndtr(noise), means)
        log = play(contexts, rewards, lambda t: EPSILON, generator, self.rounds // REFITS)

        options = {"link": self.link} | self.options
        if self.empty:
            log["context"] = np.where(
                generator.random(contexts.shape) < self.empty, np.nan, contexts
            )
            options["missing"] = "fill"
        if self.table:
            log |= self.table(log.pop("context"))
        if self.slopes:
            log["age"], options["covariates"] = ages, ["age"]
        if self.units:
            log["person"], options["unit"] = units, "person"
        return log, options


@cache
def _panels() -> np.ndarray:
    from tensorly.datasets import load_covid19_serology

    return np.asarray(load_covid19_serology().tensor)


def serology(generator: Generator, units: np.ndarray) -> np.ndarray:
    return generator.choice(_panels(), len(units))


def serology_of_units(generator: Generator, units: np.ndarray) -> np.ndarray:
    """A unit's rounds lie between a panel of its own and a new one."""
    own, new = generator.choice(_panels(), (2, len(units)))
    return (own[units] + new) / 2**0.5


def sensors(generator: Generator, units: np.ndarray) -> np.ndarray:
    """8 sensors by 24 hours, all correlated. A person's habit is a fifth of the variance."""
    roots = [
        np.linalg.cholesky(rate ** np.abs(np.subtract.outer(range(n), range(n))))
        for n, rate in ((8, 0.3), (24, 0.5))
    ]
    habits = generator.normal(size=(units.max() + 1, 8, 24))
    mixed = 0.2**0.5 * habits[units] + 0.8**0.5 * generator.normal(size=(len(units), 8, 24))
    return roots[0] @ mixed @ roots[1].T


def user_by_item(generator: Generator, units: np.ndarray) -> np.ndarray:
    """12 features of a user times 8 of an item, each after a leading 1."""
    users, items = (
        np.column_stack([np.ones(len(units)), generator.normal(size=(len(units), n))])
        for n in (12, 8)
    )
    return users[:, :, None] * items[:, None, :]


def feature_columns(contexts: np.ndarray) -> dict[str, np.ndarray]:
    users = {f"user {i}": contexts[:, i, 0] for i in range(1, 13)}
    return users | {f"item {j}": contexts[:, 0, j] for j in range(1, 9)}


def one_hot(generator: Generator, units: np.ndarray) -> np.ndarray:
    contexts = np.zeros((len(units), 600), np.float32)
    contexts[np.arange(len(units)), generator.integers(600, size=len(units))] = 1
    return contexts.reshape(-1, 30, 20)


def id_columns(contexts: np.ndarray) -> dict[str, np.ndarray]:
    users, items = np.divmod(contexts.reshape(len(contexts), -1).argmax(axis=1), 20)
    return {
        "user": np.char.add("u", users.astype(str)),
        "item": np.char.add("i", items.astype(str)),
    }


def worlds() -> dict[str, World]:
    panels = World(serology, planted((6, 11), (1.0, 0.6), (0.9, 0.5)), 5000)
    people = World(
        sensors,
        planted((8, 24), (1.5,), (1.5, 1.0)),
        6000,
        "logit",
        intercepts=(-0.5, -0.2),
        slopes=(0.3, -0.2),
        units=200,
    )
    interactions = np.pad(planted((12, 8), (0.95, 0.6), (0.9, 0.6)), ((0, 0), (1, 0), (1, 0)))
    groups = {
        "rows": [f"user {i}" for i in range(1, 13)],
        "columns": [f"item {j}" for j in range(1, 9)],
    }
    return {
        "serology, identity": panels,
        "serology, logit": replace(
            panels, link="logit", matrices=1.5 * panels.matrices, rounds=10_000
        ),
        "serology, log": replace(
            panels, link="log", matrices=panels.matrices / 2, intercepts=(1.0, 1.1)
        ),
        "80 units": replace(
            panels, contexts=serology_of_units, matrices=2 * panels.matrices, units=80
        ),
        "estimated propensities": replace(panels, options={"propensity": "estimate"}),
        "200 people": people,
        "200 people, 2% empty": replace(people, empty=0.02),
        "200 people, 10% empty": replace(people, empty=0.1),
        "user by item, 2% clicks": World(
            user_by_item,
            interactions,
            30_000,
            "logit",
            (-4.7, -4.6),
            table=feature_columns,
            options=groups,
        ),
        "one-hot 30 x 20": World(
            one_hot,
            planted((30, 20), (20.0, 12.0), (18.0, 10.0)),
            12_000,
            table=id_columns,
            options={"rows": ["user"], "columns": ["item"]},
        ),
    }
