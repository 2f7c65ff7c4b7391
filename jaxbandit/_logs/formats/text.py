"""Logs in a text file: CSV or TSV, perhaps gzipped."""

import glob
import gzip
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ..columns import Options
from ..source import Table
from .sql import Relation, connect, filled_sql

MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"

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
    # A temporary folder named like job=7 would otherwise become a column.
    "hive_partitioning": False,
}


@contextmanager
def open_table(path: Path, options: Options) -> Iterator[Table]:
    def likeness(line: Sequence[str | None]) -> tuple[int, int]:
        """The header names most roles. A title above it names fewer, or is shorter."""
        return options.roles_named(line), sum(map(bool, line))

    with connect() as (connection, folder):
        copy = _as_utf8(path, options.encoding or "utf-8", folder / "log.csv")
        with copy.open(encoding="utf-8-sig") as text:
            lines = [line.replace('"', "") for line in islice(text, MAX_TITLE_ROWS)] or [""]
        separator = max(SEPARATORS, key=lambda s: max(likeness(line.split(s)) for line in lines))
        relation = connection.read_csv(glob.escape(str(copy)), sep=separator, **AS_CELLS)
        top = relation.limit(MAX_TITLE_ROWS).fetchall()
        if not top:
            raise ValueError("The file is empty. A log needs a header and one row for each round.")
        line = max(range(len(top)), key=lambda i: likeness(top[i]))
        header = [(cell or "").strip() for cell in top[line]]
        yield Text(relation.limit(2**62, offset=line + 1), header, options)


class Text(Relation):
    """A `Table` whose every cell is text."""

    typed = False

    def overflow_sql(self) -> str:
        last_named = max(position for position, name in enumerate(self.header) if name)
        surplus = map(filled_sql, range(last_named + 1, len(self.header)))
        return f"coalesce({' OR '.join(surplus) or 'false'}, false)"

    def label_sql(self, column: str) -> str:
        # R writes every missing value as NA.
        return f"nullif(trim({column}), 'NA')"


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
