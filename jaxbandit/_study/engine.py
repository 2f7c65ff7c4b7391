"""Run replications in chunks, on every core, device and process."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._core.checks import check_count
from .._core.compilation import cpu_options, precisely
from .._core.keys import key_of
from .._core.progress import progress_bar
from .._core.pytree import as_pytree, take
from .._online.block import block_length
from .._online.state import State
from ..environments import Environment, check_environment
from ..estimators._base import BLOCK
from .replication import (
    Outcome,
    Plan,
    Run,
    begin,
    check_fresh,
    outcomes_of,
    play_on,
    stack,
)

CPU_CHUNK_BYTES = 2**20
"""A CPU is quickest while a chunk's contexts and states stay in a core's cache."""

MAX_PER_CORE = 32
WORKING_COPIES = 8
"""How many times over a replication's block and state may be alive on an accelerator."""

MAX_UNOPTIMISED_BYTES = 2**25
"""Of all the states that are measured. Below it, optimising costs more than it saves."""

ASSUMED_DEVICE_BYTES = 2**31
"""For an accelerator that does not report its memory."""

BATCHED_LAPACK = re.compile(r'@lapack_.*num_batch_dims = "[1-9]')
"""Such a call, in a user's own function, can deadlock jaxlib 0.10 if two threads make it."""

AXIS = "replications"


def checked_steps(steps: int | Sequence[int]) -> list[int]:
    """The horizons, in order and without repeats."""
    horizons = sorted({check_count("steps", n) for n in np.atleast_1d(steps)})
    if not horizons or horizons[-1] >= 2**31 - BLOCK:
        raise ValueError(f"steps must be one or more numbers below 2^31, but is {steps}.")
    return horizons


def checked_indices(reps: int | Sequence[int]) -> np.ndarray:
    """The replications asked for: the first so many, or exactly these."""
    if np.ndim(reps) == 0:
        return np.arange(check_count("reps", reps), dtype=np.int32)
    check_count("the number of reps", np.size(reps))
    return np.array([check_count("each of reps", i, least=0) for i in np.ravel(reps)], np.int32)


