"""The methods of a study: what a user may pass for them, the baselines, and their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from jaxtyping import Array

from .._core.pytree import pytree, take
from .._numerics.sides import capped
from .._online.init import BUILT_IN, METHODS, init
from .._online.state import State
from ..estimators._base import Estimator
from ..estimators._debiased.projection import Projection
from ..estimators._debiased.streaming import Streaming
from .labels import text

Method = str | Estimator | State | Mapping[str, Any]
Methods = Method | Sequence[Method] | Mapping[str, Method]

BASELINES = ("uncorrected", "least_squares")
SETTINGS = (*(init.__kwdefaults__ or {}), "rank", "inference_rank", "variance")

EXAMPLES = (
    'as in "streaming", ["paper", MyEstimator()] or '
    '{"greedy": {"method": "gram", "epsilon": 0.01}, "mine": MyEstimator()}'
)


@pytree
class Uncorrected(Streaming):
    """`streaming`'s learner with its bias left in, inside the debiased estimate's intervals."""

    def fit(self, learner: Any, sums: Any, arm: Array, rank: Array | None) -> Projection:
        fit = super().fit(learner, sums, arm, rank)
        return replace(fit, matrix=take(self.matrices(learner), arm))


def named_methods(methods: Methods) -> dict[str, Mapping[str, Any] | State]:
    """Each method's label, with its keywords for `init` or its state."""
    if isinstance(methods, Mapping) and not _is_settings(methods):
        labelled = list(methods.items())
    else:
        several = isinstance(methods, Sequence) and not isinstance(methods, str)
        labelled = [(_label(method), method) for method in (methods if several else [methods])]  # pyright: ignore[reportGeneralTypeIssues]
    labels = [label for label, _ in labelled]
    if not labels or not all(isinstance(label, str) for label in labels):
        raise ValueError(f"methods needs at least one method, and text for labels, {EXAMPLES}.")
    if twice := [x for x, method in labelled if method != x and labels.count(x) > 1]:
        raise ValueError(f"Two methods are both called {twice[0]!r}. Label them, {EXAMPLES}.")
    return {label: _settings(label, method) for label, method in labelled}


def _is_settings(mapping: Mapping[str, Any]) -> bool:
    """Whether it holds one method's keywords, and not labels."""
    return isinstance(mapping.get("method"), str | Estimator) and mapping.keys() <= set(SETTINGS)


def _label(method: Any) -> str:
    if isinstance(method, Mapping) and "method" in method:
        others = ", ".join(f"{key} = {text(x)}" for key, x in method.items() if key != "method")
        return _label(method["method"]) + f" ({others})" * bool(others)
    kind = type(method.estimator if isinstance(method, State) else method)
    name = kind.__name__.lower() if kind in BUILT_IN else kind.__name__
    return method if isinstance(method, str) else name


def _settings(label: str, method: Any) -> Mapping[str, Any] | State:
    if isinstance(method, State):
        return replace(method)  # Rounds may be pending, and a folder describes its fields.
    if isinstance(method, str | Estimator):
        method = {} if isinstance(method, str) and method == label else {"method": method}
    if not isinstance(method, Mapping):
        cure = (
            f"Write {method.__name__}(), with brackets" if isinstance(method, type) else "Give one"
        )
        raise ValueError(
            f"{method!r} is not a method's name, an estimator, its settings or a state. "
            f"{cure}, {EXAMPLES}."
        )
    chosen = method.get("method", label)
    if not isinstance(chosen, Estimator) and chosen not in (*METHODS, *BASELINES):
        names = ", ".join(map(repr, (*METHODS, *BASELINES)))
        raise ValueError(
            f"method must be one of {names}, or your own, but is {chosen!r}. Give it {EXAMPLES}."
        )
    return method


def spelt_out(settings: Mapping[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """The keywords, with a baseline's name replaced by what it stands for."""
    baselines = {
        "uncorrected": {"method": Uncorrected()},
        "least_squares": {"method": "gram", "weight_power": 0.0, "rank": capped(shape, shape)},
    }
    return {**settings, **baselines.get(_label(settings["method"]), {})}


def field_names(part: Any) -> set[str]:
    """The settings of an estimator or a policy, or of the method that has this name."""
    part = {**METHODS, "uncorrected": Streaming}.get(part) if isinstance(part, str) else part
    return (
        {field.name for field in fields(part) if not field.kw_only} if is_dataclass(part) else set()
    )


def at_point(
    settings: Mapping[str, Any], point: Mapping[str, Any], known: set[str]
) -> dict[str, Any]:
    """A method's keywords at a point of the grid. It ignores other methods' fields, the `known`."""
    settings = {**settings, **{name: point[name] for name in point.keys() - known}}
    for part in ("method", "policy"):
        chosen = settings.get(part)
        own = {name: point[name] for name in point.keys() & known & field_names(chosen)}
        if isinstance(chosen, str):
            settings |= own
        elif own:
            settings = {key: x for key, x in settings.items() if key not in own}
            settings[part] = replace(chosen, **own)  # pyright: ignore[reportArgumentType]
    # Without a policy of its own, a method has epsilon-greedy.
    return settings | {name: point[name] for name in point.keys() & {"epsilon"}}
