"""Which states' rounds are quickest as one kernel: see `_core.compilation.as_one_kernel`."""

import math

import optax

from .._core.compilation import OLDER_EMITTERS
from ..estimators._debiased.paper import Paper
from ..estimators._debiased.streaming import Streaming
from ..policies import BUILT_IN as POLICIES
from ..schedules import Power
from .state import State

MAX_TINY_ENTRIES = 100
"""Up to this size of context, one kernel that takes the rounds singly beats blocks of rounds."""

MAX_KERNEL_ENTRIES = 64 * 64
"""Beyond this, a kernel's plain matrix products lose more than its single call saves."""


def suits_one_kernel(state: State) -> bool:
    """Whether the contexts are small, and a round runs only code that a kernel is known to take."""
    if not OLDER_EMITTERS:  # Kernels have been tried on no later jaxlib.
        return False
    if type(state.estimator) not in (Paper, Streaming) or type(state.policy) not in POLICIES:
        return False
    functions = filter(callable, [*vars(state.estimator).values(), *vars(state.policy).values()])
    known = all(function is optax.sgd or type(function) is Power for function in functions)
    return known and math.prod(state.shape) <= MAX_KERNEL_ENTRIES


def is_tiny(state: State) -> bool:
    """Whether a state's eager `update`, `rollout` and `replay` go through a looping kernel."""
    return math.prod(state.shape) <= MAX_TINY_ENTRIES and suits_one_kernel(state)
