"""Figure 8: `paper`, `streaming` and least squares that ignores the rank, on the same contexts."""

import tempfile
import time
from dataclasses import dataclass

import jax
import numpy as np

import jaxbandit as jb

from .common import Row, nuclear_start, summary, where, world
from .least_squares import LeastSquares


@dataclass(frozen=True)
class Settings:
    side: int = 20
    rank: int = 3
    steps: tuple[int, ...] = (1000, 2000, 3000)
    batches: int = 5
    batch: int = 200
    """Replications are timed a batch at a time."""


QUICK = Settings(batches=3, batch=16)


def states(settings: Settings) -> dict[str, jb.State]:
    """Each method's new state."""
    start = nuclear_start(settings.side, settings.rank)
    size = (start.shape[1:], settings.rank)
    return {
        "paper, nuclear start": jb.init(*size, method="paper", start=start),
        "streaming, nuclear start": jb.init(*size, method="streaming", start=start),
        "streaming, cold": jb.init(*size, method="streaming"),
        "least squares, cold": jb.init(*size, method=LeastSquares()),
    }


def timed_study(settings: Settings, name: str, state: jb.State) -> tuple[jb.Study, np.ndarray]:
    """The study, and the CPU seconds of each batch but the first, which compiles."""
    environment, clock = world(settings.side, settings.rank), []
    with tempfile.TemporaryDirectory() as folder:
        for batches in range(1, settings.batches + 1):
            reps = batches * settings.batch
            study = jb.study(
                environment, {name: state}, steps=settings.steps, reps=reps, out=folder
            )
            clock.append(time.process_time())
    return study, np.diff(clock)


def run(settings: Settings) -> list[Row]:
    """T1 of arm 1 at each horizon. The time includes drawing the contexts."""
    rows = []
    for name, state in states(settings).items():
        study, seconds = timed_study(settings, name, state)
        costs = summary("cpu_microseconds", 1e6 * seconds / (settings.batch * max(settings.steps)))
        costs["bytes"] = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        rows += [row | costs for row in where(study.rows, arm=1, target="T1")]
    return rows
