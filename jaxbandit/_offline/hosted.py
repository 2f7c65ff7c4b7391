"""The fit of an online method, as an analysis asks it: NumPy's arrays in, and NumPy's out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax

from .._core.arrays import float64_on_cpu
from .._core.compilation import compiled
from .._inference.fits import checked_ranks, fit_arms
from .._inference.joint import Arms, Functional, IndependentArms, JointFit
from .._online.state import State
from ..estimators._debiased.paper import Paper

_variance = compiled(IndependentArms.variance)
_entry_variances = compiled(IndependentArms.entry_variances)
_discrepancy = compiled(IndependentArms.discrepancy)
_estimates = compiled(lambda arms: (arms.matrices, arms.coefficients))


@dataclass(frozen=True, eq=False)
class Hosted(JointFit):
    """Independent arms, whose variances are computed in double precision on the CPU."""

    state: State
    arms: IndependentArms
    status: Any
    level_status: Any = None

    @cached_property
    def matrices(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._call(_estimates)[0]

    @cached_property
    def coefficients(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self._call(_estimates)[1]

    def variance(self, functional: Functional, form: str = "tangent") -> Any:
        return self._call(_variance, functional)

    def entry_variances(self, arms: Arms) -> Any:
        return self._call(_entry_variances, arms)

    @property
    def ranks(self) -> Any:
        return self.arms.ranks

    @property
    def sample_sizes(self) -> Any:
        return self.arms.sample_sizes

    def at_rank(self, rank: Any) -> Self:
        """The fit of the same rounds under another word on the rank."""
        return replace(self, arms=fitted_on_host(self.state, rank))

    def discrepancy(self, arms: Arms) -> tuple[Any, Any]:
        return self._call(_discrepancy, arms)

    def _call(self, function: Any, *arguments: Any) -> Any:
        with float64_on_cpu():
            return jax.device_get(function(self.arms, *arguments))


@float64_on_cpu()
def fitted_on_host(state: State, rank: Any) -> IndependentArms:
    """With no word on the rank, none is assumed. Only `paper` always cuts, as was published."""
    arms: Any = fit_arms(state, checked_ranks("auto" if rank is None else rank, state))
    if rank is None and not isinstance(state.estimator, Paper):
        arms = replace(arms, fits=arms.fits.unassuming())
    return jax.device_get(arms)
