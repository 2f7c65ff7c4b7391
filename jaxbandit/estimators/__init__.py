"""The interface for writing an estimator of your own: pass an instance to `init` as `method`."""

from .._core.pytree import STATIC, pytree
from ._base import Estimator, Evidence, Fit, Reliability, Round

__all__ = ["STATIC", "Estimator", "Evidence", "Fit", "Reliability", "Round", "pytree"]
