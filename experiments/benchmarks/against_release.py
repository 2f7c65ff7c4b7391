"""How long the first answer, a study's round and a live round take, beside the first release."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxbandit as jb

from ..tables import markdown, page_of
from . import contenders
from .contenders import CORES, engine
from .released import COMMIT, ROOT, released_package
from .timing import measure, new_process

REPEATS, TURNS = 2, 8
COMPILED = "/jax/core/compile/backend_compile_duration"


def run(package: Path, *arguments: str, cache: str | None = None) -> tuple[float, str]:
    """The seconds and the output of a new Python, with this cache folder or an empty one."""
    with tempfile.TemporaryDirectory() as empty:
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
        variables |= {"PYTHONPATH": str(package), "XDG_CACHE_HOME": cache or empty}
        began = time.perf_counter()
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=package, env=variables, capture_output=True, check=True)
        return time.perf_counter() - began, done.stdout.decode()


def found_in(name: str, pattern: str) -> str:
    return re.findall(pattern, (ROOT / name).read_text(), re.DOTALL)[0]


def later_calls() -> dict[str, tuple[float, int]]:
    """The seconds of each call in a new process, and how many programs it compiled."""
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda x, *_, **__: events.append(x))
    world, key = jb.environments.low_rank((8, 6), (1.0, 1.0)), jax.random.key(0)
    Xs, _, ys = map(np.asarray, world.sample(key, 1000))
    fresh = jax.block_until_ready(jb.init((8, 6), 2, method="streaming"))
    costs = {}

    def timed(name: str, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        began, before = time.perf_counter(), events.count(COMPILED)
        result = jax.block_until_ready(call(*args, **kwargs))
        costs[name] = time.perf_counter() - began, events.count(COMPILED) - before
        return result

    state, _ = timed("`rollout` of 1,000 rounds", jb.rollout, fresh, Xs, ys, key)
    timed("then of 999", jb.rollout, fresh, Xs[:999], ys[:999], key)
    timed("`infer`", jb.infer, state, Xs[0], arm=1)
    timed("then `contrast`", jb.contrast, state, Xs[0], arm=1, baseline=0)
    timed("then `entries`", jb.entries, state, arm=1)
    timed("then `optimal_value`", jb.optimal_value, state)
    timed("then `diagnose`", jb.diagnose, state)
    timed("then `equal_arms`", jb.equal_arms, state)
    return costs


def first_answers(released: Path) -> list[list[str]]:
    """Whole processes, the two versions in turn."""
    example = found_in("README.md", r"```python\n(.*?)```")
    demo = found_in("Makefile", r"/jaxbandit (study [^\n]*)").split()

    def set_up(package: Path) -> float:
        return json.loads(run(package, "-m", "jaxbandit", *demo, "--json")[1])["seconds_setup"]

    def both(seconds: Callable[[Path], float], repeats: int = REPEATS) -> np.ndarray:
        return np.min([[seconds(ROOT), seconds(released)] for _ in range(repeats)], axis=0)

    imports = both(lambda package: run(package, "-c", "import jaxbandit._cli")[0])
    readme = both(lambda package: run(package, "-c", example)[0])
    keeping = f"import jaxbandit; jaxbandit.cache_compilations()\n{example}"
    with tempfile.TemporaryDirectory() as cache:
        kept = [run(ROOT, "-c", keeping, cache=cache)[0] for _ in range(2)][-1]
    seconds = {
        "Importing the package and its command line": imports,
        "The README's Python example, imports included": readme,
        "The same, run a second time with `cache_compilations()` now": (kept, readme[1]),
        "`make demo`'s set-up": both(set_up, repeats=1),
    }
    return [[x, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for x, (a, b) in seconds.items()]


def second_calls(released: Path) -> list[list[str]]:
    costs = []
    for package in (None, released):
        with new_process(package) as process:
            costs.append(process.submit(later_calls).result())
    return [[x, *("{:.3f} ({})".format(*cost[x]) for cost in costs)] for x in costs[0]]


def rounds(released: Path) -> list[list[str]]:
    """Each kind of round, in microseconds and in units of its yardstick."""
    draws, both, predict = "Draw time", "Vowpal Wabbit's round", "Vowpal Wabbit's prediction"
    yardsticks = {
        draws: contenders.draws,
        both: contenders.vowpal_wabbit,
        predict: partial(contenders.vowpal_wabbit, learns=False),
    }
    kinds = {
        "A study's round, `paper`": (partial(engine, "paper", reps=24 * CORES), draws),
        "A study's round, `streaming`": (partial(engine, reps=24 * CORES), draws),
        "A live round: `act`, then `observe`": (contenders.live, both),
    }
    batch = "A decision within a batch of 1,000"
    now = {name: work for name, (work, _) in kinds.items()}
    before = {f"old {name}": work for name, work in now.items()}
    named = yardsticks | now | before | {batch: contenders.batch_of_decisions}
    timings = measure(named, TURNS, dict.fromkeys(before, released))
    micro = {name: timing.microseconds for name, timing in timings.items()}

    def cell(name: str, unit: str) -> str:
        return f"{micro[name]:.1f} ({micro[name] / micro[unit]:.3g})" if name in micro else ""

    pairs = [(name, unit) for name, (_, unit) in kinds.items()] + [(batch, both), (batch, predict)]
    return [[x, f"{u}: {micro[u]:.1f}", cell(x, u), cell(f"old {x}", u)] for x, u in pairs]


def main() -> None:
    with released_package() as released, tempfile.TemporaryDirectory() as bytecode:
        # An installed package has its bytecode, so neither version should wait for Python's.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"PYTHONPYCACHEPREFIX": bytecode, "OPENBLAS_NUM_THREADS": "1"}
        sections = [
            "# Against the first release\n",
            f"`python -m experiments.benchmarks.against_release` on {CORES} {platform.machine()} "
            f"cores, jax {version('jax')}, float32, beside commit {COMMIT}. Caches start empty.\n",
            "## The first answer\n\nSeconds by the clock, each from a new process.\n",
            markdown(["", "now", "first release", "ratio"], first_answers(released)),
            "## Later calls\n\nSeconds, with the number of programs compiled, at 8 x 6.\n",
            markdown(["", "now", "first release"], second_calls(released)),
            "## Rounds\n\nMicroseconds at 50 x 50, rank 3, two arms, with the ratio to the "
            f"yardstick; the best of {TURNS} turns. Vowpal Wabbit reads prepared text.\n",
            markdown(["", "yardstick", "now", "first release"], rounds(released)),
        ]
    page_of(__file__).write_text("\n".join(sections))


if __name__ == "__main__":
    main()
