"""Logs for the tests."""

import os
from pathlib import Path

import numpy as np
import pytest

from jaxbandit._logs.example import play

SHAPE = (4, 3)


def public_data(name):
    folder = os.environ.get("JAXBANDIT_DATA")
    if not folder or not (Path(folder) / name).exists():
        pytest.skip(f"JAXBANDIT_DATA does not name a folder that holds {name}")
    return Path(folder) / name


def planted(rank=1, arms=2, shape=SHAPE):
    generator = np.random.default_rng(rank)
    left, right = (np.linalg.qr(generator.normal(size=(arms, n, rank))).Q for n in shape)
    return left @ right.mT


def simulate(seed=0, rounds=2000, matrices=None, sigma=0.5, epsilon=lambda t: 0.3, mean=1.0):
    """Arrays of an adaptive log. Arm a's intercept is a / 4, and contexts share a common factor."""
    generator = np.random.default_rng(seed)
    matrices = planted() if matrices is None else matrices
    contexts = generator.normal(size=(rounds, *matrices.shape[1:]))
    contexts += mean * (1 + 0.5 * generator.normal(size=(rounds, 1, 1)))
    means = np.einsum("aij,nij->na", matrices, contexts) + np.arange(len(matrices)) / 4
    spread = sigma(contexts)[:, None] if callable(sigma) else sigma
    return play(contexts, means + spread * generator.normal(size=means.shape), epsilon, generator)


def columns(arrays):
    """A log's arrays as a table's columns."""
    table = {name: arrays[name] for name in ("action", "reward", "propensity")}
    contexts = arrays["context"]
    return table | {f"x.{i}.{j}": contexts[:, i, j] for i, j in np.ndindex(contexts.shape[1:])}


def cells(arrays):
    """The same as lines of text cells, header first."""
    table = columns(arrays)
    return [
        list(table),
        *([str(cell) for cell in row] for row in zip(*table.values(), strict=True)),
    ]


def text(lines, separator=","):
    return "".join(separator.join(line) + "\n" for line in lines)
