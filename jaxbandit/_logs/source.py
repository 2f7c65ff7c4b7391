"""From the columns that a format gives to batches of labels and numbers, yet to be checked."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .columns import Options, find_entries
from .frames import as_numbers, as_vector, rows_of, type_of
from .labels import DOUBTFUL_MARKS, spelt, tidy
from .numerals import are_labels, decimal_marks

NUMBERS_IN_A_BATCH = 1_500_000
"""Not a power of two, whose strides would make the columns evict each other from the cache."""

SAMPLED_ROWS = 2000
"""How much of a column's top shows whether it holds numbers."""

SAMPLED_CELLS = 100_000
"""How much of a table's top shows which decimal mark it uses."""


class Coded(NamedTuple):
    """A column of labels: its different values, and which of them stands in each row."""

    levels: Sequence[str]
    """A missing value is empty."""
    codes: Int[np.ndarray, " n"]


class Piece(NamedTuple):
    """Consecutive rows as they are written, with each column in any library's type."""

    columns: Sequence[Any]
    overflowing: Bool[np.ndarray, " n"] | bool = False
    """Whether the row has more cells than the header."""


class Cells(NamedTuple):
    """Consecutive rows. Among numbers, an empty cell is NaN and any other non-number infinite."""

    rows: Int[np.ndarray, " n"]
    """Counted from 1 below the header."""
    labels: list[Coded]
    numbers: Float[np.ndarray, "n numbers"]
    entries: Float[np.ndarray, "n entries"]
    overflowing: Bool[np.ndarray, " n"]


class Cell(NamedTuple):
    """One cell, for a message."""

    place: str
    text: str


