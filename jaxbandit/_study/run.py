"""A coverage study, from its arguments to its table."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._core.checks import check_count, check_probability
from .._core.files import write_text
from .._core.keys import check_seed
from .._core.pytree import take
from .._online.init import DEFAULT_METHOD
from . import folder
from .design import Targets, World, checked_grid, checked_world, design, named_targets
from .engine import Engine, checked_indices, checked_steps, from_every_process
from .folder import Replications
from .methods import Methods, named_methods
from .replication import Outcome
from .results import Study

SECONDS_BETWEEN_FILES = 2

REPEATED = 20
"""How many stored replications are run again, to see that other code still gives their numbers."""


def study(
    environment: World,
    methods: Methods = DEFAULT_METHOD,
    *,
    targets: Targets = None,
    steps: int | Sequence[int],
    reps: int | Sequence[int],
    seed: int = 0,
    grid: Mapping[str, Sequence[Any] | Mapping[str, Any]] | None = None,
    level: float = 0.95,
    out: str | os.PathLike[str] | None = None,
    chunk: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Study:
    """Replicate an experiment, and report how well each method's intervals do.

    Every method and every point of the grid sees the same contexts, so comparisons are paired.

    Args:
        environment: The world; or a function that makes one, such as `environments.low_rank`,
            which is given those of the grid's settings and of the others that it takes.
        methods: One, a list, or a mapping from labels. Each is a method's name, an `Estimator`,
            keywords of `init` as in `{"method": "gram", "epsilon": 0.2}`, or a new state.
            The baselines are `"uncorrected"` and `"least_squares"`. The default is `init`'s.
        targets: A mapping from names to matrices (one, or one for each arm), or a stack of them.
            The default is `environments.reference_targets`. Every study also reports `difference`
            (arm 1 minus arm 0, on the first target) and `value`.
        steps: The numbers of rounds at which to report, all from one pass.
        reps: How many replications, or which ones. Each depends only on `seed` and its index.
        seed: The seed.
        grid: For any setting of the world, an estimator or a policy: a list of values, or a mapping
            from labels to values. Every combination is run. A method ignores another's settings.
        level: The intervals' level.
        out: A folder that keeps replications as they finish. The same call resumes from it,
            unless another version of the package wrote it and the numbers have changed since.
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
    made = callable(environment)
    world: Any = None if made else checked_world(environment)
    horizons = _checked(checked_steps, steps, "steps=[1000, 3000]")
    indices = _checked(checked_indices, reps, "reps=1000")
    _checked(partial(check_probability, "level"), level, "level=0.95")
    _checked(check_seed, seed, "seed=0")
    _checked(partial(check_count, "chunk"), 1 if chunk is None else chunk, "chunk=50")
    place = None if out is None else _checked(Path, out, 'out="results"')
    methods, named = named_methods(methods), targets if made else named_targets(targets, world)
    values = checked_grid(grid or {})
    described = folder.describe(
        {
            "environment": environment,
            "methods": methods,
            "shared": settings,
            "grid": grid or {},
            "targets": named,
            # Rows follow this order, which a comparison of mappings would not see.
            "order": [
                list(methods),
                list(values),
                list(named if isinstance(named, Mapping) else []),
            ],
            "steps": horizons,
            "seed": seed,
            "level": level,
            "dtype": jax.numpy.asarray(0.0 if made else world.matrices).dtype,
        }
    )
    parts = folder.resume(place, described) if place else []
    held = np.array([index for part in parts for index in part.indices], np.int32)
    missing = np.setdiff1d(indices, held)
    repeated = held[: REPEATED if place and parts and folder.by_other_code(place) else 0]
    from_every_process(np.zeros(1))  # Every process has read the folder before any writes to it.
    keeper = place if jax.process_index() == 0 else None

    ready, devices = time.perf_counter(), 0
    if place and not len(missing):
        cells = folder.load_study(place).cells
    else:
        plan = design(environment, methods, targets, values, settings, horizons, seed)
        cells, engines = (
            plan.cells,
            [Engine(*x, horizons, seed, len(missing), chunk) for x in plan.alike()],
        )
        if place and len(repeated):
            again = list(_in_batches(_side_by_side(engines, repeated, progress)))
            folder.check_repeated(place, folder.join(parts), folder.join(again))
        if keeper:
            folder.begin(keeper, described, cells, level)
        ready, devices = time.perf_counter(), engines[0].devices
        for part in _in_batches(_side_by_side(engines, missing, progress)):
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


def _checked(check: Callable[[Any], Any], value: Any, example: str) -> Any:
    """What the check gives, or its complaint with an argument that would do."""
    try:
        return check(value)
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else f"{value!r} is of the wrong type."
        raise ValueError(f"{cause} Write, for example, {example}.") from None


def _side_by_side(
    engines: list[Engine], indices: np.ndarray, progress: bool
) -> Iterator[tuple[np.ndarray, list[Outcome]]]:
    """Chunks of replications with every engine's outcomes, although their own chunks differ."""
    streams = [engine.run(indices, progress and engine is engines[0]) for engine in engines]
    held: list[Any] = [None] * len(engines)
    for wave, outcomes in streams[0]:
        for place, stream in enumerate(streams[1:]):
            held[place] = held[place] or next(stream)[1]
            while len(held[place][0].regret) < len(wave):
                held[place] = jax.tree.map(
                    lambda *x: np.concatenate(x), held[place], next(stream)[1]
                )
            outcomes = outcomes + take(held[place], slice(len(wave)))
            held[place] = take(held[place], slice(len(wave), None))
        yield wave, outcomes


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
