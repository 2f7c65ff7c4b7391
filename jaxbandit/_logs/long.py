"""Long tables, which have one line for each cell of a context."""

import contextlib
from collections.abc import Generator, Sequence
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from .._core.progress import progress_bar
from .columns import Options, check_entries, find_column
from .labels import Label, check_ids, sorted_labels
from .layout import Field
from .source import Cell, Cells, Codebook, Coded, Table, batch_length, place

PEEKS = (4096, 100_000)
"""How many of a table's first lines show whether it is long."""

MAX_PEEKED_COLUMNS = 30


class Pivoted(Table):
    """A long table with one row a round, numbered by its first line, in memory."""

    def __init__(
        self, table: Table, fields: Sequence[Field], options: Options, progress: bool
    ) -> None:
        self._table, self.header = table, table.header
        *self._keys, self._value = (find_column(self.header, "long", n) for n in options.long)
        if len({*self._keys, self._value}) < 4:
            raise ValueError("--long needs four different columns.")
        self.labels: tuple[list[Label], list[Label]] = [], []
        self._load(fields, progress)

    def _load(self, fields: Sequence[Field], progress: bool) -> None:
        labels = [field.position for field in fields if field.text]
        numbers = [field.position for field in fields if not field.text]
        books = [Codebook() for _ in (*self._keys, *labels)]
        # For each round, its first line and what that line holds.
        self._first, lines = np.zeros((0, 1 + len(labels) + len(numbers))), []
        batches = self._table.cells(
            [*self._keys, *labels], [self._value, *numbers], batch_length(0)
        )
        with progress_bar("Reading lines", None, progress) as advance, contextlib.closing(batches):
            for cells in batches:
                codes = np.column_stack(list(map(Codebook.add, books, cells.labels)))
                if cells.overflowing.any():
                    row = cells.rows[cells.overflowing.argmax()]
                    raise ValueError(f"Data row {row} has more cells than the header. Correct it.")
                for line, key in np.argwhere(codes[:, :3] < 0)[:1].tolist():
                    raise ValueError(
                        f"{place(int(cells.rows[line]), self.header[self._keys[key]])}: the cell "
                        "is empty, so the line's value has no place. Correct or remove the line."
                    )
                check_ids(self.header[self._keys[0]], cells.labels[0].levels)
                check_entries(len(books[1].codes) * len(books[2].codes), known=False)
                held = np.column_stack([cells.rows, codes[:, 3:], cells.numbers[:, 1:]])
                self._agree(codes[:, 0], held, [*labels, *numbers])
                lines.append((codes[:, :3].copy(), cells.numbers[:, 0].copy()))
                advance(len(codes))
        if not lines:
            raise ValueError("The log has no rows.")
        self._levels = [[*book.codes, ""] for book in books[3:]]
        self._round_names = list(books[0].codes)
        codes, values = map(np.concatenate, zip(*lines, strict=True))
        self._spread(codes, values, books[1], books[2])

    def _agree(
        self, rounds: Int[np.ndarray, " n"], held: Float[np.ndarray, "n _"], positions: list[int]
    ) -> None:
        """Take note of each new round's first line, and hold every line to its round's."""
        keys, firsts = np.unique(rounds, return_index=True)
        self._first = np.concatenate([self._first, held[firsts[keys >= len(self._first)]]])
        first = self._first[rounds]
        differing = (held != first) & ~(np.isnan(held) & np.isnan(first))
        for line, column in np.argwhere(differing[:, 1:])[:1]:
            raise ValueError(
                f"Data rows {first[line, 0]:.0f} and {held[line, 0]:.0f} have the same "
                f"{self.header[self._keys[0]]!r}, but differ in "
                f"{self.header[positions[column]]!r}. The lines of one round must agree, and the "
                "first column of --long must tell every round from every other."
            )

    def _spread(
        self, codes: Int[np.ndarray, "lines 3"], values: np.ndarray, *books: Codebook
    ) -> None:
        (rows, down), (columns, across) = (sorted_labels(list(book.codes)) for book in books)
        self.labels, size = (rows, columns), len(rows) * len(columns)
        places = (
            codes[:, 0].astype(int) * size + down[codes[:, 1]] * len(columns) + across[codes[:, 2]]
        )
        lines = np.arange(1, len(places) + 1)
        self._lines = np.zeros((len(self._first), size), np.min_scalar_type(len(lines)))
        np.put(self._lines, places, lines)
        for line in lines[self._lines.take(places) != lines][:1]:
            raise ValueError(
                f"Data rows {line} and {self._lines.take(places[line - 1])} both hold "
                f"{self._entry(*divmod(int(places[line - 1]), size))}. Remove one."
            )
        self._values = np.concatenate([[np.nan], values])

    def cells(self, labels: Sequence[int], numbers: Sequence[int], length: int) -> Generator[Cells]:
        """The columns are those of the fields that it was made with."""
        for start in range(0, len(self._first), length):
            first = self._first[start : start + length]
            rows, *codes = first[:, : 1 + len(labels)].astype(int).T
            coded = []
            for levels, column in zip(self._levels, codes, strict=True):
                used, inverse = np.unique(column, return_inverse=True)
                coded.append(Coded([levels[level] for level in used], inverse))
            entries = self._values[self._lines[start : start + length]]
            yield Cells(
                rows, coded, first[:, 1 + len(labels) :], entries, np.zeros(len(rows), bool)
            )

    def cell(self, row: int, position: int) -> Cell:
        if position < len(self.header):
            return self._table.cell(row, position)
        where = int(np.searchsorted(self._first[:, 0], row)), position - len(self.header)
        if line := int(self._lines[where]):
            return self._table.cell(line, self._value)
        return Cell(f"No line holds {self._entry(*where)}", "")

    def _entry(self, number: int, entry: int) -> str:
        row, column = divmod(entry, len(self.labels[1]))
        labels = self._round_names[number], self.labels[0][row], self.labels[1][column]
        return ", ".join(f"{self.header[k]} {v}" for k, v in zip(self._keys, labels, strict=True))


