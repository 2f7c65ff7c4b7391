"""Logs in a pandas, Polars or Arrow table."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from ..columns import Options
from ..frames import as_numbers, column_of, header_of, is_categorical, is_pandas
from ..labels import spelt
from ..source import Table
from .sql import Relation, connect


@contextlib.contextmanager
def open_table(frame: Any, options: Options) -> Iterator[Table]:
    with connect() as (connection, _):
        yield Frame(
            connection, frame.collect() if hasattr(type(frame), "collect") else frame, options
        )


class Frame(Relation):
    """A `Table` that hands DuckDB only the columns in use, each with a type that fits every cell.

    Given a whole frame, DuckDB refuses any column of a type that it lacks, and takes the type of
    a column of Python objects from a sample, rounding the other cells to it.
    """

    def __init__(self, connection: DuckDBPyConnection, frame: Any, options: Options) -> None:
        super().__init__(frame, header_of(frame), options)
        self._connection = connection
        self.index = frame.index if is_pandas(frame) else None

    def select(self, labels: Sequence[int], numbers: Sequence[int]) -> DuckDBPyRelation:
        columns = [_as_arrow(column_of(self._source, p), label=True) for p in labels]
        columns += [_as_arrow(column_of(self._source, p), label=False) for p in numbers]
        table = pa.table({f"c{i}": column for i, column in enumerate(columns)})
        # No batch spans two of Arrow's chunks, and a look at the labels alone takes one batch.
        table = table if numbers else table.combine_chunks()
        return self._connection.from_arrow(table).project("*, false")

    def holds_text(self, position: int) -> bool:
        return is_categorical(column_of(self._source, position)) or super().holds_text(position)


def _as_arrow(column: Any, label: bool) -> Any:
    if is_pandas(column):
        with contextlib.suppress(pa.ArrowException):
            kind = pa.string() if column.dtype == object else None
            return _plain(pa.array(column, kind, from_pandas=True), column, label)
        return _from_objects(column.to_numpy(object), label)
    if str(getattr(column, "dtype", "")) == "Object":
        return _from_objects(np.fromiter(column, object), label)
    return _plain(column.to_arrow() if hasattr(column, "to_arrow") else column, column, label)


def _plain(array: Any, column: Any, label: bool) -> Any:
    """An Arrow array in a type that DuckDB reads, and spells as Python does."""
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    if isinstance(kind, pa.BaseExtensionType) or pa.types.is_duration(kind):
        values = column if is_pandas(column) else array.to_pylist()
        return _from_objects(np.fromiter(values, object), label)
    return array.cast(kind)


def _from_objects(values: np.ndarray, label: bool) -> pa.Array:
    if not label and not any(isinstance(value, str) for value in values):
        numbers = as_numbers(values)
        if not np.isinf(numbers).any():
            return pa.array(numbers, from_pandas=True)
    texts = [str(v).lower() if isinstance(v, bool | np.bool_) else spelt(v) for v in values]
    return pa.array(texts, pa.string())
