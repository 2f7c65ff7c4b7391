"""From a study's arguments to its runs, and to the rows that they fill."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.checks import check_choice, check_finite, check_shape
from .._core.pytree import STATIC, pytree
from .._inference.estimate import Estimate
from .._inference.fits import Ranks, checked_ranks, fit_arms, value_from
from .._inference.joint import Functional
from .._online.init import BUILT_IN, init
from .._online.state import State
from ..environments import Environment, check_environment, reference_targets
from ..estimators._base import Estimator
from ..estimators._debiased.paper import Paper
from ..estimators._debiased.projection import FORMS
from .folder import describe
from .replication import Run
from .start import explored_start, true_rank

Methods = str | Estimator | Sequence[str] | Mapping[str, Mapping[str, Any] | Estimator | State]
Targets = Mapping[str, ArrayLike] | ArrayLike | None

ENVIRONMENT_SETTINGS = ("sigma", "intercepts")


@pytree
class Questions:
    """A study's measure: each arm's targets, arm 1 minus arm 0 on the first, and the value."""

    targets: Float[Array, "arms targets rows columns"] | Any
    ranks: Ranks
    form: str = field(metadata=STATIC)

    def __call__(self, state: State) -> Estimate:
        fitted = fit_arms(state, self.ranks)
        answers = jax.vmap(partial(fitted.target, form=self.form))(
            jnp.arange(len(self.targets))[:, None], self.targets
        )
        parts = [answers, value_from(state, fitted)]
        if not state.shared:
            # Each arm may have a first target of its own.
            arms, firsts = np.array([1, 0]), jnp.stack([self.targets[1, 0], -self.targets[0, 0]])
            variance = fitted.variance(Functional(arms, firsts), self.form)
            parts.insert(
                1, fitted.estimate(arms, answers.value[1, 0] - answers.value[0, 0], variance)
            )
        return jax.tree.map(lambda *leaves: jnp.concatenate([x.ravel() for x in leaves]), *parts)


class Design(NamedTuple):
    """The runs of a study. Its cells go by run, then by horizon, then by question."""

    environments: list[Environment]
    runs: list[Run]
    cells: list[dict[str, Any]]


def named_methods(methods: Methods) -> dict[str, Mapping[str, Any] | State]:
    """Each method's label, with its keywords for `init` or its state."""
    methods = [methods] if isinstance(methods, str) else methods
    if isinstance(methods, Estimator):
        methods = {type(methods).__name__.lower(): methods}
    named = dict(methods) if isinstance(methods, Mapping) else {name: {} for name in methods}
    if not named or not all(isinstance(name, str) for name in named):
        raise ValueError(
            "methods must be a name, some names, or a mapping from labels to settings."
        )
    named = {k: {"method": v} if isinstance(v, Estimator) else v for k, v in named.items()}
    # A live state may be packed. Rebuilding it gives the fields that a study's folder describes.
    named = {k: replace(v) if isinstance(v, State) else v for k, v in named.items()}
    return named  # pyright: ignore[reportReturnType]


def named_targets(targets: Targets, environment: Environment) -> dict[str, np.ndarray]:
    """Each target's name, with one matrix for each arm."""
    shape = jnp.shape(environment.matrices)
    if targets is None:
        targets = reference_targets(environment)
    if not isinstance(targets, Mapping):
        matrices = np.asarray(targets, float)
        check_shape("targets", matrices, (..., *shape[1:]))
        targets = {f"T{i + 1}": T for i, T in enumerate(matrices.reshape(-1, *shape[1:]))}
    if not targets or targets.keys() & {"difference", "value"}:
        raise ValueError('targets needs at least one name, and none of "difference" and "value".')
    named = {name: np.asarray(target, float) for name, target in targets.items()}
    for name, target in named.items():
        check_shape(f"target {name}", target, shape if target.ndim == 3 else shape[1:])
        check_finite(f"target {name}", target)
    return {name: np.broadcast_to(target, shape) for name, target in named.items()}