def refuse_if_long(table: Table, fields: Sequence[Field]) -> None:
    """A table without contexts is long if a key fixes action and reward, over a grid of lines."""
    taken = {field.position for field in fields}
    spare = [p for p, name in enumerate(table.header) if name and p not in taken]
    if len(spare) < 4:
        return
    spare = spare[:MAX_PEEKED_COLUMNS]
    for length in PEEKS:
        cells = None
        batches = table.cells([fields[0].position, fields[1].position, *spare], [], length)
        # A spare column that cannot be read is no reason to refuse the log.
        with contextlib.suppress(ValueError), contextlib.closing(batches):
            cells = next(batches, None)
        if cells is None:
            return
        action, reward, *columns = cells.labels
        if len(reward.levels) > 1 and (grid := _grid(action, reward, columns)):
            names = ",".join(table.header[spare[column]] for column in grid)
            raise ValueError(
                f"This looks like a long table: the lines of each {table.header[spare[grid[0]]]!r} "
                "share one action and one reward. Name the columns of the round, the row, the "
                f"column and the value, as in --long '{names},<value>'."
            )
        # A table that lists every round for one cell before the next shows its grid further down.
        if sum(len(column.levels) == 1 for column in columns) < 2:
            return


def _grid(action: Coded, reward: Coded, columns: Sequence[Coded]) -> tuple[int, int, int] | None:
    """Which columns could be the round's key, the row and the column."""
    lines, sizes = len(action.codes), [len(column.levels) for column in columns]
    for key in range(len(columns)):
        if not 4 <= sizes[key] <= lines / 2 or _distinct(columns[key], action, reward) > sizes[key]:
            continue
        others = [other for other in range(len(columns)) if other != key]
        pairs = sorted(combinations(others, 2), key=lambda pair: -min(sizes[i] for i in pair))
        for row, column in pairs:
            dense = 0.3 < lines / (sizes[key] * sizes[row] * sizes[column]) <= 1
            if dense and _distinct(columns[key], columns[row], columns[column]) == lines:
                return key, row, column
    return None


def _distinct(*columns: Coded) -> int:
    sizes = [len(column.levels) for column in columns]
    return len(np.unique(np.ravel_multi_index([column.codes for column in columns], sizes)))
