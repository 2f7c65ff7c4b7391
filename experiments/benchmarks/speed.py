"""Time the reference study every way, in one run on the same cores, and write `speed.md`.

Each contender has a process of its own, so that its compilation and memory are its own. They are
then timed in turns, so that a slow spell of the machine falls on all of them.
"""

import os
import platform
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from typing import NamedTuple

import jaxbandit as jb
from jaxbandit._core.progress import progress_bar

from ..tables import markdown, page_of
from . import contenders
from .contenders import CORES, Work, engine

EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)

REFERENCE: dict[str, Callable[[], Work]] = {
    "Draw time": contenders.draws,
    "Engine, paper": partial(engine, "paper", reps=24 * CORES),
    "Engine, streaming": partial(engine, reps=24 * CORES),
    "NumPy": contenders.numpy_version,
    "Numba": contenders.numba_version,
    "vmap of scan of update": contenders.plain_vmap,
    "rollout on stored contexts": contenders.rollout,
    "Live round": contenders.live,
    "Vowpal Wabbit, from ready text": contenders.vowpal_wabbit,
    "Vowpal Wabbit, from arrays": partial(contenders.vowpal_wabbit, prepared=False),
    "Grid of 8 epsilons": partial(engine, reps=6 * CORES, epsilons=EPSILONS),
    "8 separate studies": partial(engine, reps=6 * CORES, epsilons=EPSILONS, as_grid=False),
}
RATIOS = [
    ("Engine, paper", "Draw time"),
    ("Engine, streaming", "Draw time"),
    ("Numba", "Engine, paper"),
    ("NumPy", "Engine, paper"),
    ("vmap of scan of update", "Engine, paper"),
    ("Vowpal Wabbit, from ready text", "Live round"),
    ("Vowpal Wabbit, from arrays", "Live round"),
    ("8 separate studies", "Grid of 8 epsilons"),
]
SCALING: dict[str, Callable[[], Work]] = {
    "Reference": engine,
    "10 x 10": partial(engine, side=10, reps=32 * CORES),
    "150 x 150": partial(engine, side=150, reps=CORES),
    "500 x 500": partial(engine, side=500, reps=CORES),
    "Rank 7": partial(engine, rank=7, reps=4 * CORES),
    "5 arms": partial(engine, arms=5, reps=4 * CORES),
    "Ten times the rounds": partial(engine, steps=30_000),
    "Ten times the replications": partial(engine, reps=60 * CORES),
}


class Timing(NamedTuple):
    microseconds: float
    """For each round, in the quickest turn."""
    first_call: float
    """Seconds that the first call took beyond that: tracing and compiling."""
    megabytes: float


_prepared: list[Work] = []


def _turn(contender: Callable[[], Work]) -> tuple[float, int, float]:
    """Runs in the contender's process: the seconds, the rounds and the peak memory."""
    if not _prepared:
        _prepared.append(contender())
    work, rounds = _prepared[0]
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    return seconds, rounds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(named: dict[str, Callable[[], Work]], turns: int) -> dict[str, Timing]:
    """One turn to compile, and then so many that count."""
    results: dict[str, list[tuple[float, int, float]]] = {name: [] for name in named}
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar("Timing", len(named) * (turns + 1)))
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for name in named
        }
        for _ in range(turns + 1):
            for name, contender in named.items():
                results[name].append(pools[name].submit(_turn, contender).result())
                advance(1)
    timings = {}
    for name, ((first, rounds, _), *later) in results.items():
        best = min(seconds for seconds, _, _ in later)
        timings[name] = Timing(1e6 * best / rounds, max(first - best, 0), later[-1][2])
    return timings


def _set_up() -> float:
    environment = jb.environments.low_rank()
    return jb.study(environment, "paper", steps=(1000, 2000, 3000), reps=4 * CORES).seconds_setup


def _table(timings: dict[str, Timing], baseline: str) -> str:
    return markdown(
        ["", "Microseconds a round", f"Against {baseline.lower()}", "Compiling, s", "Peak MB"],
        [
            [
                name,
                f"{micro:.1f}",
                f"{micro / timings[baseline].microseconds:.2f}",
                f"{first:.1f}",
                f"{peak:.0f}",
            ]
            for name, (micro, first, peak) in timings.items()
        ],
    )


def main() -> None:
    """Write the tables."""
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        set_up = pool.submit(_set_up).result()
    reference, scaling = measure(REFERENCE, turns=6), measure(SCALING, turns=2)
    ratios = [
        [f"{slow} / {fast}", f"{reference[slow].microseconds / reference[fast].microseconds:.2f}"]
        for slow, fast in RATIOS
    ]
    page_of(__file__).write_text(
        "# Speed\n\n"
        f"`python -m experiments.benchmarks.speed` on {CORES} {platform.machine()} cores, "
        f"jax {version('jax')}, float32. The reference setting: 50 x 50, rank 3, two arms. "
        f"Setting up a study of `paper` (nuclear start and compilation, no cache) "
        f"took {set_up:.0f} s.\n\n"
        + _table(reference, "Draw time")
        + "\n"
        + markdown(["Ratio of times", ""], ratios)
        + "\n## Scaling of the engine with `streaming`\n\n"
        + _table(scaling, "Reference")
    )


if __name__ == "__main__":
    main()
