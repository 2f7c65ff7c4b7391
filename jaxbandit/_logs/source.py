"""What every format gives the reader: a header, and batches of cells that are yet to be checked."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from .labels import Label, spelt

NUMBERS_IN_A_BATCH = 1_500_000
"""Not a power of two, whose strides would make the columns evict each other from the cache."""


class Coded(NamedTuple):
    """A column of labels: its different values, and which of them stands in each row."""

    levels: Sequence[Any]
    codes: Int[np.ndarray, " n"]

    def tidied(self) -> "Coded":
        """The same with each value as a label, which is empty if the value is missing."""
        return Coded([spelt(level) for level in self.levels], self.codes)


class Cells(NamedTuple):
    """Consecutive rows. Among numbers, an empty cell is NaN and any other non-number infinite."""

    rows: Int[np.ndarray, " n"]
    """Counted from 1 below the header."""
    labels: list[Coded]
    numbers: Float[np.ndarray, "n numbers"]
    entries: Float[np.ndarray, "n entries"]
    overflowing: Bool[np.ndarray, " n"]
    """Whether the row has more cells than the header."""


class Cell(NamedTuple):
    """One cell, for a message."""

    place: str
    text: str


class Table(Protocol):
    """An opened log. Columns are given by their positions in `header`."""

    header: list[str]
    labels: tuple[list[Label], list[Label]]
    """Of the contexts' rows and columns."""
    index: Any
    """The rows' pandas index, or None."""

    def holds_text(self, position: int) -> bool:
        """Whether a column holds labels or dates, and not numbers."""
        ...

    def cells(self, labels: Sequence[int], numbers: Sequence[int], length: int) -> Generator[Cells]:
        """These columns and the contexts' entries, `length` rows at a time."""
        ...

    def cell(self, row: int, position: int) -> Cell:
        """A cell that `cells` gave, once that is closed. The entries come after the header."""
        ...


class Codebook:
    """Numbers the labels of a column in the order in which they first appear."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def add(self, column: Coded) -> Int[np.ndarray, " n"]:
        """Each row's code in a tidied column, or -1 where its label is missing."""
        first = np.full(len(column.levels), len(column.codes))
        np.minimum.at(first, column.codes, np.arange(len(column.codes)))
        lookup = np.full(len(first), -1, np.int32)
        for level in np.argsort(first)[: np.sum(first < len(column.codes))].tolist():
            if label := column.levels[level]:
                lookup[level] = self.codes.setdefault(label, len(self.codes))
        return lookup[column.codes]


def place(row: int, column: str) -> str:
    return f"Data row {row}, column {column!r}"


def batch_length(entries: int) -> int:
    """How many rows to take at once."""
    return max(NUMBERS_IN_A_BATCH // max(entries, 64), 1)
