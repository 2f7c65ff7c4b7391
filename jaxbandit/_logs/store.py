"""Wide arrays on disk, so that memory holds only a few numbers for each round."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

Fields = dict[str, np.ndarray]
"""Arrays by name, each with one item for each of the same rounds."""


class Store:
    """Chunks of consecutive rounds, in one temporary file.

    Each read maps the file, copies what it needs and unmaps it. So threads and forked processes
    share no file position, and no page stays resident.
    """

    def __init__(self, chunks: Iterable[Fields] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        # Closing the buffer would try once more to write what a full disk has refused.
        weakref.finalize(self, self._file.raw.close)
        self._chunks: list[dict[str, tuple[tuple[int, ...], np.dtype, int]]] = []
        self._starts = [0]
        for fields in chunks:
            self.append(**fields)

    @property
    def rounds(self) -> int:
        return self._starts[-1]

    @property
    def fields(self) -> list[str]:
        return list(self._chunks[0])

    def append(self, **fields: np.ndarray) -> None:
        """Keep some more rounds."""
        if count := len(next(iter(fields.values()))):
            self._chunks.append({name: self._write(values) for name, values in fields.items()})
            self._starts.append(self.rounds + count)
            self._file.flush()

    def read(self, *names: str) -> Iterator[Fields]:
        """These fields of each chunk in turn."""
        for chunk in self._chunks:
            yield {name: self._mapped(*chunk[name]).copy() for name in names}

    def whole(self, name: str) -> np.ndarray:
        """One field of every round."""
        return np.concatenate([fields[name] for fields in self.read(name)])

    def take(self, indices: Int[np.ndarray, " n"], names: Sequence[str]) -> Fields:
        """These fields of the rounds at `indices`."""
        order = np.argsort(indices, kind="stable")
        edges = np.searchsorted(indices[order], self._starts)
        parts = [
            (self._chunks[k], indices[order[edges[k] : edges[k + 1]]] - self._starts[k])
            for k in np.flatnonzero(np.diff(edges))
        ]
        back = np.argsort(order) if np.any(np.diff(order) < 0) else slice(None)
        return {
            name: np.concatenate([self._mapped(*chunk[name])[at] for chunk, at in parts])[back]
            for name in names
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (list(self.read(*self.fields)),)

    def _write(self, values: np.ndarray) -> tuple[tuple[int, ...], np.dtype, int]:
        self._file.write(bytes(8 - self._file.tell() % 8))  # so that the numbers are aligned
        offset = self._file.tell()
        self._file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        return values.shape, values.dtype, offset

    def _mapped(self, shape: tuple[int, ...], dtype: np.dtype, offset: int) -> np.ndarray:
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(shape, dtype, pages, offset)


def sampled(total: int, count: int) -> Int[np.ndarray, " n"]:
    """A fixed sample of indices: one from each of `count` equal stretches, or all if too few."""
    edges = np.arange(min(count, total) + 1) * total // min(count, total)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def compact(values: np.ndarray) -> np.ndarray:
    """The same numbers in single precision, if that loses nothing."""
    single = values.astype(np.float32, copy=False)
    return single if single is values or np.array_equal(single, values, True) else values
