"""What text files, Parquet files and data frames share: DuckDB splits them into cells."""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from ..columns import Options, find_entries
from ..source import Cell, Cells, Coded, place
from .numbers import SAMPLED_ROWS, are_labels, decimal_marks, empty_sql, number_sql

SAMPLED_CELLS = 100_000
"""How much of a table's top shows which decimal mark it uses."""

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    # This cache would keep the whole file in memory.
    "enable_external_file_cache": False,
}


@contextmanager
def connect() -> Iterator[tuple[DuckDBPyConnection, Path]]:
    """A connection and a folder for temporary files. The libraries' errors become refusals."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _errors_explained(),
        duckdb.connect(config=SETTINGS | {"temp_directory": folder}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield connection, Path(folder)


@contextmanager
def _errors_explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException) as error:
        cause = str(error).split("Possible")[0].split("The search space")[0]
        cause = " ".join(line[:200] for line in cause.splitlines())
        raise ValueError(f"This cannot be read as one table. {cause}".strip()) from None


class Relation:
    """A `Table` whose columns have types, and a missing value of their own."""

    typed = True
    index: Any = None

    def __init__(self, relation: Any, header: Sequence[object], options: Options) -> None:
        self._source, self.header = relation, [str(name) for name in header]
        rows, columns, self._entries = find_entries(self.header, options)
        self.labels = rows, columns

    def select(self, labels: Sequence[int], numbers: Sequence[int]) -> DuckDBPyRelation:
        """These columns, and then whether the row has more cells than the header."""
        columns = [f"#{position + 1}" for position in (*labels, *numbers)]
        return self._source.project(_aliased([*columns, self.overflow_sql()]))

    def overflow_sql(self) -> str:
        return "false"

    def label_sql(self, column: str) -> str:
        return f"{column}::VARCHAR"

    def holds_text(self, position: int) -> bool:
        column = self.select([], [position])
        strings = _holds_strings(column.types[0])
        top = column.project("#1::VARCHAR AS cell").filter(f"NOT {empty_sql('cell')}")
        cells = [cell for (cell,) in top.limit(SAMPLED_ROWS).fetchall()]
        return are_labels(cells, typed=self.typed and strings)

    def cells(self, labels: Sequence[int], numbers: Sequence[int], length: int) -> Generator[Cells]:
        self._positions = [*labels, *numbers, *self._entries]
        count = len(self._positions)
        with _errors_explained():
            selected = self.select(labels, self._positions[len(labels) :])
            self._rows = selected.filter(_any_filled(selected.types[:count]))
            columns = [f"coalesce({self.label_sql(f'#{i + 1}')}, '')" for i in range(len(labels))]
            columns += _numbers(self._rows, range(len(labels), count))
            query = self._rows.project(_aliased([*columns, f"#{count + 1}::TINYINT"]))
            seen = 0
            with query.to_arrow_reader(length) as reader:
                try:
                    for batch in reader:
                        yield _cells(batch, seen, len(labels), len(numbers))
                        seen += len(batch)
                except OSError as error:  # This is how Arrow hands on DuckDB's errors.
                    raise duckdb.Error(str(error)) from None

    def cell(self, row: int, position: int) -> Cell:
        if position >= len(self.header):
            position = self._entries[position - len(self.header)]
        column = self._rows.project(f"#{self._positions.index(position) + 1}::VARCHAR")
        text = column.limit(1, offset=row - 1).fetchall()[0][0]
        return Cell(place(row, self.header[position]), text or "")


def _aliased(expressions: Sequence[str]) -> str:
    return ", ".join(f"{expression} AS c{i}" for i, expression in enumerate(expressions))


def _cells(batch: pa.RecordBatch, seen: int, labels: int, numbers: int) -> Cells:
    coded = [column.dictionary_encode() for column in batch.columns[:labels]]
    # Arrow's own to_numpy imports pandas, which takes longer than reading a small log.
    *values, overflowing = map(np.from_dlpack, batch.columns[labels:])
    return Cells(
        np.arange(len(batch)) + seen + 1,
        [Coded(column.dictionary.to_pylist(), np.from_dlpack(column.indices)) for column in coded],
        np.reshape(values[:numbers], (-1, len(batch))).astype(np.float64).T,
        np.ascontiguousarray(np.reshape(values[numbers:], (-1, len(batch))).T),
        overflowing > 0,
    )


def filled_sql(position: int) -> str:
    return f"trim(#{position + 1}::VARCHAR) <> ''"


def _holds_strings(kind: Any) -> bool:
    return kind.id in ("varchar", "enum")


def _any_filled(types: Sequence[Any]) -> str:
    """A row is empty if the columns in use are. Most rows settle that with their first cell."""
    tests = [
        f"WHEN {filled_sql(i) if kind == 'VARCHAR' else f'#{i + 1} NOTNULL'} THEN true"
        for i, kind in enumerate(types)
    ]
    return f"CASE {' '.join(tests)} ELSE false END"


def _numbers(relation: DuckDBPyRelation, positions: Sequence[int]) -> list[str]:
    """An expression for each column's numbers."""
    types = relation.types
    texts = [p for p in positions if _holds_strings(types[p])]
    marks = dict.fromkeys(texts)
    if texts:
        top = relation.project(", ".join(f"#{p + 1}" for p in texts))
        top = top.limit(max(20, SAMPLED_CELLS // len(texts))).fetchall()
        marks |= zip(texts, decimal_marks(list(zip(*top, strict=True))), strict=False)
    precisions = ["FLOAT" if kind == "FLOAT" else "DOUBLE" for kind in types]
    return [
        number_sql(f"#{p + 1}::VARCHAR", marks[p])
        if p in marks
        else f"coalesce(TRY_CAST(#{p + 1} AS {precisions[p]}), 'nan')"
        for p in positions
    ]
