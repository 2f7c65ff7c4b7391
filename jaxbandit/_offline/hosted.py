"""The fit of an online method, as an analysis asks it: NumPy's arrays in, and NumPy's out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax

from .._core.arrays import float64_on_cpu
from .._core.compilation import compiled
from .._inference.joint import Arms, Functional, IndependentArms, JointFit

_variance = compiled(IndependentArms.variance)
_entry_variances = compiled(IndependentArms.entry_variances)
_estimates = compiled(lambda arms: (arms.matrices, arms.coefficients))


@dataclass(frozen=True, eq=False)
class Hosted(JointFit):
    """Independent arms, whose variances are computed in double precision on the CPU."""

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

    def _call(self, function: Any, *arguments: Any) -> Any:
        with float64_on_cpu():
            return jax.device_get(function(self.arms, *arguments))
