"""An experiment's decisions, rewards and checkpoints in SQLite. docs/saving.md has the format."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..estimators._newton.shared import Outer

FILE, VERSION = "experiment.sqlite", 1

MAX_STATE_BYTES = 2**29
"""A checkpoint is one value, and SQLite holds none over a billion bytes."""

SCHEMA = (
    "CREATE TABLE settings (json TEXT NOT NULL)",
    "CREATE TABLE checkpoints (name TEXT PRIMARY KEY, call INTEGER NOT NULL, state BLOB NOT NULL)",
    "CREATE TABLE catalogues (digest BLOB PRIMARY KEY, items BLOB NOT NULL)",
    "CREATE TABLE decisions (id INTEGER PRIMARY KEY, time REAL NOT NULL, unit TEXT, "
    "arms INTEGER NOT NULL, action INTEGER NOT NULL, propensity REAL NOT NULL, "
    "context BLOB NOT NULL, catalogue BLOB, covariates BLOB, available BLOB)",
    "CREATE TABLE rewards (turn INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, "
    "call INTEGER NOT NULL, time REAL NOT NULL, reward REAL NOT NULL)",
    "CREATE INDEX rewards_by_call ON rewards (call)",
    f"PRAGMA user_version = {VERSION}",
)


class Settings(NamedTuple):
    """What a reader needs to know without loading a state, and the seed of the draws."""

    shape: tuple[int, int]
    dtype: str
    shared: bool
    covariates: int
    link: str
    seed: int


class Offered(NamedTuple):
    """What some decisions were made from, as `act` and `replay` take it."""

    contexts: Float[np.ndarray, "n *arms rows columns"] | Any
    """Or an `Outer`."""
    covariates: Float[np.ndarray, "n *arms count"] | None
    available: Bool[np.ndarray, "n arms"] | None


class Rewarded(NamedTuple):
    """Decisions whose rewards have come."""

    offered: Offered
    actions: Int[np.ndarray, " n"]
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]


class Journal:
    """One connection. What a `transaction` writes is on disk, all or none of it, when that ends."""

    def __init__(self, folder: Path, writes: bool) -> None:
        self.path, self._writes = folder / FILE, writes
        address = f"{self.path.resolve().as_uri()}?mode={'rwc' if writes else 'ro'}"
        with self._explained():
            self._database = sqlite3.connect(
                address, uri=True, timeout=60, isolation_level=None, check_same_thread=False
            )
            version = self.value("PRAGMA user_version")
            if version > VERSION:
                raise ValueError(
                    f"{self.path} has format version {version}, and this jaxbandit reads up to "
                    f"version {VERSION}. Upgrade jaxbandit."
                )
            self.settings: Any = None
            """None until `begin` has finished."""
            if version:
                stored = json.loads(self.value("SELECT json FROM settings"))
                self.settings = Settings(**stored | {"shape": tuple(stored["shape"])})
            if writes:
                # With a write-ahead log a commit is one sync, and readers hold no writer up.
                self._database.execute("PRAGMA journal_mode = WAL")
                self._database.execute("PRAGMA synchronous = FULL")
                self._database.execute("PRAGMA fullfsync = ON")

    def close(self) -> None:
        if self._writes:
            # Then the file stands alone, and opens on a read-only disk. A reader may prevent it.
            with suppress(sqlite3.Error):
                self._database.execute("PRAGMA busy_timeout = 0")
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """For a reader, a view that later writes do not change."""
        with self._explained(), self._database:
            self._database.execute("BEGIN")
            yield

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        return self._database.execute(query, parameters).fetchall()

    def value(self, query: str, *parameters: Any) -> Any:
        return self.rows(query, *parameters)[0][0]

    def begin(self, settings: Settings, state: bytes) -> None:
        for statement in SCHEMA:
            self.rows(statement)
        self.rows("INSERT INTO settings VALUES (?)", json.dumps(settings._asdict()))
        for name in ("first", "latest"):
            self.put_checkpoint(name, 0, state)
        self.settings = settings

    def put_checkpoint(self, name: str, call: int, state: bytes) -> None:
        self.rows("REPLACE INTO checkpoints VALUES (?, ?, ?)", name, call, state)

    def checkpoint(self, name: str) -> tuple[int, bytes]:
        """A state, after the number of the last call of `observe` that it has learnt from."""
        return self.rows("SELECT call, state FROM checkpoints WHERE name = ?", name)[0]

    def decision_count(self) -> int:
        return self.value("SELECT coalesce(max(id) + 1, 0) FROM decisions")

    def last_call(self) -> int:
        return self.value("SELECT coalesce(max(call), 0) FROM rewards")

    def pending(self) -> Int[np.ndarray, " n"]:
        """The decisions that played an arm, and have no reward."""
        query = "SELECT id FROM decisions WHERE action >= 0 AND id NOT IN (SELECT id FROM rewards)"
        return np.array(self.rows(query), np.int64).ravel()

    def empty_offers(self) -> int:
        return self.value("SELECT count(*) FROM decisions WHERE action < 0")

    def add_decisions(
        self, ids: np.ndarray, offered: Offered, units: Any, arms: int, *chosen: np.ndarray
    ) -> None:
        """`chosen` holds the actions and the propensities."""
        contexts, catalogues = offered.contexts, repeat(None)
        if isinstance(contexts, Outer):
            contexts, catalogues = contexts.user, self._add_catalogues(np.asarray(contexts.items))
        about = (
            ids.tolist(),
            repeat(time.time()),
            units,
            repeat(arms),
            *(x.tolist() for x in chosen),
        )
        blobs = _blobs(contexts), catalogues, _blobs(offered.covariates), _blobs(offered.available)
        statement = "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._database.executemany(statement, zip(*about, *blobs, strict=False))

    def statuses(self, ids: Sequence[int]) -> list[tuple[int, int | None, float | None]]:
        """Each id with its action and its reward. Either is None if there is none."""
        return self.rows(
            "SELECT value, action, reward FROM json_each(?) LEFT JOIN decisions d ON d.id = value "
            "LEFT JOIN rewards r ON r.id = value",
            json.dumps(ids),
        )

    def add_rewards(self, ids: Sequence[int], rewards: Sequence[float]) -> None:
        rows = zip(ids, repeat(self.last_call() + 1), repeat(time.time()), rewards, strict=False)
        self._database.executemany("INSERT INTO rewards VALUES (NULL, ?, ?, ?, ?)", rows)

    def rewarded(self, condition: str, *parameters: Any, arms: int | None = None) -> Rewarded:
        """The rounds that meet an SQL condition. An arm that was added later was not on offer."""
        rows = self.rows(
            "SELECT arms, action, reward, propensity, context, catalogue, covariates, available "
            f"FROM rewards JOIN decisions USING (id) WHERE {condition}",
            *parameters,
        )
        counts, actions, rewards, propensities, *blobs = zip(*rows, strict=True)
        offered = self._offered(np.array(counts), arms or max(counts), *blobs)
        return Rewarded(offered, np.int32(actions), np.array(rewards), np.array(propensities))  # pyright: ignore[reportArgumentType]

    def _add_catalogues(self, items: np.ndarray) -> Any:
        """Each decision's digest of its table of items, which is stored only once."""
        tables = list(_blobs(items.reshape(-1, *items.shape[-2:])))
        digests = [hashlib.sha256(table).digest()[:16] for table in tables]
        statement = "INSERT OR IGNORE INTO catalogues VALUES (?, ?)"
        self._database.executemany(statement, zip(digests, tables, strict=True))
        return repeat(digests[0]) if items.ndim == 2 else digests

    def _offered(self, counts: np.ndarray, arms: int, *blobs: Any) -> Offered:
        (contexts, digests, covariates, masks), settings = blobs, self.settings
        dtype, (rows, columns) = np.dtype(settings.dtype).newbyteorder("<"), settings.shape
        each = (arms,) if settings.shared else ()
        available = None
        if any(masks) or counts.min() < arms:
            flags = [mask or b"\1" * count for mask, count in zip(masks, counts, strict=True)]
            available = _stacked(flags, np.dtype(bool), (arms,))
        count = settings.covariates
        covariates = _stacked(covariates, dtype, (*each, count)) if count else None
        query = "SELECT items FROM catalogues WHERE digest = ?"
        tables = {
            digest: _stacked([self.value(query, digest)], dtype, (arms, columns))[0]
            for digest in set(digests) - {None}
        }
        if all(digests):
            items = (
                tables[digests[0]] if len(tables) == 1 else np.stack([tables[x] for x in digests])
            )
            return Offered(Outer(_stacked(contexts, dtype, (rows,)), items), covariates, available)
        # If some decisions were given whole contexts, the others' must be built too.
        contexts = [
            (np.frombuffer(x, dtype)[:, None] * tables[digest][:, None]).tobytes() if digest else x
            for x, digest in zip(contexts, digests, strict=True)
        ]
        return Offered(_stacked(contexts, dtype, (*each, rows, columns)), covariates, available)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(
                f"{self.path} could not be used: {error}. Nothing was changed. If the disk is "
                "full, make room and call again."
            ) from error
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f"{self.path} is damaged, or is not an experiment's file: {error}. Use a backup."
            ) from error


def _blobs(values: Any) -> Any:
    """Each row's bytes, little-endian; or None for ever."""
    if values is None:
        return repeat(None)
    return [row.tobytes() for row in values.astype(values.dtype.newbyteorder("<"), copy=False)]


def _stacked(blobs: Sequence[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """One array from its rows' bytes. A row from before an arm was added is padded with zeros."""
    size = dtype.itemsize * int(np.prod(shape))
    joined = b"".join(blob.ljust(size, b"\0") for blob in blobs)
    return np.frombuffer(joined, dtype).reshape(len(blobs), *shape)
