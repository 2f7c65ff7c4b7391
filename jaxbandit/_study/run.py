"""A coverage study, from its arguments to its table."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import sync_global_devices

from .._core.checks import check_probability
from .._core.files import write_text
from ..environments import Environment, check_environment
from . import folder
from .design import Methods, Targets, design, named_methods, named_targets
from .engine import Engine, checked_indices, checked_steps
from .folder import Replications
from .replication import Outcome
from .results import Study

SECONDS_BETWEEN_FILES = 2


def study(
    environment: Environment,
    methods: Methods,
    *,
    targets: Targets = None,
    steps: int | Sequence[int],
    reps: int | Sequence[int],
    seed: int = 0,
    grid: Mapping[str, Sequence[Any]] | None = None,
    level: float = 0.95,
    out: str | os.PathLike[str] | None = None,
    chunk: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Replicate an experiment, and report how well each method's intervals do.

    Every method and every point of the grid sees the same contexts, so comparisons are paired.

    Args:
        environment: The world.
        methods: A method's name, several names, or a mapping from labels to settings or to states.
        targets: A mapping from names to matrices (one, or one for each arm), or a stack of them.
            The default is `environments.reference_targets`. Every study also reports `difference`
            (arm 1 minus arm 0, on the first target) and `value`.
        steps: The numbers of rounds at which to report, all from one pass.
        reps: How many replications, or which ones. Each depends only on `seed` and its index.
        seed: The seed.
        grid: Lists of values for `sigma`, `intercepts` or any setting. Every combination is run.
        level: The intervals' level.
        out: A folder that keeps replications as they finish. The same call resumes from it.
        chunk: Replications at a time on each core or device. It changes only speed and memory.
        progress: Whether to show progress on standard error.
        **settings: For every method: keywords of `init`, `variance` and `inference_rank` (`infer`'s
            `rank`). `rank` defaults to the true one. `start` may also be `"nuclear"`, the default
            for `"paper"`, or `"cold"`.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> row = jb.study(world, "streaming", steps=2000, reps=2).rows[0]
        >>> row["target"], row["reps"], row["failed"]
        ('T1', 2, 0)
    """
    began = time.perf_counter()
    check_environment(environment)
    check_probability("level", level)
    methods, named = named_methods(methods), named_targets(targets, environment)
    steps, indices, grid = checked_steps(steps), checked_indices(reps), dict(grid or {})
    described = folder.describe(
        {
            "environment": environment,
            "methods": methods,
            "shared": settings,
            "grid": grid,
            "targets": named,
            # Rows follow this order, which a comparison of mappings would not see.
            "order": [list(methods), list(grid), list(named)],
            "steps": steps,
            "seed": seed,
            "level": level,
            "dtype": jax.numpy.asarray(environment.matrices).dtype,
        }
    )
    out = None if out is None else Path(out)
    parts = folder.resume(out, described) if out else []
    missing = np.setdiff1d(indices, [index for part in parts for index in part.indices])
    if jax.process_count() > 1:
        sync_global_devices("every process has read the folder before any writes to it")
    keeper = out if jax.process_index() == 0 else None

    ready, devices = time.perf_counter(), 0
    if out and not len(missing):
        cells = folder.load_study(out).cells
    else:
        environments, runs, cells = design(environment, methods, named, grid, settings, steps, seed)
        engine = Engine(environments, runs, steps, seed, len(missing), chunk)
        if keeper:
            folder.begin(keeper, described, cells, level)
        ready, devices = time.perf_counter(), engine.devices
        for part in _in_batches(engine.run(missing.astype(np.int32), progress)):
            parts.append(part)
            if keeper:
                folder.store(keeper, part)

    result = folder.assemble(
        parts,
        indices,
        cells=cells,
        settings=described,
        level=level,
        seconds_setup=ready - began,
        seconds_run=time.perf_counter() - ready,
        devices=devices,
    )
    if keeper:
        folder.merge(keeper)
        write_text(keeper / "table.csv", result.to_csv())
    return result


def _in_batches(chunks: Iterable[tuple[np.ndarray, list[Outcome]]]) -> Iterator[Replications]:
    """Gather a few seconds' chunks: a folder gets few files, and a kill loses little."""
    batch, since = [], time.monotonic()
    for indices, outcomes in chunks:
        batch.append(_by_row(indices, outcomes))
        if time.monotonic() - since > SECONDS_BETWEEN_FILES:
            yield folder.join(batch)
            batch, since = [], time.monotonic()
    if batch:
        yield folder.join(batch)


def _by_row(indices: np.ndarray, outcomes: list[Outcome]) -> Replications:
    def columns(outcome: Outcome) -> list[np.ndarray]:
        estimate = outcome.measurements
        regret = np.broadcast_to(outcome.regret[..., None], estimate.value.shape)
        parts = (estimate.value, estimate.stderr, estimate.status, regret)
        return [part.reshape(len(indices), -1) for part in parts]

    return Replications(indices, *map(np.hstack, zip(*map(columns, outcomes), strict=True)))
