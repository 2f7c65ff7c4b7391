"""From a study's arguments to its runs, and to the rows that they fill."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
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
from .._inference.fits import Ranks, checked_ranks, fit_arms
from .._inference.joint import Functional
from .._inference.value import value_from
from .._online.init import BUILT_IN, init
from .._online.state import State
from ..environments import Environment, check_environment, low_rank, reference_targets
from ..estimators._debiased.paper import Paper
from ..estimators._debiased.projection import FORMS
from .folder import describe
from .methods import SETTINGS, at_point, field_names, spelt_out
from .replication import Run
from .start import explored_start, true_rank
from .truths import Truths

World = Environment | Callable[..., Environment]
Targets = Mapping[str, ArrayLike] | ArrayLike | None

ENVIRONMENT_SETTINGS = ("sigma", "intercepts", "link", "contexts", "noise", "available")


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
        parts = [answers, replace(value_from(state, fitted), bounds=answers.bounds)]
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

    def alike(self) -> list[tuple[list[Environment], list[Run]]]:
        """The runs in their order, in groups whose worlds differ only in numbers."""

        def kind(index: int) -> Any:
            leaves, structure = jax.tree.flatten(self.environments[index])
            return structure, list(map(np.shape, leaves))

        groups = (list(x) for _, x in itertools.groupby(range(len(self.environments)), kind))
        return [
            (
                [self.environments[index] for index in group],
                [
                    run._replace(environment=np.int32(group.index(run.environment)))  # pyright: ignore[reportArgumentType]
                    for run in self.runs
                    if run.environment in group
                ],
            )
            for group in groups
        ]


def named_targets(targets: Targets, environment: Environment) -> dict[str, np.ndarray]:
    """Each target's name, with one matrix for each arm."""
    shape = jnp.shape(environment.matrices)
    if targets is None:
        targets = reference_targets(environment)
    if not isinstance(targets, Mapping):
        if isinstance(targets, str) or np.asarray(targets).dtype.kind not in "biuf":
            raise ValueError(f'targets must be matrices, as in {{"trace": np.eye{shape[1:]}}}.')
        matrices = np.asarray(targets, float)
        check_shape("targets", matrices, (..., *shape[1:]))
        targets = {f"T{i + 1}": T for i, T in enumerate(matrices.reshape(-1, *shape[1:]))}
    if not targets or targets.keys() & {"difference", "value"}:
        raise ValueError(
            'targets needs at least one name, and none of "difference" and "value", as in '
            'targets={"trace": np.eye(8, 6)}.'
        )
    named = {name: np.asarray(target, float) for name, target in targets.items()}
    for name, target in named.items():
        check_shape(f"target {name}", target, shape if target.ndim == len(shape) else shape[1:])
        check_finite(f"target {name}", target)
    return {name: np.broadcast_to(target, shape) for name, target in named.items()}


def checked_grid(grid: Any) -> dict[str, list[tuple[Any, Any]]]:
    """Each setting's values, after what the rows will show for them."""
    example = 'as in grid={"sigma": [0.1, 0.5], "epsilon": {"seldom": 0.05, "often": 0.3}}'
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must map settings to their values, {example}.")
    for name, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(list(values)):
            raise ValueError(
                f"grid's {name} must be a list of values, or labelled ones, {example}, but is "
                f"{values!r}."
            )
    return {
        name: list(values.items()) if isinstance(values, Mapping) else [(x, x) for x in values]
        for name, values in grid.items()
    }


