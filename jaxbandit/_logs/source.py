"""From the columns that a format gives to batches of labels and numbers, yet to be checked."""

from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .columns import Field, Options, find_entries
from .frames import as_numbers, as_vector, rows_of, type_of
from .labels import DOUBTFUL_MARKS, spelt, tidy
from .numerals import are_labels, decimal_marks

NUMBERS_IN_A_BATCH = 1_500_000
"""Not a power of two, whose strides would make the columns evict each other from the cache."""

SAMPLED_ROWS = 2000
"""How much of a column's top shows whether it holds numbers."""

SAMPLED_CELLS = 100_000
"""How much of a table's top shows which decimal mark it uses."""

Labels = np.ndarray
"""A tidy string for each row, which is empty if the value is missing."""


class Codebook(dict[str, int]):
    """Numbers the labels of a column in the order in which they first appear."""

    def __missing__(self, label: str) -> int:
        return self.setdefault(label, len(self)) if label else -1

    def codes(self, labels: Labels) -> Int[np.ndarray, " n"]:
        """Each label's code, or -1 where it is missing."""
        return np.fromiter(map(self.__getitem__, labels), np.int32)


class Piece(NamedTuple):
    """Consecutive rows as they are written, with each column in any library's type."""

    columns: Sequence[Any]
    overflowing: Bool[np.ndarray, " n"] | bool = False
    """Whether the row has more cells than the header."""


class Cells(NamedTuple):
    """Consecutive rows. Among numbers, an empty cell is NaN and any other non-number infinite."""

    rows: Int[np.ndarray, " n"]
    """Counted from 1 below the header."""
    columns: list[np.ndarray]
    """Each field's `Labels` or numbers."""
    entries: Float[np.ndarray, "n entries"]
    overflowing: Bool[np.ndarray, " n"]
    cell: Callable[[int, int], tuple[str, str]]
    """A cell's place and text, by its row here and its column among the fields and entries."""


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
        self.labels, self._entries = find_entries(self.header, options)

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

    def cells(self, fields: Sequence[Field], length: int) -> Generator[Cells]:
        """These fields and the contexts' entries, `length` rows at a time."""
        used, marks, seen = [field.position for field in fields] + self._entries, None, 0
        numeric = [i for i in range(len(used)) if i >= len(fields) or not fields[i].text]
        for columns, overflowing in self.pieces(used, length):
            kept = self._filled_rows(columns)
            overflowing = np.broadcast_to(overflowing, len(columns[0]))[kept]
            if not (count := len(overflowing)):
                continue
            rows, seen = np.arange(count) + seen + 1, seen + count
            marks = marks or self._marks(columns, used, numeric)
            values = [
                self.numbers(column, marks[i])[kept]
                if i in marks
                else _each(self.label, as_vector(column)[kept])
                for i, column in enumerate(columns)
            ]
            own, entries = values[: len(fields)], values[len(fields) :]
            yield Cells(
                rows,
                [x if x.dtype == object else x.astype(np.float64).ravel() for x in own],
                _side_by_side(entries, count),
                overflowing,
                partial(self._cell, rows, kept, columns, used),
            )

    def _filled_rows(self, columns: Sequence[Any]) -> Any:
        """An index for the rows that are more than spacing."""
        empty = np.arange(len(columns[0]) if self.has_empty_rows else 0)
        for column in columns:
            if len(empty):
                empty = empty[_each(_written, as_vector(column)[empty]) == ""]
        return np.delete(np.arange(len(columns[0])), empty) if len(empty) else slice(None)

    def _cell(
        self, rows: Any, kept: Any, columns: Sequence[Any], used: list[int], row: int, column: int
    ) -> tuple[str, str]:
        # The last column may hold all the entries.
        column, entry = min(column, len(used) - 1), max(column - len(used) + 1, 0)
        values = as_vector(columns[column])[kept][row, ...]
        index = np.unravel_index(entry, values.shape) if values.ndim > 1 else ()
        suffix = str([*map(int, index)]) if index else ""
        return place(rows[row], self.header[used[column]] + suffix), _written(values.flat[entry])

    def _marks(self, columns: Sequence[Any], used: list[int], numeric: list[int]) -> dict[int, Any]:
        """The decimal marks of the columns that must hold numbers, or text that spells them."""
        length = max(20, SAMPLED_CELLS // max(len(numeric), 1))
        tops = {i: as_vector(rows_of(columns[i], 0, length)) for i in numeric}
        for i, top in tops.items():
            if top.dtype.kind in "cmM" or top.dtype.names:
                raise ValueError(
                    f"{self.header[used[i]]!r} holds {top.dtype}. Convert it with .astype(float)."
                )
        marks = decimal_marks([top if top.dtype.kind in "OUT" else () for top in tops.values()])
        return dict(zip(numeric, marks, strict=True))


def _each(spell: Callable[[object], str], cells: np.ndarray) -> Labels:
    """Each cell's spelling, worked out once for each different value."""
    if cells.dtype.kind not in "OT":
        levels, codes = np.unique(cells.ravel(), return_inverse=True)
        return np.fromiter(map(spell, levels), object)[codes]
    # Objects need not be sortable, and equal ones, such as 1 and True, need not be spelt alike.
    texts = [cell if type(cell) is str else _written(cell) for cell in cells.ravel().tolist()]
    return np.fromiter(map(cache(spell), texts), object, len(texts))


def _written(cell: object) -> str:
    return cell.strip() if isinstance(cell, str) else spelt(cell)


def _side_by_side(columns: Sequence[np.ndarray], count: int) -> Float[np.ndarray, "n _"]:
    if len(columns) == 1:
        return columns[0].reshape(count, -1)
    return np.array([column.ravel() for column in columns]).reshape(-1, count).T.copy()


def place(row: int, column: str) -> str:
    return f"Data row {row}, column {column!r}"


def batch_length(entries: int) -> int:
    """How many rows to take at once."""
    return max(NUMBERS_IN_A_BATCH // max(entries, 64), 1)
