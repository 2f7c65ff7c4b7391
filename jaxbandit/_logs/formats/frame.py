"""Logs in a pandas, Polars or Arrow table."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..columns import Options
from ..frames import column_of, header_of, is_pandas, rows_of
from ..source import Piece, Table


@contextmanager
def open_table(frame: Any, options: Options) -> Iterator[Table]:
    yield Frame(frame.collect() if hasattr(type(frame), "collect") else frame, options)


class Frame(Table):
    def __init__(self, frame: Any, options: Options) -> None:
        super().__init__(header_of(frame), options)
        self._frame, self.index = frame, frame.index if is_pandas(frame) else None

    def pieces(self, positions: Sequence[int], length: int) -> Generator[Piece]:
        columns = [column_of(self._frame, position) for position in positions]
        for start in range(0, len(self._frame), length):
            yield Piece([rows_of(column, start, start + length) for column in columns])
