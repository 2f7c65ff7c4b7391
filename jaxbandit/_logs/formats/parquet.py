"""Logs in a Parquet file."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from ..columns import Options
from ..source import Piece, Table


@contextmanager
def open_table(path: Path, options: Options) -> Iterator[Table]:
    try:
        # Unless it has a buffer, Arrow reads each group of rows whole, however long it is.
        with ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield Parquet(file, options)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if getattr(error, "errno", None):  # Damage has no number, unlike the system's errors.
            raise
        raise ValueError(f"This cannot be read as one table. {error}") from None


class Parquet(Table):
    def __init__(self, file: ParquetFile, options: Options) -> None:
        self._file, self._names = file, file.schema_arrow.names
        super().__init__(self._names, options)

    def pieces(self, positions: Sequence[int], length: int) -> Generator[Piece]:
        names = [self._names[position] for position in positions]
        for batch in self._file.iter_batches(length, columns=list(dict.fromkeys(names))):
            yield Piece([batch.column(name) for name in names])
