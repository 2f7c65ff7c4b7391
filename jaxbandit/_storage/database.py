"""A connection to SQLite that notices a damaged file, and whose errors name their cause."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PATIENCE = 60
"""Seconds to wait for another program to let go of the file."""

SMALLEST_PAGE = 512

TEMPORARY = ""
"""The address of a file that only one connection sees, and that never outlives it."""

Change = tuple[str, Iterable[Any]]
"""A statement, and the rows for which to run it."""


def address_of(path: Path | str) -> str:
    """Never creates the file. If that is write-protected, SQLite opens it for reading."""
    return f"{Path(path).resolve().as_uri()}?mode=rw"


class Database:
    """`address` is what is opened: the file at `path`, which errors name, or a draft or copy."""

    def __init__(self, path: Path, address: str) -> None:
        self.path, self._file = path, path.resolve()
        with self._explained():
            self._connection = sqlite3.connect(
                address,
                uri=True,
                timeout=PATIENCE,
                isolation_level=None,
                check_same_thread=False,
            )

    def close(self) -> None:
        self._connection.close()

    def rows(self, query: str, *parameters: Any, **named: Any) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, named or parameters).fetchall()

    def value(self, query: str, *parameters: Any) -> Any:
        return self.rows(query, *parameters)[0][0]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A view that other programs' writes do not change."""
        with self._explained(), self._connection:
            self._connection.execute("BEGIN")
            yield

    def write(self, *changes: Change) -> None:
        """Run each statement for each of its rows. All are on disk when this returns, or none."""
        self.check_length()
        # Not `transaction`: Ctrl-C can strand a generator, and with it an open transaction.
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for statement, rows in changes:
                self._connection.executemany(statement, rows)

    def check_length(self) -> None:
        """SQLite notices whole pages that are missing, but fills a part of one with zeros."""
        if not self._file.exists():
            raise self._gone()
        size = self._file.stat().st_size
        if size < SMALLEST_PAGE or size % self.value("PRAGMA page_size"):
            raise self.damaged(f"it has been cut short, at {size:,} bytes")

    def damaged(self, cause: object) -> ValueError:
        return ValueError(
            f"{self.path} is damaged, or is not an experiment's file: {cause}. Use a backup."
        )

    def _gone(self) -> OSError:
        return FileNotFoundError(
            f"{self.path} was deleted, moved or replaced while it was open, so nothing more can "
            "be recorded. Close this Experiment, and open the folder where it is now, or a backup."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_READONLY_DBMOVED":
                raise self._gone() from error
            if name.startswith("SQLITE_BUSY"):
                raise TimeoutError(
                    f"Another program holds {self.path}, so nothing was changed. End its query, "
                    "and call again. Run long queries on a copy from jaxbandit.backup."
                ) from error
            if name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
                raise PermissionError(
                    f"{self.path} could not be used: {error}. Check that you may write to it and "
                    "to its folder. After a crash, even a reader must, to undo the last call."
                ) from error
            if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise OSError(
                    f"{self.path} could not be used: {error}. Nothing was changed. If the disk is "
                    "full, make room and call again. A reader needs room for a copy in TMPDIR."
                ) from error
            raise self.damaged(error) from error
