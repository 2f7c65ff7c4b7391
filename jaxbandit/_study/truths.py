"""What a study's estimates aim at. In a world that drifts, that is an average over the rounds."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from ..environments import Environment

KNOTS = np.linspace(0, 1, 17)
"""The shares of a drift at which the optimal value is worked out. Between them it is a line."""


class Truths:
    """Those of one world's targets."""

    def __init__(self, world: Environment, targets: Mapping[str, np.ndarray]) -> None:
        self._world, self._targets = world, targets
        self._value = cache(lambda share: float(world._moved(share).optimal_value()))

    def after(self, rounds: int, half_life: Any) -> list[dict[str, Any]]:
        """Each arm's targets, the difference and the value, under the weights of a half-life."""
        shares, weights = np.zeros(1), np.ones(1)
        if drift := self._world.drift:
            shares = np.asarray(drift.share(np.arange(rounds)), float)
            weights = 0.5 ** (np.arange(rounds)[::-1] / float(half_life or np.inf))
        weights /= weights.sum()
        matrices = np.asarray(self._world._moved(float(weights @ shares)).matrices, float)
        truths = [
            {"arm": arm, "target": name, "truth": float(np.sum(matrix * target[arm]))}
            for arm, matrix in enumerate(matrices)
            for name, target in self._targets.items()
        ]
        if len(matrices) > 1:
            gap = truths[len(self._targets)]["truth"] - truths[0]["truth"]
            truths.append({"arm": 1, "target": "difference", "truth": gap})
        parts = [weights @ np.interp(shares, KNOTS, knot == KNOTS) for knot in KNOTS]
        value = sum(x * self._value(float(knot)) for x, knot in zip(parts, KNOTS, strict=True) if x)
        return [*truths, {"arm": None, "target": "value", "truth": float(value)}]
