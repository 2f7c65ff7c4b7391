"""Which names of features get a row or a column of the matrix. The rest are pooled, as absent."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, reduce
from operator import ior
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .visits import Features, Visit, of_items, of_user

SHAPES = (20, 20), (8, 50), (50, 8)
"""The learner is exact up to 400 entries, and each shape costs a compilation."""

MIN_SHARE = 0.01
"""Of the rounds, that must have a name if it is to get a place."""


class Side(NamedTuple):
    """The user's or the items' part of a context: a 1, then each name's value over its scale."""

    scales: dict[str, float]
    width: int

    def encode(self, rows: Sequence[Features]) -> Float[np.ndarray, "n width"]:
        places = {name: place for place, name in enumerate(self.scales, 1)}
        table = np.zeros((len(rows), self.width))
        for line, features in zip(table, rows, strict=True):
            for name, value in features.items():
                if name in places:
                    line[places[name]] = value / self.scales[name]
        table[:, 0] = 1
        return table


class Census:
    """For the users or the items of some rounds: how many rounds have each name, and its size."""

    def __init__(self, rounds: Sequence[Features], least: float) -> None:
        self.counts = Counter(name for features in rounds for name in features)
        self.common = [name for name, count in self.counts.most_common() if count >= least]
        self._rounds, self.total = rounds, len(rounds)

    def side(self, width: int, scales: dict[str, float] | None = None) -> Side:
        """Some names that have a place already, and then the commonest that there is room for."""
        scales = dict(scales or {})
        for name in [x for x in self.common if x not in scales][: width - 1 - len(scales)]:
            scales[name] = max(abs(features.get(name, 0)) for features in self._rounds)
        return Side(scales, width)


def censuses(visits: Sequence[Visit], least: int = 1) -> list[Census]:
    """Of the users, and of all that was on offer. A common name is in `least` rounds or more."""
    offered = cache(lambda items: reduce(ior, of_items(items), {}))
    sides = [of_user(x.user) for x in visits], [offered(x.items) for x in visits]
    return [Census(side, max(MIN_SHARE * len(visits), least)) for side in sides]


def chosen(found: Sequence[Census]) -> list[Side]:
    """The commonest names, in the shape that leaves out least."""

    def covered(shape: tuple[int, int]) -> int:
        pairs = zip(found, shape, strict=True)
        return sum(x.counts[name] for x, width in pairs for name in x.common[: width - 1])

    return [x.side(width) for x, width in zip(found, max(SHAPES, key=covered), strict=True)]
