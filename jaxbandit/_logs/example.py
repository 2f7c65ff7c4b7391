"""A made-up experiment, logged as a real one would be."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core.checks import check_count

ARMS = ("control", "discount", "reminder")
CHANNELS = ("app", "email", "phone", "search", "shop", "social", "video", "web")
WEEKS = 6

MAX_ROUNDS = 200_000


def play(
    contexts: Float[np.ndarray, "n rows columns"],
    rewards: Float[np.ndarray, "n arms"],
    epsilon: Callable[[np.ndarray], Any],
    generator: np.random.Generator,
    between_fits: int = 100,
) -> dict[str, np.ndarray]:
    """The log of an epsilon-greedy ridge regression: a logger that is none of this package's."""
    rounds, arms = rewards.shape
    design = np.column_stack([contexts.reshape(rounds, -1), np.ones(rounds)])
    grams = np.tile(np.eye(design.shape[1]), (arms, 1, 1))
    moments = np.zeros((arms, design.shape[1], 1))
    actions, propensities = np.zeros(rounds, int), np.zeros(rounds)
    for block in np.array_split(np.arange(rounds), -(-rounds // between_fits)):
        best = np.argmax(np.linalg.solve(grams, moments)[..., 0] @ design[block].T, axis=0)
        rate = epsilon(block + 1) if block[0] else 1.0
        exploring = generator.random(len(block)) < rate
        actions[block] = np.where(exploring, generator.integers(arms, size=len(block)), best)
        propensities[block] = rate / arms + (1 - rate) * (actions[block] == best)
        for arm in range(arms):
            pulls = block[actions[block] == arm]
            grams[arm] += design[pulls].T @ design[pulls]
            moments[arm, :, 0] += design[pulls].T @ rewards[pulls, arm]
    seen = rewards[np.arange(rounds), actions]
    return {"context": contexts, "action": actions, "reward": seen, "propensity": propensities}


def example_matrices() -> Float[np.ndarray, "arms rows columns"]:
    """What activity on each channel in each week adds to a customer's spending, under each arm."""

    def on(*names: str) -> np.ndarray:
        return np.isin(CHANNELS, names)[:, None]

    weeks = np.arange(WEEKS)
    habit = (on("app", "shop", "web") + 0.5 * on("search")) * np.linspace(0.4, 0.9, WEEKS)
    browsing = (on("search", "social") - 0.8 * on("shop")) * (weeks >= 4)
    lapsed = 0.8 * on("email") * np.array([1, 1, 0, 0, -1, -1])
    return np.stack([habit, habit + browsing, habit + lapsed])


def example_rows(rounds: int, seed: int) -> list[list[Any]]:
    """A header and its rows: correlated contexts, unequal noise and a logger that learns."""
    if check_count("rounds", rounds) > MAX_ROUNDS:
        raise ValueError(f"rounds must be at most {MAX_ROUNDS}, but is {rounds}.")
    generator = np.random.default_rng(check_count("seed", seed, least=0))
    shape = (rounds, len(CHANNELS), WEEKS)
    habits, this_week = generator.normal(size=(*shape[:2], 1)), generator.normal(size=shape)
    contexts = np.round(3 + 0.6 * habits + 0.8 * this_week, 2)
    means = np.einsum("aij,nij->na", example_matrices(), contexts - 3) + np.array([50, 50.5, 50.2])
    spread = 0.5 + contexts[:, 0].mean(axis=1, keepdims=True) / 2
    rewards = np.round(means + spread * generator.normal(size=means.shape), 2)
    log = play(contexts, rewards, lambda t: 0.3, generator)

    entries = [f"x.{channel}.week {week + 1}" for channel in CHANNELS for week in range(WEEKS)]
    numbers = [log["reward"], log["propensity"].round(6), contexts.reshape(rounds, -1)]
    rows = zip(log["action"], np.column_stack(numbers).tolist(), strict=True)
    return [["action", "reward", "propensity", *entries], *([ARMS[a], *row] for a, row in rows)]