def design(
    environment: Environment,
    methods: Mapping[str, Mapping[str, Any] | State],
    targets: Mapping[str, np.ndarray],
    grid: Mapping[str, Sequence[Any]],
    shared: Mapping[str, Any],
    steps: Sequence[int],
    seed: int,
) -> Design:
    """One run for each method at each point of the grid."""
    for name, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise ValueError(f"grid's {name} must be a list of values, but is {values!r}.")
    world_grid = {name: grid[name] for name in grid if name in ENVIRONMENT_SETTINGS}
    method_grid = {name: grid[name] for name in grid if name not in world_grid}
    stacked = np.stack(list(targets.values()), axis=1)
    result = Design([], [], [])
    for index, world_point in enumerate(_points(world_grid)):
        world = replace(environment, **world_point)
        check_environment(world)
        result.environments.append(world)
        truths = _truths(world, targets)
        nuclear = cache(lambda world=world: explored_start(world, seed=seed))
        for (label, method), point in itertools.product(methods.items(), _points(method_grid)):
            if isinstance(method, State) and point:
                raise ValueError(
                    f"A grid over {', '.join(point)} needs {label}'s settings, not its state."
                )
            given = {"state": method} if isinstance(method, State) else {"method": label, **method}
            state, questions = _prepare(world, stacked, nuclear, **{**shared, **given, **point})
            result.runs.append(Run(state, np.int32(index), questions))
            epsilon = getattr(state.policy, "epsilon", None)
            about = {"epsilon": epsilon, "sigma": world.sigma, **world_point, **point}
            result.cells.extend(
                {"method": label, "steps": horizon, **describe(about), **truth}
                for horizon in steps
                for truth in truths
            )
    return result


def _points(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]


def _prepare(
    environment: Environment,
    stacked: np.ndarray,
    nuclear: Any,
    /,
    state: State | None = None,
    start: Any = None,
    rank: int | None = None,
    inference_rank: Any = None,
    variance: str = "tangent",
    **options: Any,
) -> tuple[State, Questions]:
    check_choice("variance", variance, FORMS)
    if state is None:
        (count, rows, columns), arms = environment.matrices.shape, environment.arms
        known = init.__kwdefaults__ or {}
        for name in options:
            check_choice("a method's setting", name, (*known, "rank", "inference_rank", "variance"))
        if start is None:
            start = (
                "nuclear"
                if options["method"] == "paper" or isinstance(options["method"], Paper)
                else "cold"
            )
        rank = true_rank(environment) if rank is None else rank
        options = {"arms": arms, "dtype": jnp.asarray(environment.matrices).dtype, **options}
        if options["method"] == "newton":
            options = {"link": environment.link, "shared": count == 1} | options
        if isinstance(start, str):
            check_choice("start", start, ("nuclear", "cold"))
            start = nuclear() if start == "nuclear" else None
        state = init((rows, columns), rank, start=start, **options)
    _check_link(state, environment)
    ranks = checked_ranks(inference_rank, state)
    return state, Questions(stacked.astype(state.dtype), ranks, variance)


def _check_link(state: State, environment: Environment) -> None:
    """Under another link a method estimates other matrices, so its coverage would mean nothing."""
    true, fitted = environment.link or "identity", getattr(state.estimator, "link", "identity")
    if isinstance(state.estimator, BUILT_IN) and fitted != true:
        raise ValueError(
            f"The environment's link is {true}, but {type(state.estimator).__name__} fits the "
            f'{fitted} link. Use method="newton", which takes the environment\'s.'
        )


def _truths(environment: Environment, targets: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    truths = [
        {"arm": arm, "target": name, "truth": float(np.sum(matrix * target[arm]))}
        for arm, matrix in enumerate(np.asarray(environment.matrices, float))
        for name, target in targets.items()
    ]
    if len(environment.matrices) > 1:
        gap = truths[len(targets)]["truth"] - truths[0]["truth"]
        truths.append({"arm": 1, "target": "difference", "truth": gap})
    return [*truths, {"arm": None, "target": "value", "truth": float(environment.optimal_value())}]
