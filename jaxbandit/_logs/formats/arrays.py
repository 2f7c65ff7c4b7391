"""Logs that are a mapping of arrays, named as a table's columns are, with the contexts in one."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from ..columns import Options, check_entries, find_role, plain, side_names
from ..frames import as_vector, is_pandas, rows_of, type_of
from ..labels import Label, listed, tidy, typed
from ..source import Piece, Table


@contextmanager
def open_table(arrays: Mapping[Any, Any], options: Options) -> Iterator[Table]:
    yield Arrays(arrays, options)


class Sliced:
    """An array that is never in memory as a whole. It gives slices of its rounds."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Arrays(Table):
    has_empty_rows = False

    def __init__(self, arrays: Mapping[Any, Any], options: Options) -> None:
        super().__init__(arrays, options._replace(context=None))
        keys = list(arrays)
        # Fetching an array may load it from a file.
        self._given = cache(lambda position: arrays[keys[position]])
        self._action = find_role(self.header, "action", options)
        action = self._given(self._action)
        self.index = action.index if is_pandas(action) else None
        self._rounds = (np.shape(action) or (0,))[0]

        wanted = plain(options.context or "context")
        found = [position for position, name in enumerate(self.header) if plain(name) == wanted]
        if options.context and not found:
            raise ValueError(f"There is no array {options.context!r}, only {listed(self.header)}.")
        self._context = found[0] if found and options.wide else None
        if self._context is not None:
            self._entries, self.labels = found[:1], self._context_labels(self._context)

    def pieces(self, positions: Sequence[int], length: int) -> Generator[Piece]:
        arrays = [self._in_line(position, positions) for position in positions]
        for start in range(0, self._rounds, length):
            yield Piece([rows_of(array, start, start + length) for array in arrays])

    def _in_line(self, position: int, others: Sequence[int]) -> Any:
        """Series line up by their indexes. If those differ, a plain array could follow either."""
        values = self._array(position)
        shape, one_each = np.shape(values), (self._rounds,)
        if position != self._context and shape not in (one_each, (*one_each, 1)):
            raise ValueError(
                f"{self.header[position]!r} has shape {shape}, but must have one value a round: "
                f"{one_each}."
            )
        series = [other for other in (self._action, *others) if is_pandas(self._given(other))]
        if not is_pandas(values) or values.index.equals(index := self._given(series[0]).index):
            return values
        if len(series) > len(others) and values.index.is_unique:
            places = values.index.get_indexer(index)
            if np.array_equal(np.sort(places), np.arange(self._rounds)):
                return values.iloc[places]
        raise ValueError(
            f"{self.header[position]!r} and {self.header[series[0]]!r} have different indexes, so "
            "it is unclear which values belong to one round. Line them up with .reindex, or pass "
            ".to_numpy() to go by position."
        )

    def _array(self, position: int) -> Any:
        """A list becomes an array as a whole, so that all its batches get the same type."""
        values = self._given(position)
        return values if type_of(values) or is_pandas(values) else as_vector(values)

    def _context_labels(self, position: int) -> list[list[Label]]:
        shape = np.shape(self._array(position))
        if len(shape) < 3 or shape[0] != self._rounds:
            raise ValueError(
                f"{self.header[position]!r} has shape {shape}, but must have one matrix a round: "
                f"({self._rounds}, rows, columns), or with more sides."
            )
        check_entries(math.prod(shape[1:]))
        names = (f"{side}_labels" for side in side_names(len(shape) - 1))
        return list(map(self._axis, names, shape[1:]))

    def _axis(self, name: str, count: int) -> list[Label]:
        if name not in self.header:
            return list(range(count))
        given = as_vector(self._given(self.header.index(name)))
        labels = typed([tidy(label) for label in given.ravel().astype(str).tolist()])
        if not len(set(labels)) == len(labels) == count:
            raise ValueError(
                f"{name!r} must hold {count} different labels, but holds {listed(labels)}."
            )
        return labels