class Table:
    """An opened log. A format supplies `pieces`. Columns go by their positions in `header`."""

    index: Any = None
    """The rows' pandas index, if they have one."""
    typed = True
    """Whether a column has a type, so that one of strings is meant as text."""
    has_empty_rows = True
    """Whether a row with nothing in the columns in use is only spacing."""

    def __init__(self, header: Iterable[object], options: Options) -> None:
        self.header = [tidy(str(name)) for name in header]
        rows, columns, self._entries = find_entries(self.header, options)
        self.labels = rows, columns

    def pieces(self, positions: Sequence[int], length: int) -> Generator[Piece]:
        """These columns, from the top and `length` rows at a time."""
        raise NotImplementedError

    def label(self, cell: object) -> str:
        return spelt(cell)

    def numbers(self, column: Any, mark: str | None) -> Float[np.ndarray, "n ..."]:
        cells = as_vector(column)
        return cells if cells.dtype == np.float32 else as_numbers(cells, mark)

    def hold_text(self, positions: Sequence[int]) -> dict[int, bool]:
        """Whether each of these columns holds labels or dates, and not numbers."""
        found, tops = dict[int, bool](), {position: list[str]() for position in positions}
        for piece in self.pieces(list(tops), SAMPLED_ROWS) if tops else ():
            for (position, top), column in zip(tops.items(), piece.columns, strict=True):
                if len(top) < SAMPLED_ROWS:
                    cells = as_vector(column).ravel()
                    top += [t for t in map(spelt, cells) if t and t.lower() not in DOUBTFUL_MARKS]
                    strings = self.typed and any(isinstance(cell, str | bytes) for cell in cells)
                    categories = type_of(column).startswith(("categor", "enum", "dictionary"))
                    found[position] = categories or are_labels(top, strings)
            if min(map(len, tops.values())) >= SAMPLED_ROWS:
                break
        return dict.fromkeys(tops, False) | found

    def cells(self, labels: Sequence[int], numbers: Sequence[int], length: int) -> Generator[Cells]:
        """These columns and the contexts' entries, `length` rows at a time."""
        self._used, marks = [*labels, *numbers, *self._entries], None
        for rows, kept, (columns, overflowing) in self._filled(length):
            written = columns[len(labels) :]
            marks = marks or self._marks(written, self._used[len(labels) :])
            values = [self.numbers(*pair)[kept] for pair in zip(written, marks, strict=True)]
            yield Cells(
                rows,
                [self._coded(as_vector(column)[kept]) for column in columns[: len(labels)]],
                _side_by_side(values[: len(numbers)], len(rows)).astype(np.float64),
                _side_by_side(values[len(numbers) :], len(rows)),
                np.broadcast_to(overflowing, len(columns[0]))[kept],
            )

    def cell(self, row: int, position: int) -> Cell:
        """A cell that `cells` gave, read again. The entries come after the header."""
        entry, within = position - len(self.header), 0
        if entry >= 0:
            one_array = len(self._entries) == 1
            position, within = (self._entries[0], entry) if one_array else (self._entries[entry], 0)
        pieces = self._filled(batch_length(len(self.labels[0]) * len(self.labels[1])))
        rows, kept, piece = next(found for found in pieces if row in found[0])
        values = as_vector(piece.columns[self._used.index(position)])[kept][row - rows[0], ...]
        suffix = str(list(divmod(within, len(self.labels[1])))) if values.ndim == 2 else ""
        value = values.flat[within]
        return Cell(place(row, self.header[position] + suffix), "" if _blank(value) else str(value))

    def _filled(self, length: int) -> Generator[tuple[np.ndarray, np.ndarray | slice, Piece]]:
        """Each piece, after the numbers of its rows that are not empty and their places in it."""
        seen = 0
        for piece in self.pieces(self._used, length):
            places = np.arange(len(piece.columns[0]))
            empty = places if self.has_empty_rows else places[:0]
            for column in piece.columns:
                if len(empty):
                    empty = empty[_blanks(as_vector(column)[empty])]
            if count := len(places) - len(empty):
                kept = np.delete(places, empty) if len(empty) else slice(None)
                yield np.arange(count) + seen + 1, kept, piece
                seen += count

    def _marks(self, columns: Sequence[Any], positions: Sequence[int]) -> list[str | None]:
        """The decimal marks of columns that must hold numbers, or text that spells them."""
        length = max(20, SAMPLED_CELLS // max(len(columns), 1))
        tops = [as_vector(rows_of(column, 0, length)) for column in columns]
        for position, top in zip(positions, tops, strict=True):
            if top.dtype.kind in "cmM" or top.dtype.names:
                raise ValueError(
                    f"{self.header[position]!r} holds {top.dtype}. Convert it with .astype(float)."
                )
        return decimal_marks([top if top.dtype.kind in "OUT" else () for top in tops])

    def _coded(self, cells: np.ndarray) -> Coded:
        levels, codes = _factorised(cells)
        return Coded([self.label(level) for level in levels], codes)


def _factorised(cells: np.ndarray) -> tuple[Iterable[Any], Int[np.ndarray, " n"]]:
    if cells.dtype.kind not in "OT":
        return np.unique(cells.ravel(), return_inverse=True)
    # Objects need not be sortable, and equal ones, such as 1 and True, need not be spelt alike.
    levels: dict[str, int] = {}
    texts: Any = (cell if isinstance(cell, str) else spelt(cell) for cell in cells.flat)
    return levels, np.fromiter((levels.setdefault(text, len(levels)) for text in texts), int)


def _blank(cell: object) -> bool:
    return not (cell.strip() if isinstance(cell, str) else spelt(cell))


def _blanks(cells: np.ndarray) -> Bool[np.ndarray, " n"]:
    levels, codes = _factorised(cells)
    return np.array([_blank(level) for level in levels], bool)[codes]


def _side_by_side(columns: Sequence[np.ndarray], count: int) -> Float[np.ndarray, "n _"]:
    if len(columns) == 1:
        return columns[0].reshape(count, -1)
    return np.array([column.ravel() for column in columns]).reshape(-1, count).T.copy()


class Codebook:
    """Numbers the labels of a column in the order in which they first appear."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def add(self, column: Coded) -> Int[np.ndarray, " n"]:
        """Each row's code in a column, or -1 where its label is missing."""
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
