"""Logs that are tables: text, Parquet, or a data frame. DuckDB splits them into cells."""

import glob
import gzip
import shutil
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow.parquet

from .columns import Names, find_entries, find_roles
from .numbers import decimal_marks, number_sql
from .source import Cells, Source, batch_length

MOST_TITLE_ROWS = 50
SAMPLED_CELLS = 100_000
"""How much of a table's top shows which decimal mark it uses."""

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    # This cache would keep the whole file in memory.
    "enable_external_file_cache": False,
}


@contextmanager
def open_table(table: Any, names: Names, encoding: str | None, folder: Path) -> Iterator[Source]:
    """A file or a data frame. `folder` is for temporary files."""
    try:
        with duckdb.connect(config=SETTINGS | {"temp_directory": str(folder)}) as connection:
            connection.execute("SET enable_progress_bar = false")
            if not isinstance(table, Path):
                header = getattr(table, "column_names", None)
                header = table.columns if not isinstance(header, list) else header
                relation = connection.register("given", table).table("given")
            elif table.suffix.lower() in (".parquet", ".pq"):
                header = pyarrow.parquet.read_schema(table).names
                relation = connection.read_parquet(glob.escape(str(table)))
            else:
                text = _as_utf8(table, encoding or "utf-8", folder / "log.csv")
                header, relation = _below_header(connection.read_csv(str(text), **AS_CELLS), names)
            yield _source(relation, [str(name) for name in header], names)
    except (duckdb.Error, pyarrow.ArrowException) as error:
        cause = str(error).split("Possible")[0].split("The search space")[0]
        cause = " ".join(line[:200] for line in cause.splitlines())
        raise ValueError(f"This cannot be read as one table. {cause}".strip()) from None


AS_CELLS: dict[str, Any] = {
    "header": False,
    "all_varchar": True,
    # Short rows, such as a title, are padded. That needs one thread, since a cell may span lines.
    "null_padding": True,
    "parallel": False,
    "quotechar": '"',
    "escapechar": '"',
    "comment": "",
    "sample_size": 2048,
}


def _as_utf8(path: Path, encoding: str, copy: Path) -> Path:
    """Python decodes, since DuckDB would have to download an extension for most encodings."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as text, copy.open("w", encoding="utf-8") as out:
            shutil.copyfileobj(text, out)
    except UnicodeError:
        raise ValueError(
            f"This is not text in {encoding}. If it is CSV or TSV, give its encoding, such as "
            "--encoding cp1252 or --encoding utf-16. The other formats are .parquet and .npz."
        ) from None
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"This is not a whole gzip file: {error}.") from None
    return copy


def _below_header(
    relation: duckdb.DuckDBPyRelation, names: Names
) -> tuple[list[str], duckdb.DuckDBPyRelation]:
    """The header is the line that names most roles. A title above it names fewer, or is shorter."""
    top = relation.limit(MOST_TITLE_ROWS).fetchall()
    if not top:
        raise ValueError("The file is empty. A log needs a header and one row for each round.")
    line = max(range(len(top)), key=lambda i: (names.found_in(top[i]), sum(map(bool, top[i]))))
    return [(cell or "").strip() for cell in top[line]], relation.limit(2**62, offset=line + 1)


def _source(relation: duckdb.DuckDBPyRelation, header: Sequence[str], names: Names) -> Source:
    roles = list(find_roles(header, names).values())
    row_labels, column_labels, entries = find_entries(header, names.context or "x")
    if names.context and not entries:
        raise ValueError(f"No column is named {names.context}.<row>.<column>. Check --context.")
    used = roles + entries
    last_named = max(position for position, name in enumerate(header) if name)
    surplus = " OR ".join(map(_filled, range(last_named + 1, len(header)))) or "false"
    relation = relation.filter(_any_filled(used, relation))

    numbers = _numbers(relation, used[1:])
    action = f"coalesce(#{used[0] + 1}::VARCHAR, '')"
    query = relation.project(", ".join([action, f"coalesce({surplus}, false)", *numbers]))

    def cells() -> Generator[Cells]:
        with query.to_arrow_reader(batch_length(len(entries))) as reader:
            try:
                yield from (_cells(batch, len(roles) - 1) for batch in reader)
            except OSError as error:  # which is how Arrow hands on DuckDB's errors
                raise duckdb.Error(str(error)) from None

    def text(row: int, column: int) -> str:
        cell = relation.project(f"#{used[column] + 1}::VARCHAR").limit(1, offset=row)
        return cell.fetchall()[0][0] or ""

    return Source((row_labels, column_labels), [header[p] for p in used], cells(), text)


def _cells(batch: pyarrow.RecordBatch, outcomes: int) -> Cells:
    played = batch.column(0).dictionary_encode()
    overflowing, *values = (column.to_numpy(zero_copy_only=False) for column in batch.columns[1:])
    return Cells(
        played.dictionary.to_pylist(),
        played.indices.to_numpy(),
        np.column_stack(values[:outcomes]).astype(np.float64),
        np.ascontiguousarray(np.reshape(values[outcomes:], (-1, len(batch))).T),
        overflowing,
    )


def _filled(position: int) -> str:
    return f"trim(#{position + 1}::VARCHAR) <> ''"


def _any_filled(positions: Sequence[int], relation: duckdb.DuckDBPyRelation) -> str:
    """A row is empty if the columns in use are. Most rows settle that with their first cell."""
    types = relation.types
    tests = [
        f"WHEN {_filled(p)} THEN true"
        if types[p] == "VARCHAR"
        else f"WHEN #{p + 1} NOTNULL THEN true"
        for p in positions
    ]
    return f"CASE {' '.join(tests)} ELSE false END"


def _numbers(relation: duckdb.DuckDBPyRelation, positions: Sequence[int]) -> list[str]:
    """An expression for each column's numbers."""
    types = relation.types
    texts = [p for p in positions if types[p].id in ("varchar", "enum")]
    marks = {}
    if texts:
        top = relation.project(", ".join(f"#{p + 1}" for p in texts))
        top = top.limit(max(20, SAMPLED_CELLS // len(texts))).fetchall()
        marks = dict(zip(texts, decimal_marks(list(zip(*top, strict=True))), strict=False))
    return [
        number_sql(f"#{p + 1}::VARCHAR", marks.get(p))
        if p in texts
        else f"TRY_CAST(#{p + 1} AS {'FLOAT' if types[p] == 'FLOAT' else 'DOUBLE'})"
        for p in positions
    ]
