"""What `init` takes as `method`: the built-in methods, and the interface for one of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._core.pytree import STATIC, pytree
from .._numerics.spectral import tangent_dimension
from ._base import Estimator, Evidence, Fit, Reliability, Round, Setup
from ._debiased.paper import Paper
from ._debiased.projection import cut_to_rank
from ._debiased.streaming import Streaming
from ._newton.newton import Gram, Newton

__all__ = [
    "STATIC",
    "Estimator",
    "Evidence",
    "Fit",
    "Gram",
    "Newton",
    "Paper",
    "Reliability",
    "Round",
    "Setup",
    "Streaming",
    "check_estimator",
    "cut_to_rank",
    "pytree",
    "tangent_dimension",
]

if TYPE_CHECKING:
    from .._conformance import check_estimator


def __getattr__(name: str) -> Any:
    """`check_estimator` runs the layers above this one, so it is fetched when it is asked for."""
    if name != "check_estimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("jaxbandit._conformance").check_estimator
