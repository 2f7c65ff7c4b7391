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
from jaxbandit._core.pytree import take
from jaxbandit._inference.fits import checked_ranks, fit_arms
from jaxbandit._inference.value import value_from

from ..tables import covers, markdown
from .world import World
from .worlds import WORLDS

ANSWERS = "entries", "differences", "along M", "value"
ANSWERS += "effect", "predictions", "pattern", "entries at the rank"

Answers = dict[str, tuple[jb.Estimate, Any]]
"""Estimates about arm 1, each with its truth."""


class Row(NamedTuple):
    """One world and method. Each array has a leading axis of runs."""

    world: str
    method: str
    covered: dict[str, np.ndarray]
    status: dict[str, np.ndarray]
    warned: np.ndarray
    length: np.ndarray
    """The entries' mean standard error."""
    false_discoveries: np.ndarray

    def unwarned_misses(self, answer: str) -> float:
        return float(np.mean(~self.covered[answer] & (self.status[answer] == 0)))


@jax.jit
def _played(state: jb.State, Xs: Any, ys: Any, key: Any, available: Any, along: Any) -> Any:
    """What the public questions would give, from one fit of each arm."""
    state, _ = jb.rollout(state, Xs, ys, key, available=available)
    fits, arm = fit_arms(state, checked_ranks(None, state)), np.array([1])
    asked = fits.entries(arm), fits.entries(np.array([1, 0])), fits.target(arm, along)
    return *asked, value_from(state, fits)


def online(world: World, method: Any, seed: int, **settings: Any) -> tuple[Answers, bool]:
    """`paper` starts near the truth, and the others cold. `streaming` has intercepts."""
    start = world.truth + 0.02 * np.random.default_rng([seed, 1]).normal(size=world.truth.shape)
    own = {"paper": {"start": np.float32(start)}, "streaming": {"intercept": True}}
    settings |= own.get(method, {}) if isinstance(method, str) else {}
    settings |= {"policy": world.policy} if world.policy else {"epsilon": world.epsilon}
    settings |= {} if world.link == "identity" else {"link": world.link}
    state = jb.init(world.shape, world.rank, arms=world.arms, method=method, **settings)
    Xs, _, ys = world.sample(seed)
    rounds = Xs, ys, jax.random.key(seed), world.offered and ~np.isnan(ys)
    found = jax.device_get(_played(state, *rounds, np.float32(world.along)))
    truth = world.truth[1]
    truths = truth, truth - world.truth[0], np.linalg.norm(truth), world.averages[0]
    warned = any(x.status.any() for x in found)
    return dict(zip(ANSWERS, zip(found, truths, strict=True), strict=False)), warned


def from_a_log(world: World, seed: int, **settings: Any) -> tuple[Answers, bool]:
    found = jb.analyze(world.log(seed), **{"link": world.link} | world.reading | settings)
    truth, (_, first, second), (Xs, means, _) = world.truth[1], world.averages, world.sample(10**7)
    middle = slice(world.rounds // 2, world.rounds // 2 + 10)
    return {
        "entries": (take(found.entries, 1), truth),
        "differences": (take(found.differences, 0), truth - world.truth[0]),
        "along M": (found.infer(world.along, arm=1), np.linalg.norm(truth)),
        "value": (found.policy_values["always 1"].doubly_robust, second),
        "effect": (take(found.effects, 0), second - first),
        "predictions": (jb.expected_reward(found, Xs[middle], arm=1), means[middle, 1]),
        "pattern": (take(found.factors(arm=1).values, 0), np.linalg.norm(truth, 2)),
        "entries at the rank": (jb.entries(found, arm=1, rank=world.rank), truth),
    }, bool(found.warnings)


def _judged(answers: Answers, warned: bool) -> tuple[Any, ...]:
    entries, truth = answers["entries"]
    covered = {name: covers(*answer) for name, answer in answers.items()}
    status = {name: np.broadcast_to(x.status, x.value.shape) for name, (x, _) in answers.items()}
    named = np.asarray(jb.discoveries(entries))
    false = np.sum(named & (truth == 0)) / max(named.sum(), 1)
    return covered, status, warned, np.mean(entries.stderr), false


def run(
    method: Any, worlds: Mapping[str, World] = WORLDS, reps: int | None = None, **settings: Any
) -> list[Row]:
    """A method's name, `"analyze"`, or an estimator, which meets the worlds that `paper` does.

    The settings are for `init` or `analyze`.
    """
    name, rows = method if isinstance(method, str) else type(method).__name__, []
    for title, world in worlds.items():
        if (name if isinstance(method, str) else "paper") not in world.methods:
            continue
        found, seeds = [], range(reps or world.runs)
        with progress_bar(f"{name}: {title}", len(seeds)) as advance:
            for seed in seeds:
                if name == "analyze":
                    found.append(_judged(*from_a_log(world, seed, **settings)))
                else:
                    found.append(_judged(*online(world, method, seed, **settings)))
                advance(1)
        rows.append(Row(title, name, *jax.tree.map(lambda *x: np.stack(x), *found)))
    return rows


def table(rows: Iterable[Row], worlds: Mapping[str, World] = WORLDS) -> str:
    """One method's coverage in per cent, in bold if over 10% of intervals miss with no warning."""

    def cell(row: Row, answer: str) -> str:
        covered = 100 * row.covered[answer].mean(axis=0)
        text = f"{covered.mean():.0f}" + f"/{covered.min():.0f}" * answer.startswith("entries")
        return f"**{text}**" if row.unwarned_misses(answer) > 0.1 else text

    def warned(row: Row) -> str:
        cause, statuses = worlds[row.world].cause, row.status.values()
        named = np.any([(x & cause).reshape(len(x), -1).any(axis=1) for x in statuses], axis=0)
        return f"{100 * row.warned.mean():.0f}" + f"/{100 * named.mean():.0f}" * bool(cause)

    rows = list(rows)
    answers = [x for x in ANSWERS if x in rows[0].covered]
    lines = [[x.world, len(x.warned), *(cell(x, y) for y in answers), warned(x)] for x in rows]
    return markdown(["world", "runs", *answers, "warned"], lines)
