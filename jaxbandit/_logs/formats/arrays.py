"""Logs that are a mapping of arrays, named as a table's columns are, with the contexts in one."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from ..columns import Options, check_entries, find_role, plain
from ..frames import as_numbers, as_vector, is_categorical, is_pandas
from ..labels import Label, listed, spelt, typed
from ..source import Cell, Cells, Coded, Table, place
from .numbers import SAMPLED_ROWS, are_labels

AXES = ("row_labels", "column_labels")


@contextmanager
def open_table(arrays: Mapping[Any, Any], options: Options) -> Iterator[Table]:
    yield Arrays(arrays, options)


class Sliced:
    """An array that is never in memory as a whole. It gives slices of its rounds."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Arrays:
    """A `Table`."""

    def __init__(self, arrays: Mapping[Any, Any], options: Options) -> None:
        keys = list(arrays)
        # Fetching an array may load it from a file.
        self._given = cache(lambda position: arrays[keys[position]])
        self.header = [str(key) for key in keys]
        self._action = find_role(self.header, "action", options)
        action = self._given(self._action)
        self.index = action.index if is_pandas(action) else None
        self._rounds = (np.shape(action) or (0,))[0]
        self._used: dict[int, Any] = {}

        wanted = plain(options.context or "context")
        found = [position for position, name in enumerate(self.header) if plain(name) == wanted]
        if options.context and not found:
            raise ValueError(f"There is no array {options.context!r}, only {listed(self.header)}.")
        self._context = found[0] if found and options.wide else None
        self.labels: tuple[list[Label], list[Label]] = [], []
        if self._context is not None:
            self.labels = self._context_labels(self._context)

    def holds_text(self, position: int) -> bool:
        values = self._vector(position)
        if is_categorical(self._given(position)):
            return True
        if values.dtype.kind in "biufc":
            return False
        top = np.ravel(values[:SAMPLED_ROWS])
        return are_labels(top, typed=any(isinstance(value, str | bytes) for value in top))

    def cells(self, labels: Sequence[int], numbers: Sequence[int], length: int) -> Generator[Cells]:
        vectors = {position: self._vector(position) for position in (*labels, *numbers)}
        contexts = [] if self._context is None else [self._context]
        self._check_alignment([*vectors, *contexts])
        for position in (*numbers, *contexts):
            if (dtype := self._array(position).dtype).kind in "cmM" or dtype.names:
                raise ValueError(
                    f"{self.header[position]!r} holds {dtype}. Convert it with .astype(float)."
                )
        for start in range(0, self._rounds, length):
            rows = np.arange(start, min(start + length, self._rounds)) + 1
            part = {position: v[start : start + length].ravel() for position, v in vectors.items()}
            entries = np.empty((len(rows), 0), np.float32)
            if contexts:
                entries = self._array(contexts[0])[start : start + length].reshape(len(rows), -1)
                small = np.can_cast(entries.dtype, np.float32)
                entries = entries.astype(np.float32, copy=False) if small else as_numbers(entries)
            yield Cells(
                rows,
                [_coded(part[position]) for position in labels],
                np.reshape([as_numbers(part[position]) for position in numbers], (-1, len(rows))).T,
                entries,
                np.zeros(len(rows), bool),
            )

    def cell(self, row: int, position: int) -> Cell:
        entry, suffix = max(position - len(self.header), 0), ""
        if position >= len(self.header) and self._context is not None:
            position, suffix = self._context, str(list(divmod(entry, len(self.labels[1]))))
        value = self._array(position)[row - 1 : row].flat[entry]
        return Cell(place(row, self.header[position] + suffix), "" if value is None else str(value))

    def _array(self, position: int) -> Any:
        if position not in self._used:
            values = self._given(position)
            if self._out_of_line(values):
                index = values.index
                places = index.get_indexer(self.index) if index.is_unique else np.array([-1])
                if len(index) != self._rounds or len(np.unique(places[places >= 0])) < len(index):
                    raise ValueError(self._misaligned(position))
                values = values.iloc[places]
            self._used[position] = values if isinstance(values, Sliced) else as_vector(values)
        return self._used[position]

    def _vector(self, position: int) -> Any:
        values = self._array(position)
        if values.shape not in ((self._rounds,), (self._rounds, 1)):
            raise ValueError(
                f"{self.header[position]!r} has shape {values.shape}, but must have one value a "
                f"round: ({self._rounds},)."
            )
        return values

    def _out_of_line(self, values: Any) -> bool:
        return self.index is not None and is_pandas(values) and not values.index.equals(self.index)

    def _check_alignment(self, positions: Sequence[int]) -> None:
        """Series line up by their indexes. If those differ, a plain array could follow either."""
        given = {position: self._given(position) for position in positions}
        indexes = {
            position: values.index for position, values in given.items() if is_pandas(values)
        }
        if 0 < len(indexes) < len(given):
            first = next(iter(indexes))
            for position, index in indexes.items():
                if not index.equals(indexes[first]):
                    raise ValueError(self._misaligned(position, first))

    def _misaligned(self, position: int, other: int | None = None) -> str:
        name = self.header[self._action if other is None else other]
        return (
            f"{self.header[position]!r} and {name!r} have different indexes, so it is unclear "
            "which values belong to one round. Line them up with .reindex, or pass .to_numpy() "
            "to go by position."
        )

    def _context_labels(self, position: int) -> tuple[list[Label], list[Label]]:
        shape = self._array(position).shape
        if len(shape) != 3 or shape[0] != self._rounds:
            raise ValueError(
                f"{self.header[position]!r} has shape {shape}, but must have one matrix a round: "
                f"({self._rounds}, rows, columns)."
            )
        check_entries(shape[1] * shape[2])
        return self._axis(AXES[0], shape[1]), self._axis(AXES[1], shape[2])

    def _axis(self, name: str, count: int) -> list[Label]:
        if name not in self.header:
            return list(range(count))
        labels = typed(np.ravel(self._given(self.header.index(name))).astype(str).tolist())
        if not len(set(labels)) == len(labels) == count:
            raise ValueError(
                f"{name!r} must hold {count} different labels, but holds {listed(labels)}."
            )
        return labels


def _coded(values: np.ndarray) -> Coded:
    if values.dtype.kind in "OT":
        values = np.array([spelt(value) for value in values])
    levels, codes = np.unique(values, return_inverse=True)
    return Coded(list(levels), codes)
