"""Which states' rounds are quickest as one kernel: see `_core.compilation.as_one_kernel`."""

from typing import Any

import optax

from ..estimators._debiased.paper import Paper
from ..estimators._debiased.streaming import Streaming
from ..policies import EpsilonGreedy, InverseGap, Softmax, Thompson, Uniform
from ..schedules import Power
from .state import State

POLICIES = (EpsilonGreedy, InverseGap, Softmax, Thompson, Uniform)

MAX_TINY_ENTRIES = 100
"""Up to this size of context, one kernel that takes the rounds singly beats blocks of rounds."""

MAX_KERNEL_ENTRIES = 64 * 64
"""Beyond this, a kernel's plain matrix products lose more than its single call saves."""


def suits_one_kernel(state: State, context: Any, *_: Any) -> bool:
    """Whether the contexts are small, and a round runs only code that a kernel is known to take."""
    if type(state.estimator) not in (Paper, Streaming) or type(state.policy) not in POLICIES:
        return False
    functions = filter(callable, [*vars(state.estimator).values(), *vars(state.policy).values()])
    known = all(function is optax.sgd or type(function) is Power for function in functions)
    return known and context.size <= MAX_KERNEL_ENTRIES


def is_tiny(state: State) -> bool:
    """Whether all of a state's eager rounds, one or many, go through one looping kernel."""
    context = state.memory.previous
    return context.size <= MAX_TINY_ENTRIES and suits_one_kernel(state, context)
