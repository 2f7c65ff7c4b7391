"""Logs in a text file: CSV or TSV, perhaps gzipped."""

import csv
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from ..columns import Options, find_role
from ..labels import spelt
from ..numerals import number
from ..source import Piece, Table
from .vowpal import Vowpal, format_of

MAX_TITLE_ROWS = 50
MAX_CELL_LENGTH = 2_000_000
STRINGS_AT_ONCE = 10_000
SEPARATORS = ",;\t|"


@contextmanager
def open_table(path: Path, options: Options) -> Iterator[Table]:
    """The text is copied, since it is read more than once and may come from a pipe."""
    encoding = options.encoding or "utf-8"
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        try:
            with opener(path, "rt", encoding=encoding) as text:
                copy.write(text.read(1).removeprefix("\ufeff"))
                shutil.copyfileobj(text, copy)
        except UnicodeError:
            raise ValueError(
                f"This is not text in {encoding}. If it is CSV or TSV, give its encoding, such as "
                'encoding="cp1252" or encoding="utf-16". The other formats are .parquet and .npz.'
            ) from None
        except LookupError:
            raise ValueError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"This is not a whole gzip file: {error}.") from None
        yield Vowpal(copy, kind, options) if (kind := format_of(copy)) else Text(copy, options)


class Text(Table):
    typed = False

    def __init__(self, text: IO[str], options: Options) -> None:
        def likeness(line: Sequence[str]) -> tuple[int, int]:
            """The header names most roles. A title above it names fewer, or is shorter."""
            return options.roles_named(line), sum(map(bool, line))

        self._text, self._options = text, options
        lines = [line.replace('"', "") for line in islice(self._lines(), MAX_TITLE_ROWS)] or [""]
        self._separator = max(SEPARATORS, key=lambda s: max(likeness(x.split(s)) for x in lines))
        top = list(islice(self._records(), MAX_TITLE_ROWS))
        if not top:
            raise ValueError("The file is empty. A log needs a header and one row for each round.")
        self._above = max(range(len(top)), key=lambda i: likeness(top[i][0]))
        super().__init__(top[self._above][0], options)

    def pieces(self, positions: Sequence[int], length: int) -> Generator[Piece]:
        """Python's strings are large and slow to gather, so few are made before Arrow gets them."""
        named = max(position for position, name in enumerate(self.header) if name) + 1
        records = islice(self._records(), self._above + 1, None)
        pick = itemgetter(*positions, positions[0])  # Of one position it would give no tuple.
        while True:
            parts, strings, overflowing, count = [], [], [], 0
            for count, (cells, first, last) in enumerate(islice(records, length), 1):
                if last > first and self._holds_rows(cells):
                    raise _unclosed(first, f"the rows down to line {last} would be one cell")
                if len(cells) != named:
                    overflowing += [count - 1] * bool("".join(cells[named:]).strip())
                    cells += [""] * (named - len(cells))
                strings += pick(cells)
                if len(strings) > STRINGS_AT_ONCE:
                    parts.append(pa.array(strings, pa.large_string()))
                    strings.clear()
            if not count:
                return
            by_rows = pa.concat_arrays([*parts, pa.array(strings, pa.large_string())])
            places = np.arange(len(by_rows)).reshape(count, -1).T[:-1]
            yield Piece(list(map(by_rows.take, places)), np.isin(np.arange(count), overflowing))

    def label(self, cell: object) -> str:
        # R writes every missing value as NA.
        return "" if (text := spelt(cell)) == "NA" else text

    def numbers(self, column: pa.Array, mark: str | None) -> np.ndarray:
        if mark != ",":
            with suppress(pa.ArrowInvalid):  # Arrow takes plain numbers only, but is far quicker.
                return np.asarray(column.cast(pa.float64()))
        return super().numbers(column, mark)

    def _lines(self) -> Iterator[str]:
        """From the top, and without the spaces that people leave after a closing quote."""
        self._text.seek(0)
        for line in self._text:
            yield re.sub(r'" +(?=[,;\t|]|$)', '"', line) if '"' in line and '" ' in line else line

    def _records(self) -> Iterator[tuple[list[str], int, int]]:
        """Each row's cells, with its first and its last line. Only a strict reader loses none."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
        reader = csv.reader(
            self._lines(), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        first = 1
        try:
            for cells in reader:
                if cells:
                    yield cells, first, reader.line_num
                first = reader.line_num + 1
        except csv.Error as error:
            raise _unclosed(first, f"{error} at line {reader.line_num}") from None

    def _holds_rows(self, cells: list[str]) -> bool:
        """Two stray quotes make valid CSV, in which each line would also be a row by itself."""
        lines = [x.split(self._separator) for x in self._separator.join(cells).split("\n") if x]
        reward = find_role(self.header, "reward", self._options)
        return len(lines) > 1 and all(
            len(line) == len(self.header) and np.isfinite(number(line[reward].replace(",", "")))
            for line in lines
        )


def _unclosed(line: int, sign: str) -> ValueError:
    return ValueError(
        f"A quote in the row at line {line} does not close at the end of its cell: {sign}. "
        'Remove it, or write the cell as "a ""quoted"" word".'
    )