def design(
    environment: World,
    methods: Mapping[str, Mapping[str, Any] | State],
    targets: Targets,
    grid: Mapping[str, list[tuple[Any, Any]]],
    shared: Mapping[str, Any],
    steps: Sequence[int],
    seed: int,
) -> Design:
    """One run for each method at each point of the grid."""
    worldly = _world_settings(environment)
    parts = [x for _, x in grid.get("policy", []) + grid.get("method", [])]
    for label, method in methods.items():
        given = {"method": label, **shared, **method} if isinstance(method, Mapping) else {}
        parts += [given.get("method"), given.get("policy")]
    known = set().union(*map(field_names, parts)) - {"targets"}
    for name in grid:
        if name in ("shape", "singular_values") and not callable(environment):
            raise ValueError(
                f"To vary {name}, give a function that makes the world, as in "
                'study(environments.low_rank, ..., grid={"shape": [(8, 6), (20, 20)]}).'
            )
        check_choice(
            "each key of grid", name, tuple(dict.fromkeys([*worldly, *SETTINGS, *sorted(known)]))
        )
    make = environment if callable(environment) else partial(replace, environment)
    fixed = {name: shared[name] for name in shared if name in worldly and callable(environment)}
    shared = {name: value for name, value in shared.items() if name not in fixed}

    result = Design([], [], [])
    for index, (world_labels, world_point) in enumerate(_points(grid, worldly)):
        world = checked_world(make(**fixed | world_point))
        result.environments.append(world)
        named = named_targets(targets, world)
        stacked, truths = np.stack(list(named.values()), axis=1), Truths(world, named)
        nuclear = cache(lambda world=world: explored_start(world, seed=seed))
        points = _points(grid, grid.keys() - set(worldly))
        for (label, method), (labels, point) in itertools.product(methods.items(), points):
            if isinstance(method, State):
                own = field_names(method.estimator) | field_names(method.policy)
                if point.keys() - (known - own):
                    raise ValueError(
                        f"A grid over {', '.join(point)} needs {label}'s settings, not its state, "
                        f'as in {{"{label}": {{"method": "streaming", "intercept": True}}}}.'
                    )
                given = {**shared, "state": method}
            else:
                given = at_point({**shared, "method": label, **method}, point, known)
                given = spelt_out(given, jnp.shape(world.matrices)[1:])
            state, questions = _prepare(world, stacked, nuclear, **given)
            result.runs.append(Run(state, np.int32(index), questions))
            epsilon = getattr(state.policy, "epsilon", None)
            about = describe({"epsilon": epsilon, "sigma": world.sigma, **world_labels, **labels})
            result.cells.extend(
                {"method": label, "steps": horizon, **about, **truth}
                for horizon in steps
                for truth in truths.after(horizon, state.estimator.half_life)
            )
    return result


def checked_world(world: Any) -> Environment:
    if not isinstance(world, Environment):
        raise ValueError(
            "environment must be an Environment, or a function that returns one, as in "
            f"environments.low_rank((8, 6), (1.0, 1.0)), but it gives a {type(world).__name__}."
        )
    check_environment(world)
    return world


def _world_settings(environment: World) -> tuple[str, ...]:
    """The keys of a grid that belong to the world."""
    if not callable(environment):
        return ENVIRONMENT_SETTINGS
    taken = inspect.signature(environment).parameters.values()
    named = [x.name for x in taken if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    if getattr(environment, "func", environment) is low_rank:
        named.remove("rank")  # A study's is the rank that is fitted.
    return *named, *ENVIRONMENT_SETTINGS * any(x.kind == x.VAR_KEYWORD for x in taken)


def _points(grid: Mapping[str, list[tuple[Any, Any]]], names: Any) -> list[Any]:
    """Every combination of these settings: its labels, and its values."""
    names = [name for name in grid if name in names]
    return [
        [{name: pair[part] for name, pair in zip(names, point, strict=True)} for part in (0, 1)]
        for point in itertools.product(*(grid[name] for name in names))
    ]


def _prepare(
    environment: Environment,
    stacked: np.ndarray,
    nuclear: Any,
    /,
    state: State | None = None,
    start: Any = None,
    rank: Any = None,
    inference_rank: Any = None,
    variance: str = "tangent",
    **options: Any,
) -> tuple[State, Questions]:
    check_choice("variance", variance, FORMS)
    if state is None:
        (count, *shape), arms = environment.matrices.shape, environment.arms
        for name in options:
            check_choice("a method's setting", name, SETTINGS)
        if start is None:
            start = (
                "nuclear"
                if options["method"] == "paper" or isinstance(options["method"], Paper)
                else "cold"
            )
        rank = true_rank(environment) if rank is None else rank
        options = {"arms": arms, "dtype": jnp.asarray(environment.matrices).dtype, **options}
        if options["method"] in ("newton", "gram"):
            options = {"link": environment.link, "shared": count == 1} | options
        if isinstance(start, str):
            check_choice("start", start, ("nuclear", "cold"))
            start = nuclear() if start == "nuclear" else None
        state = init(tuple(shape), rank, start=start, **options)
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
