"""A shop that shows one of its items to each user, and three ways to run it."""

from collections import deque
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

import jaxbandit as jb

SHAPE, ITEMS, BATCH, LATE = (12, 8), 40, 500, 2
"""A batch's clicks come after the next LATE batches have been decided."""

WORLD = jb.environments.users_and_items(SHAPE, (0.5, 0.35), items=ITEMS, intercepts=-4.1)
"""An item shown at random gets a click 2% of the time."""


class Stream(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    available: np.ndarray
    rates: np.ndarray
    clicks: np.ndarray


def click_rates(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return expit(users @ np.asarray(WORLD.matrices[0]) @ items.T + WORLD.intercepts)


def stream(seed: int, rounds: int, items: int = ITEMS) -> Stream:
    """New users and new items for each seed. A random half of the items is on offer."""
    generator = np.random.default_rng(seed)
    users, features = (
        generator.standard_normal((count, size), np.float32)
        for count, size in zip((rounds, items), SHAPE, strict=True)
    )
    available = generator.permuted(np.tile(np.arange(items) % 2 == 0, (rounds, 1)), axis=1)
    rates = click_rates(users, features)
    return Stream(users, features, available, rates, generator.random((rounds, 1)) < rates)


def regret(visits: Stream, actions: np.ndarray) -> np.ndarray:
    """The expected clicks lost so far, against the best item on offer."""
    best = np.max(visits.rates, axis=1, where=visits.available, initial=0)
    return np.cumsum(best - visits.rates[np.arange(len(actions)), actions])


def new_state(shared: bool = True, policy: Any = None, arms: int = ITEMS) -> jb.State:
    """Separate arms need no item's features: each has a vector for the user's."""
    shape, rank = (SHAPE, 2) if shared else ((SHAPE[0], 1), 1)
    policy = policy or jb.policies.PosteriorSampling()
    settings = {"method": "newton", "link": "logit", "shared": shared, "policy": policy}
    return jb.init(shape, rank, arms=arms, **settings)


def run(state: jb.State, visits: Stream, seed: int) -> tuple[jb.State, np.ndarray]:
    """The calls that an `Experiment` makes, without its disk."""
    waiting, actions = deque(), []
    starts = range(0, len(visits.users), BATCH)
    for start in starts:
        rounds = np.arange(start, start + BATCH)
        users, offers = visits.users[rounds], visits.available[rounds]
        X = jb.Outer(users, visits.items) if state.shared else users[:, :, None]
        key = jax.random.fold_in(jax.random.key(seed), start)
        action, propensity, _ = jax.device_get(jb.act(state, X, key, available=offers))
        actions.append(action)
        waiting.append((X, action, visits.clicks[rounds, action], propensity, offers))
        while len(waiting) > (0 if start == starts[-1] else LATE):
            *outcomes, offers = waiting.popleft()
            state, _ = jb.replay(state, *outcomes, available=offers)
    return state, np.concatenate(actions)


def as_text(visits: Stream) -> list[list[str]]:
    """Each round as Vowpal Wabbit reads it: the user, and then each item on offer."""

    def features(values: np.ndarray) -> str:
        return " ".join(f"{place}:{value:.4f}" for place, value in enumerate(values.tolist()))

    items = np.array([f"|Item {features(item)}" for item in visits.items], object)
    return [
        [f"shared |User {features(user)}", *items[offers]]
        for user, offers in zip(visits.users, visits.available, strict=True)
    ]


def vowpal_wabbit(options: str) -> Any:
    import vowpalwabbit

    return vowpalwabbit.Workspace(f"--cb_explore_adf -q UI --quiet {options}")


def run_vowpal_wabbit(model: Any, visits: Stream, texts: list[list[str]]) -> np.ndarray:
    """The same batches, with clicks as late. A click costs -1."""
    waiting, actions = deque(), []
    uniforms = np.random.default_rng(0).random(len(texts))
    for t, lines in enumerate(texts):
        chances = model.predict(lines)
        place = min(int(np.searchsorted(np.cumsum(chances), uniforms[t])), len(chances) - 1)
        actions.append(action := np.flatnonzero(visits.available[t])[place])
        waiting.append((lines, place + 1, f"0:{-int(visits.clicks[t, action])}:{chances[place]} "))
        while (t + 1) % BATCH == 0 and len(waiting) > LATE * BATCH * (t + 1 < len(texts)):
            lines, place, label = waiting.popleft()
            model.learn([*lines[:place], label + lines[place], *lines[place + 1 :]])
    return np.array(actions)
