"""Laws for contexts and noise, in NumPy, so that no world needs a compilation of its own."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from .. import kinds

Law = Callable[[Generator, tuple[int, ...]], np.ndarray]
"""From a generator and a size, whose first axis is the rounds."""


def normal(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    return generator.standard_normal(size, np.float32)


def skewed(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    return generator.exponential(size=size) - 1


def heavy(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    return generator.standard_t(3, size) / 3**0.5


def signs(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    return generator.choice([-1, 1], size)


def lasting(correlation: float, shared: bool = False) -> Law:
    """Normal draws with this autocorrelation. If `shared`, all arms have the same."""

    def draw(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
        shocks = normal(generator, (size[0], 1) if shared else size) * (1 - correlation**2) ** 0.5
        return np.broadcast_to(lfilter([1], [1, -correlation], shocks, axis=0), size)

    return draw


def personal(person: Callable[[np.ndarray], np.ndarray], share: float, law: Law = normal) -> Law:
    """This share of the variance belongs to the person, who is a function of the round."""

    def draw(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
        habits = law(generator, size)[person(np.arange(size[0]))]
        return share**0.5 * habits + (1 - share) ** 0.5 * law(generator, size)

    return draw


def sparse(share: float) -> Law:
    return lambda g, size: normal(g, size) * (g.random(size) < share) / share**0.5


def cell(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """One cell is 1, as when a user's id meets an item's."""
    entries = size[1] * size[2]
    return np.eye(entries, dtype=np.float32)[generator.integers(entries, size=size[0])].reshape(
        size
    )


def popular(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """The same, but the k-th id of each side comes in proportion to k^-1.5, as in Zipf's law."""
    shares = np.outer(*(np.arange(1.0, side + 1) ** -1.5 for side in size[1:]))
    cells = generator.choice(shares.size, size[0], p=shares.ravel() / shares.sum())
    return np.eye(shares.size, dtype=np.float32)[cells].reshape(size)


def one_hot(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """With a random sign, and scaled, so that the contexts are isotropic."""
    return cell(generator, size) * signs(generator, (size[0], 1, 1)) * (size[1] * size[2]) ** 0.5


def active(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """Normal entries, times a log-normal level of activity."""
    return normal(generator, size) * np.exp(normal(generator, (size[0], 1, 1)) / 2)


def sensors(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """Neighbouring rows have the correlation 0.3, and neighbouring columns 0.5."""
    left, right = (
        np.linalg.cholesky(rate ** np.abs(np.subtract.outer(range(side), range(side))))
        for side, rate in zip(size[1:], (0.3, 0.5), strict=True)
    )
    return left @ normal(generator, size) @ right.T


def user_by_item(generator: Generator, size: tuple[int, ...]) -> np.ndarray:
    """A user's features times an item's, each after a leading 1."""
    users, items = (np.c_[np.ones(size[0]), normal(generator, (size[0], n - 1))] for n in size[1:])
    return users[:, :, None] * items[:, None, :]


def _digits(shape: tuple[int, ...]) -> np.ndarray:
    from sklearn.datasets import load_digits

    return load_digits().images / 16


def _resampled(load: Callable[[tuple[int, ...]], np.ndarray]) -> Law:
    load = cache(load)
    return lambda generator, size: generator.choice(load(size[1:]), size[0])


serology, images, digits = map(_resampled, (kinds.serology, kinds.images, _digits))


def mixed(generator: Generator, entries: int, law: Law) -> Law:
    """A law after a random mixing of all the entries, with random scales and means."""
    mixing = np.eye(entries) + generator.normal(size=(entries, entries)) / entries**0.5 / 2
    scales, means = np.exp(generator.normal(size=entries) / 3), generator.normal(size=entries)
    return lambda g, size: ((law(g, (size[0], entries)) @ mixing + means) * scales).reshape(size)
