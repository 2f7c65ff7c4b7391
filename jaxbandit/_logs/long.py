"""Long tables, which have one line for each cell of a context."""

import math
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, islice, product

import numpy as np
from jaxtyping import Float, Int

from .._core.progress import progress_bar
from .columns import Field, Options, check_entries, find_column
from .labels import check_ids, sorted_labels
from .source import Cells, Codebook, Labels, Table, batch_length, place

PEEKS = (4096, 100_000)
"""How many of a table's first lines show whether it is long."""

MAX_PEEKED_COLUMNS = 30


class Pivoted(Table):
    """A long table with one row a round, numbered by its first line, in memory."""

    def __init__(
        self, table: Table, fields: Sequence[Field], options: Options, progress: bool
    ) -> None:
        self.header, self._fields = table.header, fields
        positions = [find_column(self.header, "long", name) for name in options.long]
        if len(set(positions)) < len(positions):
            raise ValueError("`long` names a column twice, and needs different columns.")
        *self._keys, value = (
            Field("long", self.header[p], p, p != positions[-1]) for p in positions
        )
        read = [*fields, value, *self._keys]
        self._read = partial(table.cells, read, batch_length(0))
        self._books = {field: Codebook() for field in read if field.text}
        # For each round, its first line and what that line holds.
        self._first, lines = np.zeros((0, 1 + len(fields))), []
        with progress_bar("Reading lines", None, progress) as advance:
            for cells in self._read():
                coded = [
                    self._books[field].codes(column) if field.text else column
                    for field, column in zip(read, cells.columns, strict=True)
                ]
                held, (values, rounds, *sides) = coded[: len(fields)], coded[len(fields) :]
                lines.append((np.column_stack([rounds, *sides]), values))
                self._check_keys(cells, lines[-1][0])
                self._agree(rounds, np.column_stack([cells.rows, *held]))
                advance(len(rounds))
        if not lines:
            raise ValueError("The log has no rows.")
        check_ids(self._keys[0].name, self._books[self._keys[0]])
        self._spread(*map(np.concatenate, zip(*lines, strict=True)))

    def _check_keys(self, cells: Cells, codes: Int[np.ndarray, "n keys"]) -> None:
        for row in cells.rows[cells.overflowing][:1]:
            raise ValueError(f"Data row {row} has more cells than the header. Correct it.")
        for line, key in np.argwhere(codes < 0)[:1].tolist():
            raise ValueError(
                f"{place(int(cells.rows[line]), self._keys[key].name)}: the cell is "
                "empty, so the line's value has no place. Correct or remove the line."
            )
        check_entries(math.prod(len(self._books[key]) for key in self._keys[1:]), known=False)

    def _agree(self, rounds: Int[np.ndarray, " n"], held: Float[np.ndarray, "n _"]) -> None:
        """Take note of each new round's first line, and hold every line to its round's."""
        keys, firsts = np.unique(rounds, return_index=True)
        self._first = np.concatenate([self._first, held[firsts[keys >= len(self._first)]]])
        first = self._first[rounds]
        differing = (held != first) & ~(np.isnan(held) & np.isnan(first))
        for line, column in np.argwhere(differing[:, 1:])[:1]:
            raise ValueError(
                f"Data rows {first[line, 0]:.0f} and {held[line, 0]:.0f} have the same "
                f"{self._keys[0].name!r}, but differ in {self._fields[column].name!r}. The lines "
                "of one round must agree, and the first column of `long` must tell every round "
                "from every other."
            )

    def _spread(self, codes: Int[np.ndarray, "lines keys"], values: np.ndarray) -> None:
        books = (list(self._books[key]) for key in self._keys[1:])
        self.labels, positions = map(list, zip(*map(sorted_labels, books), strict=True))
        cells = (own[code] for own, code in zip(positions, codes.T[1:], strict=True))
        size = math.prod(shape := tuple(map(len, self.labels)))
        places = np.ravel_multi_index((codes[:, 0], *cells), (len(self._first), *shape))
        lines = np.arange(1, len(places) + 1)
        self._lines = np.zeros((len(self._first), size), np.min_scalar_type(len(lines)))
        np.put(self._lines, places, lines)
        for line in lines[self._lines.take(places) != lines][:1]:
            raise ValueError(
                f"Data rows {line} and {self._lines.take(places[line - 1])} both hold "
                f"{self._entry(*divmod(int(places[line - 1]), size))}. Remove one."
            )
        self._values = np.concatenate([[np.nan], values])

    def cells(self, fields: Sequence[Field], length: int) -> Generator[Cells]:
        """The fields must be those that it was made with."""
        levels = {f: np.array([*self._books[f], ""], object) for f in fields if f.text}
        for start in range(0, len(self._first), length):
            rows, *held = self._first[start : start + length].T
            yield Cells(
                rows.astype(int),
                [
                    levels[f][x.astype(int)] if f.text else x
                    for f, x in zip(fields, held, strict=True)
                ],
                self._values[self._lines[start : start + length]],
                np.zeros(len(rows), bool),
                partial(self._in_lines, start),
            )

    def _in_lines(self, start: int, row: int, column: int) -> tuple[str, str]:
        """A round's cell, from the line that it came from."""
        number, fields = start + row, len(self._fields)
        line = self._first[number, 0] if column < fields else self._lines[number, column - fields]
        if not line:
            return f"No line holds {self._entry(number, column - fields)}", ""
        cells = next(cells for cells in self._read() if line in cells.rows)
        return cells.cell(int(line) - cells.rows[0], min(column, fields))

    def _entry(self, number: int, entry: int) -> str:
        cell = next(islice(product(*self.labels), entry, None))
        labels = list(self._books[self._keys[0]])[number], *cell
        return ", ".join(f"{k.name} {v}" for k, v in zip(self._keys, labels, strict=True))


