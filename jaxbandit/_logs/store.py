"""Rounds on disk, so that memory does not grow with their number."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

Fields = dict[str, np.ndarray]
"""Arrays by name, each with one item for each of the same rounds."""


class _Extent(NamedTuple):
    """Where in the file an array lies."""

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int


class Store:
    """Chunks of consecutive rounds, in one temporary file.

    Each read maps the file, copies what it needs and unmaps it. So threads and forked processes
    share no file position, and no page stays resident.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        # Closing the buffer would try once more to write what a full disk has refused.
        weakref.finalize(self, self._file.raw.close)
        self._chunks: list[dict[str, _Extent]] = []
        self._starts = [0]

    @property
    def rounds(self) -> int:
        return self._starts[-1]

    @property
    def fields(self) -> list[str]:
        return list(self._chunks[0])

    def append(self, **fields: np.ndarray) -> None:
        """Keep some more rounds."""
        if count := len(next(iter(fields.values()))):
            self._chunks.append({})
            self._starts.append(self.rounds + count)
            self.update(-1, **fields)

    def update(self, chunk: int, **fields: np.ndarray) -> None:
        """Add fields to a chunk, or replace them."""
        for name, values in fields.items():
            offset = self._file.seek(-self._file.seek(0, os.SEEK_END) % 8, os.SEEK_END)
            self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            self._chunks[chunk][name] = _Extent(values.shape, values.dtype, offset)
        self._file.flush()

    def put(self, name: str, values: np.ndarray) -> None:
        """Add or replace one field of every round."""
        for chunk, part in enumerate(np.split(values, self._starts[1:-1])):
            self.update(chunk, **{name: part})

    def read(self, *names: str) -> Iterator[Fields]:
        """These fields of each chunk in turn."""
        for chunk in self._chunks:
            with self._mapped() as pages:
                fields = {name: _view(pages, chunk[name]).copy() for name in names}
            yield fields

    def whole(self, name: str) -> np.ndarray:
        """One field of every round."""
        return np.concatenate([fields[name] for fields in self.read(name)])

    def take(self, indices: Int[np.ndarray, " n"], names: Sequence[str]) -> Fields:
        """These fields of the rounds at `indices`."""
        order = np.argsort(indices)
        edges = np.searchsorted(indices[order], self._starts)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for number in np.flatnonzero(np.diff(edges)):
            inside = indices[order[edges[number] : edges[number + 1]]] - self._starts[number]
            with self._mapped() as pages:
                for name in names:
                    parts[name].append(_view(pages, self._chunks[number][name])[inside])
        back = np.argsort(order)
        return {name: np.concatenate(parts.pop(name))[back] for name in names}

    def sample(self, count: int, names: Sequence[str]) -> Fields:
        """These fields of every round or, if there are more than `count`, of a fixed sample."""
        if self.rounds <= count:
            return {name: self.whole(name) for name in names}
        return self.take(self.sampled(count), names)

    def sampled(self, count: int) -> Int[np.ndarray, " n"]:
        """The indices of `sample`'s rounds: one from each of `count` equal stretches."""
        if self.rounds <= count:
            return np.arange(self.rounds)
        edges = np.arange(count + 1) * self.rounds // count
        return np.random.default_rng(0).integers(edges[:-1], edges[1:])

    def reordered(self, order: Int[np.ndarray, " rounds"], length: int | None = None) -> "Store":
        """A copy with the rounds in another order, in chunks of another length if one is given."""
        copy, length = Store(), length or int(np.diff(self._starts).max())
        for start in range(0, len(order), length):
            copy.append(**self.take(order[start : start + length], self.fields))
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (list(self.read(*self.fields)),)

    def _mapped(self) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)


def _view(pages: mmap.mmap, extent: _Extent) -> np.ndarray:
    if 0 in extent.shape:
        return np.empty(extent.shape, extent.dtype)
    return np.ndarray(extent.shape, extent.dtype, pages, extent.offset)


def _restored(chunks: list[Fields]) -> Store:
    store = Store()
    for fields in chunks:
        store.append(**fields)
    return store


def compact(values: np.ndarray) -> np.ndarray:
    """The same numbers in single precision, if that loses nothing."""
    with np.errstate(over="ignore"):
        # The first round settles it for most logs that need double precision.
        for part in (values[:1], values):
            single = part.astype(np.float32, copy=False)
            if single is not part and not np.all((single == part) | np.isnan(single)):
                return values
    return single
