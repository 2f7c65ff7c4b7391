"""Logs in a Parquet file."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet

from ..columns import Options
from ..source import Table
from .sql import Relation, connect


@contextmanager
def open_table(path: Path, options: Options) -> Iterator[Table]:
    with connect() as (connection, _):
        # DuckDB would rename a doubled column, and make a column of a folder named like job=7.
        header = pyarrow.parquet.read_schema(path).names
        relation = connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)
        yield Relation(relation, header, options)
