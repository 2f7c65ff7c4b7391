"""Time contenders in turns, so that a slow spell of the machine falls on all of them.

Each has a process of its own, so that its compilation and its memory are its own.
"""

import os
import resource
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import NamedTuple

from jaxbandit._core.progress import progress_bar

from .contenders import Work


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


def measure(named: Mapping[str, Callable[[], Work]], turns: int) -> dict[str, Timing]:
    """One turn to compile, and then so many that count."""
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    results: dict[str, list[tuple[float, int, float]]] = {name: [] for name in named}
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar("Timing", len(named) * (turns + 1)))
        pools = {
            x: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for x in named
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
