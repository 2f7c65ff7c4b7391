"""Figure 10: all four methods, across kinds of context, noise and reward."""

from dataclasses import dataclass

import jax
import numpy as np

import jaxbandit as jb

from .. import kinds
from ..tables import covers
from .common import Row, summary

METHODS = ("paper", "streaming", "gram", "newton")
WORLDS = {
    "normal": ("normal", "identity"),
    "serology": ("serology", "identity"),
    "sparse": ("sparse", "identity"),
    "one-hot": ("one-hot", "identity"),
    "noise by activity": ("noise by activity", "identity"),
    "noise by entry": ("noise by entry", "identity"),
    "0 or 1": ("normal", "logit"),
    "counts": ("normal", "log"),
}


@dataclass(frozen=True)
class Settings:
    steps: int = 4000
    reps: int = 200
    worlds: tuple[str, ...] = tuple(WORLDS)


QUICK = Settings(2000, 20, ("normal", "sparse", "0 or 1"))


def new_state(method: str, world: jb.Environment) -> jb.State:
    """Each method at its defaults, but with intercepts and the link where it has them."""
    options = {
        "paper": {"start": jb.explored_start(world) if method == "paper" else None},
        "streaming": {"intercept": True},
        "newton": {"link": world.link},
    }
    return jb.init(world.matrices.shape[1:], 2, method=method, **options.get(method, {}))


def all_entries(state: jb.State) -> jb.Estimate:
    return jax.lax.map(lambda arm: jb.entries(state, arm=arm), np.arange(state.arms))


def run(settings: Settings) -> list[Row]:
    """The entries' coverage and length, the share of runs with a warning, and the regret."""
    rows = []
    for name in settings.worlds:
        world = kinds.world(*WORLDS[name])
        states = [new_state(method, world) for method in METHODS]
        outcomes = jb.simulate(world, states, all_entries, steps=settings.steps, reps=settings.reps)
        for method, outcome in zip(METHODS, outcomes, strict=True):
            entries, regret = jax.tree.map(lambda leaf: leaf[:, 0], outcome)
            rows.append(
                {"world": name, "method": method, "link": WORLDS[name][1]}
                | summary("coverage", covers(entries, world.matrices).mean(axis=(1, 2, 3)))
                | summary("regret", regret)
                | {"stderr": np.median(entries.stderr)}
                | {"flagged": np.mean(entries.status.any(axis=(1, 2, 3)))}
            )
    return rows
