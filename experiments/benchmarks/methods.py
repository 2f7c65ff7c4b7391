"""What each method costs: its state, a round, and a question."""

import platform
import time
from collections.abc import Callable
from typing import Any

import jax

import jaxbandit as jb
from jaxbandit._core.files import json_text, write_text

from ..tables import markdown, page_of
from .contenders import CORES, STEPS

RANK, SIDES, MAX_GRAM_SIDE = 3, (8, 20, 50, 128), 50
METHODS = ("paper", "streaming", "gram", "newton")
STORED = page_of(__file__).with_suffix(".json")


def seconds(call: Callable[[], object], at_least: float = 1) -> float:
    """The best of as many calls as take so many seconds, and at least one."""
    times: list[float] = []
    while not times or sum(times) < at_least:
        began = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - began)
    return min(times)


def costs(method: str, side: int) -> dict[str, Any]:
    """A state's bytes, and the seconds for a round and for every entry of an arm."""
    world, key = jb.environments.low_rank((side, side), [1.0] * RANK), jax.random.key(0)
    start = world.matrices if method == "paper" else None
    state = jb.init((side, side), RANK, method=method, start=start)
    Xs, _, ys = world.sample(key, STEPS)
    latest = [jb.rollout(state, Xs[:2], ys[:2], key)[0]]  # One program serves every length.
    jax.block_until_ready(jb.entries(latest[0], arm=1))

    def run() -> jb.State:
        latest[0] = jb.rollout(state, Xs, ys, key)[0]
        return latest[0]

    found = {"side": side, "method": method, "round": seconds(run) / STEPS}
    found["bytes"] = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    found["entries"] = seconds(lambda: jb.entries(latest[0], arm=1))
    print(found, flush=True)
    return found


def main() -> None:
    cases = [(x, side) for side in SIDES for x in METHODS if x != "gram" or side <= MAX_GRAM_SIDE]
    found = [costs(*case) for case in cases]
    write_text(STORED, json_text(found, indent=1) + "\n")
    rows = [
        [f"{x['side']} x {x['side']}", x["method"]]
        + [f"{figure:,.1f}" for figure in (x["bytes"] / 1e3, x["round"] * 1e6, x["entries"] * 1e3)]
        for x in found
    ]
    write_text(
        page_of(__file__),
        f"""# What each method costs

`python -m experiments.benchmarks.methods`: two arms, rank {RANK}, float32, on {CORES}
{platform.machine()} cores with JAX {jax.__version__}. A round's time is that of a `rollout` of
{STEPS:,} from a new state, which includes the learner's steps. Compilation is left
out. `gram` refuses 128 x 128.

{markdown(["shape", "method", "state, kB", "round, us", "entries, ms"], rows)}""",
    )


if __name__ == "__main__":
    main()
