"""What a gradient through an experiment costs, in time and in memory."""

import os
import platform
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._online.block import Simulated, advance
from jaxbandit._online.choice import uniforms
from jaxbandit.estimators._base import BLOCK

from ..tables import markdown, page_of

ROUNDS, MANY_ROUNDS, REPEATS = 3000, 300_000, 30
METHODS = ("streaming", "paper")
WORLD, KEY = jb.environments.low_rank(), jax.random.key(0)


def upper_end(state: jb.State) -> jax.Array:
    return jb.infer(state, jnp.eye(*state.shape), arm=1).conf_int()[1]


def forward(state: jb.State, Xs: jax.Array, ys: jax.Array) -> jax.Array:
    return upper_end(jb.rollout(state, Xs, ys, KEY)[0])


def without_groups(state: jb.State, Xs: jax.Array, ys: jax.Array) -> jax.Array:
    """The same blocks in one flat scan, as they would run with no thought for reverse mode."""
    rounds = (Xs, Simulated(ys, uniforms(KEY, jnp.arange(len(Xs)))), jnp.ones(len(Xs), bool))
    blocks = jax.tree.map(lambda leaf: leaf.reshape(-1, BLOCK, *leaf.shape[1:]), rounds)
    return upper_end(jax.lax.scan(lambda state, block: advance(state, *block), state, blocks)[0])


def gradient(*arguments: Any) -> list[jax.Array]:
    """In every context, every reward and every number of the state, its settings included."""
    leaves = jax.tree.leaves(jax.grad(forward, (0, 1, 2), allow_int=True)(*arguments))
    return [leaf for leaf in leaves if leaf.dtype != jax.dtypes.float0]


def seconds(program: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[float, float]:
    """By the clock, and of CPU time."""
    clock, cpu = time.perf_counter(), time.process_time()
    jax.block_until_ready(program(*arguments))
    return time.perf_counter() - clock, time.process_time() - cpu


def inputs(method: str) -> tuple[jb.State, jax.Array, jax.Array]:
    Xs, _, ys = WORLD.sample(KEY, ROUNDS)
    return jb.init((50, 50), 3, method=method, start=WORLD.matrices), Xs, ys


def peak_megabytes(method: str) -> float:
    """Of a process that does nothing but compile and run one gradient."""
    jax.block_until_ready(jax.jit(gradient)(*inputs(method)))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    # First, because a new process starts with its parent's peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        peaks = dict(zip(METHODS, pool.map(peak_megabytes, METHODS), strict=True))
    speed, memory = [], []
    for method in METHODS:
        state, *data = arguments = inputs(method)
        many = [jax.ShapeDtypeStruct((MANY_ROUNDS, *x.shape[1:]), x.dtype) for x in data]
        functions = (without_groups, forward, gradient)
        programs = [jax.jit(function).lower(*arguments).compile() for function in functions]
        runs = [[seconds(program, arguments) for program in programs] for _ in range(REPEATS)]
        flat, plain, both = np.min(runs, axis=0)
        ratios = ("{:.2f} ({:.2f})".format(*ratio) for ratio in (plain / flat, both / plain))
        speed.append([method, f"{1e3 * plain[0]:.0f}", *ratios])
        print(*speed[-1], flush=True)

        longer = jax.jit(gradient).lower(state, *many).compile()
        short, long = (program.memory_analysis() for program in (programs[-1], longer))
        given = short.argument_size_in_bytes + short.output_size_in_bytes
        sizes = (given, short.temp_size_in_bytes, long.temp_size_in_bytes)
        memory.append(
            [method, *(f"{size / 1e6:.1f}" for size in sizes), f"{sizes[2] / sizes[1]:.1f}"]
        )
        print(*memory[-1], flush=True)

    peak = " and ".join(f"{size:,.0f} MB for `{method}`" for method, size in peaks.items())
    working = [f"Working memory, {rounds:,} rounds" for rounds in (ROUNDS, MANY_ROUNDS)]
    sections = [
        "# The cost of a gradient\n",
        f"`python -m experiments.benchmarks.gradient`: {ROUNDS:,} rounds, two arms, 50 x 50, rank "
        f"3, float32, JAX {jax.__version__}, {os.cpu_count()} {platform.machine()} cores. The "
        "gradient is of an interval's upper end, in every context, every reward and the whole "
        f"state. Best of {REPEATS}, without compilation; ratios of CPU time are in brackets.\n",
        markdown(["Method", "Forward, ms", "Forward / flat scan", "Gradient / forward"], speed),
        "Megabytes of XLA's buffers. For 100 times the rounds, a square root grows 10 times. "
        "`streaming` shifts its rounds to where its blocks begin, so its working memory holds one "
        "more copy of the data and gradient.\n",
        markdown(["Method", f"Data and gradient, {ROUNDS:,} rounds", *working, "Growth"], memory),
        f"A process that compiles and runs one gradient peaks at {peak}.\n",
    ]
    write_text(page_of(__file__), "\n".join(sections))


if __name__ == "__main__":
    main()
