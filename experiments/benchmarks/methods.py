"""What each method costs: its state, a round, and a question."""

import os
import platform
import timeit
from collections.abc import Callable, Iterator

import jax

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import markdown, page_of

SHAPES, RANK, ROUNDS = [(8, 6), (28, 28)], 2, 2000
HEADER = ["shape", "method", "state, kB", "round, us", "over streaming", "entries, ms"]


def seconds(call: Callable[[], object]) -> float:
    """The best of three calls, after one that compiles."""
    return min(timeit.repeat(lambda: jax.block_until_ready(call()), number=1, repeat=4)[1:])


def costs(method: str, world: jb.Environment) -> tuple[int, float, float]:
    """A state's bytes, and the seconds for a round and for every entry of an arm."""
    key, start = jax.random.key(0), world.matrices if method == "paper" else None
    state = jb.init(world.matrices.shape[1:], RANK, method=method, start=start)
    Xs, _, ys = world.sample(key, ROUNDS)
    final, _ = jb.rollout(state, Xs, ys, key)
    return (
        sum(leaf.nbytes for leaf in jax.tree.leaves(state)),
        seconds(lambda: jb.rollout(state, Xs, ys, key)) / ROUNDS,
        seconds(lambda: jb.entries(final, arm=1)),
    )


def rows(shape: tuple[int, int]) -> Iterator[list[str]]:
    """One row for each method."""
    world = jb.environments.low_rank(shape, [1.0] * RANK)
    measured = {method: costs(method, world) for method in ("paper", "streaming", "gram")}
    for method, (size, a_round, question) in measured.items():
        figures = [size / 1e3, a_round * 1e6, a_round / measured["streaming"][1], question * 1e3]
        yield [f"{shape[0]} x {shape[1]}", method, *(f"{figure:,.1f}" for figure in figures)]


if __name__ == "__main__":
    about = (
        "# What each method costs\n\n`python -m experiments.benchmarks.methods`\n\n"
        f"Two arms, rank {RANK}, float32, on {os.cpu_count()} {platform.machine()} cores with JAX "
        f"{jax.__version__} ({jax.default_backend()}). A round's time is that of a `rollout` of "
        f"{ROUNDS:,} from a new state, which includes `gram`'s refits. Compilation is left out.\n\n"
    )
    table = markdown(HEADER, [row for shape in SHAPES for row in rows(shape)])
    write_text(page_of(__file__), about + table)