class Engine:
    """Several runs, compiled once, ready to be replicated."""

    def __init__(
        self,
        environments: Sequence[Environment],
        runs: Sequence[Run],
        steps: Sequence[int],
        seed: int,
        count: int,
        chunk: int | None = None,
    ) -> None:
        for environment in environments:
            check_environment(environment)
        members: dict[Any, list[int]] = {}
        for position, run in enumerate(runs):
            check_fresh(run.state, environments[0])
            leaves, structure = jax.tree.flatten(run)
            kind = (structure, *((jnp.shape(x), jnp.result_type(x)) for x in leaves))
            members.setdefault(kind, []).append(position)
        self.members = list(members.values())
        groups = [stack([runs[position] for position in group]) for group in self.members]
        plan = Plan(stack(environments), groups, key_of(seed))
        self.spans = np.array([[0, *steps[:-1]], steps], np.int32).T

        shares = math.ceil(count / jax.process_count())
        devices = jax.local_devices()[:shares]
        self.devices = min(count, jax.device_count())
        on_cpu = devices[0].platform == "cpu"
        self.threads = max(1, _cores() // len(devices)) if on_cpu else 1
        width = _width(runs, devices[0]) if chunk is None else check_count("chunk", chunk)
        # Chunks are made equal, so that the last one is not mostly padding.
        workers = len(devices) * self.threads
        each = math.ceil(shares / (workers * math.ceil(shares / (workers * width))))
        # Hosts differ in cores, devices and memory, but must deal the replications out alike.
        self.share = int(from_every_process(np.array([each * len(devices)], np.int32)).min())
        self.size = math.ceil(self.share / len(devices)) * len(devices)

        mesh = Mesh(np.array(devices), (AXIS,))
        self.sharding = NamedSharding(mesh, PartitionSpec(AXIS))
        self.plan = jax.device_put(plan, NamedSharding(mesh, PartitionSpec()))
        self._compile(mesh, count * len(steps) * _bytes(runs) > MAX_UNOPTIMISED_BYTES)

    def _compile(self, mesh: Mesh, measured_often: bool) -> None:
        """Rounds and measurements compile side by side, each with its own effort."""
        on_cpu = mesh.devices.flat[0].platform == "cpu"
        start, play, ask = _programs(mesh, on_cpu, measured_often)
        indices = jax.device_put(np.zeros(self.size, np.int32), self.sharding)
        self.fresh = start(self.plan, indices)
        with ThreadPoolExecutor(1) as pool:
            playing = play.trace(self.plan, indices, self.fresh, self.spans[0])
            compiling = pool.submit(playing.lower().compile)
            asking = ask.trace(self.plan, self.fresh)
            self.ask, self.play = asking.lower().compile(), compiling.result()
        if self.threads > 1 and (_may_deadlock(playing) or _may_deadlock(asking)):
            self.threads = 1

    def run(
        self, indices: np.ndarray, progress: bool = False
    ) -> Iterator[tuple[np.ndarray, list[Outcome]]]:
        """Chunks of replications in order: each run's outcomes, shaped (replications, horizons)."""
        processes, me = jax.process_count(), jax.process_index()
        stride = self.share * processes
        waves = [indices[start : start + stride] for start in range(0, len(indices), stride)]

        def my_share(wave: np.ndarray) -> Any:
            mine = np.resize(np.resize(wave, (processes, self.share))[me], self.size)
            mine, so_far, outcomes = jax.device_put(mine, self.sharding), self.fresh, []
            for span in self.spans:
                so_far = self.play(self.plan, mine, so_far, span)
                outcomes.append(jax.device_get(self.ask(self.plan, so_far)))
            return jax.tree.map(lambda *horizons: np.stack(horizons, 1)[: self.share], *outcomes)

        pool = ThreadPoolExecutor(self.threads)
        try:
            with progress_bar("Replications", len(indices), progress and me == 0) as advance:
                for wave, groups in zip(waves, pool.map(my_share, waves), strict=True):
                    groups = from_every_process(groups)
                    outcomes = {
                        position: take(group, np.s_[: len(wave), :, member])
                        for group, positions in zip(groups, self.members, strict=True)
                        for member, position in enumerate(positions)
                    }
                    advance(len(wave))
                    yield wave, [outcomes[position] for position in sorted(outcomes)]
        finally:
            pool.shutdown(cancel_futures=True)


_searched: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


def _may_deadlock(traced: jax.stages.Traced) -> bool:
    """A large program takes a tenth of a second to print, so the answer is remembered."""
    if traced.jaxpr not in _searched:
        _searched[traced.jaxpr] = bool(BATCHED_LAPACK.search(traced.lower().as_text()))
    return _searched[traced.jaxpr]


def from_every_process(arrays: Any) -> Any:
    """Every process's arrays, joined along their first axis. It waits for all the processes.

    JAX's `process_allgather` fails if the hosts have unequal numbers of devices.
    """
    if jax.process_count() == 1:
        return arrays
    firsts = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = Mesh(np.array(firsts), (AXIS,))
    split, whole = NamedSharding(mesh, PartitionSpec(AXIS)), NamedSharding(mesh, PartitionSpec())
    joined = jax.tree.map(partial(jax.make_array_from_process_local_data, split), arrays)
    return jax.device_get(jax.jit(_same, out_shardings=whole)(joined))


def _same(arrays: Any) -> Any:
    return arrays


@cache
def _programs(mesh: Mesh, on_cpu: bool, measured_often: bool) -> list[Any]:
    """`begin`, `play_on` and `outcomes_of`, with each device on its own replications."""

    def program(function: Callable[..., Any], axes: tuple[Any, ...], options: Any) -> Any:
        specs = tuple(PartitionSpec() if axis is None else PartitionSpec(AXIS) for axis in axes)
        sharded = jax.shard_map(
            _for_each(function, axes),
            mesh=mesh,
            in_specs=specs,
            out_specs=PartitionSpec(AXIS),
            check_vma=False,
        )
        return jax.jit(precisely(sharded, on_cpu), compiler_options=options if on_cpu else None)

    return [
        program(begin, (None, 0), cpu_options(False)),
        program(play_on, (None, 0, 0, None), cpu_options(True)),
        program(outcomes_of, (None, 0), cpu_options(measured_often)),
    ]


def _for_each(function: Callable[..., Any], axes: tuple[Any, ...]) -> Callable[..., Any]:
    """`vmap`, except over one replication: products with an axis of 1 are slow on a CPU."""

    @wraps(function)
    def mapped(*arguments: Any) -> Any:
        if len(jax.tree.leaves(arguments[axes.index(0)])[0]) > 1:
            return jax.vmap(function, axes)(*arguments)
        pairs = zip(arguments, axes, strict=True)
        return take(function(*(x if axis is None else take(x, 0) for x, axis in pairs)), None)

    return mapped


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _bytes(runs: Sequence[Run]) -> int:
    return sum(leaf.nbytes for run in runs for leaf in jax.tree.leaves(run.state))


def _width(runs: Sequence[Run], device: Any) -> int:
    """How many replications one core or accelerator takes at a time."""
    states = [run.state for run in runs]
    size = min(map(block_length, states)) * states[0].memory.previous.nbytes + _bytes(runs)
    if device.platform == "cpu":
        return int(np.clip(CPU_CHUNK_BYTES // size, 1, MAX_PER_CORE))
    memory = device.memory_stats() or {}
    free = memory.get("bytes_limit", ASSUMED_DEVICE_BYTES) - memory.get("bytes_in_use", 0)
    return max(1, free // (WORKING_COPIES * size))


def simulate(
    environment: Environment,
    states: State | Sequence[State],
    measure: Callable[[State], Any],
    *,
    steps: int | Sequence[int],
    reps: int | Sequence[int],
    seed: int = 0,
    chunk: int | None = None,
    progress: bool = True,
) -> Any:
    """Replicate an experiment and measure anything about it: the engine beneath `study`.

    Args:
        environment: The world.
        states: A new state, or several that then see the same contexts and noise.
        measure: A function from a state to any pytree of arrays, which `jit` can trace.
        steps: The numbers of rounds after which to measure.
        reps: How many replications, or which ones. Each depends only on `seed` and its index.
        seed: The seed.
        chunk: Replications at a time on each core or device. It changes only speed and memory.
        progress: Whether to show progress on standard error.

    Returns:
        An `Outcome`, or a list of them, whose NumPy leaves begin with axes (reps, steps).

    Examples:
        >>> world, state = jb.environments.low_rank((8, 6), (1.0, 1.0)), jb.init((8, 6), 2)
        >>> jb.simulate(world, state, jb.learner_estimate, steps=[100, 2000], reps=2).regret.shape
        (2, 2)
    """
    several = [states] if isinstance(states, State) else states
    runs = [Run(state, jnp.int32(0), as_pytree(measure)) for state in several]
    indices = checked_indices(reps)
    engine = Engine([environment], runs, checked_steps(steps), seed, len(indices), chunk)
    chunks = [outcomes for _, outcomes in engine.run(indices, progress)]
    outcomes = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
    return outcomes[0] if isinstance(states, State) else outcomes
