"""What `init` takes as `method`: the built-in methods, and the interface for one of your own."""

from .._core.pytree import STATIC, pytree
from ._base import Estimator, Evidence, Fit, Reliability, Round
from ._debiased.paper import Paper
from ._debiased.streaming import Streaming
from ._least_squares.gram import Gram
from ._newton.newton import Newton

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
    "Streaming",
    "pytree",
]
