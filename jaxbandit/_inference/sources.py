"""What a question is asked of: a state, an analysis or a live experiment."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Float

from .._core.arrays import namespace
from .._core.checks import check_finite, is_traced
from .._core.compilation import compiled
from .._model import Model
from .._online.inputs import floats
from .._online.state import State
from .diagnosis import Diagnosis, diagnosis_from
from .fits import Rank, checked_arms, checked_ranks, evaluated, fit_arms
from .joint import Arms, JointFit

Question = Callable[..., Any]
"""A function of a `JointFit`, the places of some arms in it, and further arguments."""


class Source(Protocol):
    """Where the fits come from, and how the user's arms, contexts and covariates are named."""

    @property
    def model(self) -> Model: ...

    @property
    def has_intercept(self) -> bool: ...

    @property
    def reward_range(self) -> tuple[float, float]: ...

    @property
    def targets(self) -> Float[Any, "targets rows columns"] | None:
        """Those that can be asked for by their index."""
        ...

    def fitted(
        self, arm: Any, baseline: Any, rank: Rank, low: bool = False
    ) -> tuple[JointFit, Arms]:
        """The fit, and the places of these arms in it. If `low`, it has a rank in any case."""
        ...

    def matrices(self, name: str, given: Any) -> Float[Any, "*stack rows columns"]:
        """Contexts or targets, checked."""
        ...

    def covariates(self, given: Any) -> Float[Any, "*stack count"]:
        """Covariates, checked, and measured as the fit measures them."""
        ...

    def answer(
        self, question: Question, fitted: tuple[JointFit, Arms], *arrays: Any, **options: Any
    ) -> Any: ...

    def ranks(self) -> Any:
        """Those that the data bear."""
        ...

    def diagnosis(self, rank: Rank) -> Diagnosis: ...


def source_of(given: Any) -> Source:
    if isinstance(given, State):
        return OfState(given)
    if (source := getattr(given, "_source", None)) is None:
        raise ValueError(
            "A question takes a State, an Analysis or an Experiment first, but was given "
            f"a {type(given).__name__}. For a log or a folder, ask analyze(log)."
        )
    return source


class OfState(NamedTuple):
    """A state's arms are numbered from 0. All of this works under `jit`, `vmap` and `grad`."""

    state: State

    @property
    def model(self) -> Model:
        return self.state.model

    @property
    def has_intercept(self) -> bool:
        return bool(self.state.estimator.intercept)

    @property
    def reward_range(self) -> tuple[float, float]:
        return self.state.estimator.reward_range

    @property
    def targets(self) -> Float[Any, "targets rows columns"] | None:
        return self.state.estimator.targets

    def fitted(
        self, arm: Any, baseline: Any, rank: Rank, low: bool = False
    ) -> tuple[JointFit, Arms]:
        arms = checked_arms(arm, baseline, self.state)
        return fit_arms(self.state, checked_ranks(rank, self.state), arms), np.arange(len(arms))

    def matrices(self, name: str, given: Any) -> Float[Any, "*stack rows columns"]:
        return self._checked(name, given, self.state.shape)

    def covariates(self, given: Any) -> Float[Any, "*stack count"]:
        given = np.zeros(0) if given is None else given
        return self._checked("covariates", given, (self.model.covariates,))

    def answer(
        self, question: Question, fitted: tuple[JointFit, Arms], *arrays: Any, **options: Any
    ) -> Any:
        fit, arms = fitted
        if namespace(fit) is not np:
            return _answer(question, len(arms), tuple(options.items()), fit, *arrays)
        with np.errstate(all="ignore"):  # The fit was made by NumPy, so nothing need be compiled.
            found = question(fit, arms, *jax.device_get(arrays), **options)
        return self._as_arrays(found)

    def ranks(self) -> Any:
        return jax.device_put(fit_arms(self.state, None).ranks)

    def diagnosis(self, rank: Rank) -> Diagnosis:
        return self.about_all(diagnosis_from, rank)

    def about_all(self, question: Callable[[State, Any], Any], rank: Rank) -> Any:
        """A question about the whole experiment. The fit bears only on its status."""
        fixed = jax.lax.stop_gradient(self.state) if is_traced(self.state) else self.state
        fit = fit_arms(fixed, checked_ranks(rank, self.state))
        return self._as_arrays(evaluated(question, self.state, fit))

    def _checked(self, name: str, given: Any, shape: tuple[int, ...]) -> Any:
        values = floats(name, given, (..., *shape), self.state)
        check_finite(name, values)
        return values

    def _as_arrays(self, answer: Any) -> Any:
        """JAX's, of the state's type, if NumPy gave the answer."""

        def narrowed(leaf: Any) -> Any:
            return np.asarray(leaf, self.state.dtype if np.result_type(leaf).kind == "f" else None)

        return (
            answer
            if namespace(answer) is not np
            else jax.device_put(jax.tree.map(narrowed, answer))
        )


@partial(compiled, static_argnums=(0, 1, 2))
def _answer(question: Question, count: int, options: Any, fit: JointFit, *arrays: Any) -> Any:
    return question(fit, np.arange(count), *arrays, **dict(options))
