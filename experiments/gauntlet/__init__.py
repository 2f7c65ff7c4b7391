"""Put a method through worlds that break its assumptions, and see if it covers or says why not.

from experiments import gauntlet

print(gauntlet.table(gauntlet.run(MyEstimator())))
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit._core.progress import progress_bar

from ..tables import markdown
from .worlds import RANK, SHAPE, WORLDS, World, values

ANSWERS = ("entries", "along M", "value")


class Row(NamedTuple):
    """One world and method. Each array has a row for each run, and a column for each answer."""

    world: str
    method: str
    covered: np.ndarray
    status: np.ndarray
    length: np.ndarray

    @property
    def unwarned_misses(self) -> np.ndarray:
        return np.mean((1 - self.covered) * (self.status == 0), axis=0)

    @property
    def findings(self) -> np.ndarray:
        """Each run's, over all its answers."""
        return np.bitwise_or.reduce(self.status, axis=1)


def _judged(estimates: Iterable[jb.Estimate], truths: Iterable[Any]) -> np.ndarray:
    found = []
    for estimate, truth in zip(jax.device_get(list(estimates)), truths, strict=True):
        low, high = estimate.conf_int()
        status = np.bitwise_or.reduce(np.ravel(estimate.status))
        found.append([np.mean((low <= truth) & (truth <= high)), status, np.mean(high - low)])
    return np.transpose(found)


def of_arm(estimate: jb.Estimate) -> jb.Estimate:
    return jax.tree.map(lambda part: part[1], estimate)


def _online(world: World, method: Any, seed: int, **settings: Any) -> tuple[jb.State, Any]:
    """`paper` starts near the truth, and the others cold. `streaming` has intercepts."""
    start = world.truth + 0.02 * np.random.default_rng([seed, 1]).normal(size=world.truth.shape)
    own = {"paper": {"start": np.float32(start)}, "streaming": {"intercept": True}}
    settings = (own.get(method, {}) if isinstance(method, str) else {}) | settings
    state = jb.init(SHAPE, RANK, arms=world.arms, method=method, epsilon=world.epsilon, **settings)
    Xs, _, ys = world.sample(seed)
    state, info = jb.rollout(state, Xs, ys, jax.random.key(seed))
    return state, {"context": Xs} | {
        x: getattr(info, x) for x in ("action", "reward", "propensity")
    }


def _misreported(world: World, seed: int) -> dict[str, np.ndarray]:
    Xs, _, ys = world.sample(seed)
    chances = np.where(np.tensordot(Xs, world.truth[1] - world.truth[0]) > 0, 0.85, 0.15)
    actions = 1 * (np.random.default_rng([seed, 2]).random(len(Xs)) < chances)
    rewards = ys[np.arange(len(ys)), actions]
    return {"context": Xs, "action": actions, "reward": rewards, "propensity": 0.5 + 0 * rewards}


def replicate(world: World, method: Any, seed: int, rank: Any = None, **settings: Any) -> Any:
    """For arm 1's entries, its size and the value: the share covered, the status and the length."""
    truth = world.truth[1]
    along = truth / np.linalg.norm(truth)
    truths = [truth, np.linalg.norm(truth)]
    if not (isinstance(method, str) and method == "analyze"):
        state, _ = _online(world, method, seed, **settings)
        asked = jb.entries(state, arm=1, rank=rank), jb.infer(state, along, arm=1, rank=rank)
        return _judged([*asked, jb.optimal_value(state, rank=rank)], [*truths, values(world)[0]])
    log = _misreported(world, seed) if world.misreported else _online(world, "streaming", seed)[1]
    found = jb.analyze(log, rank=rank or "auto", **settings)
    value = found.policy_values["always 1"].doubly_robust
    return _judged(
        [of_arm(found.entries), found.infer(along, arm=1), value], [*truths, values(world)[1]]
    )


def run(
    method: Any, worlds: Mapping[str, World] = WORLDS, reps: int = 200, **settings: Any
) -> list[Row]:
    """A method's name, an estimator, or `"analyze"`. `rank` is for the questions, and the other
    settings are for `init` or `analyze`."""
    name, rows = method if isinstance(method, str) else type(method).__name__, []
    chosen = {x: world for x, world in worlds.items() if name == "analyze" or not world.misreported}
    with progress_bar(name, len(chosen) * reps) as advance:
        for title, world in chosen.items():
            found = np.zeros((3, reps, len(ANSWERS)))
            for seed in range(reps):
                found[:, seed] = replicate(world, method, seed, **settings)
                advance(1)
            rows.append(Row(title, name, found[0], found[1].astype(int), found[2]))
    return rows


def table(rows: Iterable[Row], worlds: Mapping[str, World] = WORLDS) -> str:
    """For each answer: covered / warned / covered when not warned, in per cent.

    It is bold if over 10% of the intervals miss with no warning.
    """

    def cell(row: Row, place: int) -> str:
        covered, quiet = 100 * row.covered[:, place], row.status[:, place] == 0
        rest = f"{covered[quiet].mean():.0f}" if quiet.any() else "-"
        text = f"{covered.mean():.0f} / {100 - 100 * quiet.mean():.0f} / {rest}"
        return f"**{text}**" if row.unwarned_misses[place] > 0.1 else text

    def named(row: Row) -> str:
        cause = worlds[row.world].cause
        return f"`{cause.name}` {100 * np.mean(row.findings & cause > 0):.0f}" if cause else ""

    lines = [
        [row.world, row.method, *(cell(row, place) for place in range(len(ANSWERS))), named(row)]
        for row in rows
    ]
    return markdown(["world", "method", *ANSWERS, "cause named"], lines)