def refuse_if_long(table: Table, fields: Sequence[Field]) -> None:
    """A table without contexts is long if a key fixes action and reward, over a grid of lines."""
    taken = {field.position for field in fields}
    spare = [Field("", x, p, True) for p, x in enumerate(table.header) if x and p not in taken]
    if len(spare) < 4:
        return
    peeked = [fields[0], fields[1]._replace(text=True), *spare[:MAX_PEEKED_COLUMNS]]
    grid = None
    # A spare column that cannot be read is no reason to refuse the log.
    with suppress(ValueError, StopIteration):
        for length in PEEKS:
            action, reward, *columns = next(table.cells(peeked, length)).columns
            grid = _grid(action, reward, columns) if _distinct(reward) > 1 else None
            # If all rounds come for one cell before the next, the grid shows further down.
            if grid or sum(_distinct(column) == 1 for column in columns) < 2:
                break
    if grid:
        names = [spare[column].name for column in grid]
        raise ValueError(
            f"This looks like a long table: the lines of each {names[0]!r} share one action and "
            "one reward. Name the columns of the round, the row, the column and the value, as in "
            f"long={','.join(names) + ',<value>'!r}."
        )


def _grid(action: Labels, reward: Labels, columns: Sequence[Labels]) -> tuple[int, ...] | None:
    """Which columns could be the round's key, and the two to four sides of a context."""
    lines, sizes = len(action), list(map(_distinct, columns))
    for key in range(len(columns)):
        if not 4 <= sizes[key] <= lines / 2 or _distinct(columns[key], action, reward) > sizes[key]:
            continue
        others = [other for other in range(len(columns)) if other != key]
        grids = (x for count in (2, 3, 4) for x in combinations(others, count))
        for sides in sorted(grids, key=lambda x: (len(x), -min(sizes[i] for i in x))):
            dense = 0.3 < lines / math.prod(sizes[i] for i in (key, *sides)) <= 1
            if dense and _distinct(*(columns[i] for i in (key, *sides))) == lines:
                return key, *sides
    return None


def _distinct(*columns: Labels) -> int:
    return len(set(zip(*columns, strict=True)))
