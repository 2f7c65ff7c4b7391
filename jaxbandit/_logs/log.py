"""A checked log, kept in a temporary file so that memory does not grow with the rounds."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Label = int | str


class Batch(NamedTuple):
    """Consecutive rounds."""

    rows: Int[np.ndarray, " n"]
    actions: Int[np.ndarray, " n"]
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]
    contexts: Float[np.ndarray, "n rows columns"]


class Store:
    """Batches on disk, to be read again any number of times."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        self.rounds = 0

    def append(self, batch: Batch) -> None:
        """Keep a batch, with its contexts in single precision if that loses nothing."""
        if not len(batch.rows):
            return
        self.rounds += len(batch.rows)
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        with np.errstate(over="ignore"):
            single = batch.contexts.astype(np.float32, copy=False)
        lossless = single is batch.contexts or np.all(single == batch.contexts)
        for part in (*batch[:-1], single if lossless else batch.contexts):
            np.save(self._file, part)

    def read(self, contexts: bool) -> Iterator[Batch]:
        """Every batch. Without `contexts` those have no entries, which is much quicker."""
        for offset in self._offsets:
            self._file.seek(offset)
            parts = [np.load(self._file) for _ in Batch._fields[:-1]]
            parts.append(np.load(self._file) if contexts else np.empty((len(parts[0]), 0, 0)))
            yield Batch(*parts)


class Log:
    """A logged experiment whose every round has been checked. Get one from `read_log`.

    Attributes:
        name: The file's name, or the kind of table.
        arms: The arms' labels, sorted. An action is a position in this list.
        row_labels: The labels of a context's rows.
        column_labels: The labels of its columns.
        rounds: How many rounds were kept.
        skipped: How many bad rows were left out.
        warnings: What looks wrong with the log, in words.
    """

    def __init__(
        self,
        name: str,
        store: Store,
        arms: list[Label],
        positions: Int[np.ndarray, " codes"],
        labels: tuple[list[Label], list[Label]],
        skipped: int,
    ) -> None:
        self.name, self.arms, self.rounds, self.skipped = name, arms, store.rounds, skipped
        self.row_labels, self.column_labels = labels
        self.warnings: list[str] = []
        # The arms' order is known only once the last row is read, so the store holds other codes.
        self._store, self._positions = store, positions

    @property
    def shape(self) -> tuple[int, int]:
        """A context's rows and columns: (0, 0) if the log has no contexts."""
        return len(self.row_labels), len(self.column_labels)

    @property
    def rows(self) -> Int[np.ndarray, " rounds"]:
        """Each round's row, counted from 1 below the header. Empty rows are not counted."""
        return self._whole("rows")

    @property
    def actions(self) -> Int[np.ndarray, " rounds"]:
        """Each round's arm, as a position in `arms`."""
        return self._whole("actions")

    @property
    def rewards(self) -> Float[np.ndarray, " rounds"]:
        """Each round's reward."""
        return self._whole("rewards")

    @property
    def propensities(self) -> Float[np.ndarray, " rounds"]:
        """The probability that each round's arm had of being played."""
        return self._whole("propensities")

    @property
    def contexts(self) -> Float[np.ndarray, "rounds rows columns"]:
        """Every context, in memory at once."""
        return self._whole("contexts").astype(np.float64, copy=False)

    def __repr__(self) -> str:
        return f"Log({self.name!r}, rounds={self.rounds}, shape={self.shape}, arms={self.arms})"

    def _whole(self, field: str) -> np.ndarray:
        parts = batches(self, contexts=field == "contexts")
        return np.concatenate([getattr(batch, field) for batch in parts])


def batches(log: Log, *, contexts: bool = True) -> Iterator[Batch]:
    """One pass over the log."""
    for batch in log._store.read(contexts):
        yield batch._replace(actions=log._positions[batch.actions])


def stretches(log: Log, count: int) -> Iterator[Iterator[tuple[slice, Batch]]]:
    """One pass, as equal stretches of batches with their places. Finish each before the next."""
    remaining = batches(log)
    batch, first = next(remaining), 0

    def stretch(start: int, stop: int) -> Iterator[tuple[slice, Batch]]:
        nonlocal batch, first
        while start < stop:
            if start == first + len(batch.rows):
                batch, first = next(remaining), start
            piece = Batch(*(part[start - first : stop - first] for part in batch))
            yield slice(start, start + len(piece.rows)), piece
            start += len(piece.rows)

    for start, stop in pairwise(log.rounds * edge // count for edge in range(count + 1)):
        yield stretch(start, stop)
