"""Which names of features get a row or a column of the matrix. The rest are pooled, as absent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, reduce
from operator import ior

import numpy as np
from jaxtyping import Float

from .visits import LARGEST, MAX_ITEMS, Features, Visit, of_item, of_items, of_user

SHAPES = (8, 8), (20, 8), (8, 20), (20, 20), (8, 50), (50, 8)
"""The learner is exact up to 400 entries. Each shape costs a compilation, but empty places cost
time and take a share of the prior."""

MIN_SHARE = 0.01
"""Of the rounds, that must have a name if it is to get a place. To change the shape, or to take
another's place, it needs twice this, which keeps chance from doing so again and again."""

Scales = dict[str, tuple[float, float]]
"""Each name's origin and unit."""


class Side:
    """The user's or the items' part of a context: a 1, then each name's value on its scale."""

    def __init__(self, scales: Scales, width: int) -> None:
        self.scales, self.width = scales, width
        self._places = {name: place for place, name in enumerate(scales, 1)}
        spare = [(0, 1)] * (width - 1 - len(scales))
        self._origins, self._units = np.array([(-1, 1), *scales.values(), *spare], float).T
        self._item = lru_cache(2 * MAX_ITEMS)(lambda line: self.encode([of_item(line)]).tobytes())

    def encode(self, rows: Sequence[Features]) -> Float[np.ndarray, "n width"]:
        table = np.zeros((len(rows), self.width))
        for row, features in enumerate(rows):
            for name in features.keys() & self._places.keys():
                table[row, self._places[name]] = features[name]
        return (table - self._origins) / self._units

    def offered(self, items: bytes) -> Float[np.ndarray, "items width"]:
        """The same for a visit's items, most of which have been on offer before."""
        return np.frombuffer(b"".join(map(self._item, items.split(b"\n")))).reshape(-1, self.width)


class Census:
    """For the users or the items of some rounds: how many rounds have each name, and its size."""

    def __init__(self, rounds: Sequence[Features], each: Sequence[Features], least: float) -> None:
        """`each` has the users or the items one by one."""
        self.counts = Counter(name for features in rounds for name in features)
        self.common = [name for name, count in self.counts.most_common() if count >= least]
        self._rounds, self._each = len(rounds), each

    def weight(self, names: Iterable[str]) -> int:
        """The sightings of those that are clearly common."""
        least = 2 * MIN_SHARE * self._rounds
        return sum(count for name in names if (count := self.counts[name]) >= least)

    def side(self, width: int, scales: Scales | None = None) -> Side:
        """Some names that have a place already, and then the commonest that there is room for."""
        scales = dict(scales or {})
        for name in [x for x in self.common if x not in scales][: width - 1 - len(scales)]:
            scales[name] = _scale([features[name] for features in self._each if name in features])
        return Side(scales, width)


def _scale(values: list[float]) -> tuple[float, float]:
    """From quantiles, so that a wild value stays one. A number that keeps away from 0, as an age
    or a year does, is centred: the learner is slow to tell it from the constant."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9], method="lower").tolist()
    far = 1 / LARGEST < high - low < 2 * abs(middle)
    return (middle, high - low) if far else (0, max(-low, high, 1 / LARGEST))


def censuses(visits: Sequence[Visit], least: int = 1) -> list[Census]:
    """Of the users, and of all that was on offer. A common name is in `least` rounds or more."""
    offered = cache(lambda items: reduce(ior, of_items(items), {}))
    users, offers = [of_user(x.user) for x in visits], [offered(x.items) for x in visits]
    lines = {line for items in {x.items for x in visits} for line in items.split(b"\n")}
    sides = (users, users), (offers, [*map(of_item, lines)])
    return [Census(*side, max(MIN_SHARE * len(visits), least)) for side in sides]


def chosen(found: Sequence[Census]) -> list[Side]:
    """The commonest names, in the first shape that leaves out least."""

    def covered(shape: tuple[int, int]) -> int:
        pairs = zip(found, shape, strict=True)
        return sum(x.weight(x.common[: width - 1]) for x, width in pairs)

    return [x.side(width) for x, width in zip(found, max(SHAPES, key=covered), strict=True)]
