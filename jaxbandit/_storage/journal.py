"""An experiment's decisions, rewards and checkpoints in SQLite. docs/saving.md has the format.

A commit goes into the one file, behind a rollback journal. With a write-ahead log the latest calls
would lie in a second file, which another connection deletes if it believes itself the last. The
price is that a reader holds the writer up, so readers take a copy, a little at a time.
"""

import hashlib
import io
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._core.files import atomically
from .._core.progress import progress_bar
from ..estimators._newton.shared import Outer
from .database import TEMPORARY, Change, Database, address_of

FILE, VERSION = "experiment.sqlite", 2

MAX_STATE_BYTES = 2**29
"""A checkpoint is one value, and SQLite holds none over a billion bytes."""

SYNCHRONOUS = "FULL"
"""A commit then waits for the disk four times, where a write-ahead log waits once. With any fewer,
a power cut could damage the file."""

LOT_BYTES = 2**22
"""About how much a reader copies at once, while the writer may have to wait."""

GROWING = "catalogues", "decisions", "rewards", "notices", "requests"
"""The tables whose rows never change, so that they need not be copied at one moment."""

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
)
SINCE_VERSION_1 = (
    "CREATE TABLE notices (turn INTEGER PRIMARY KEY, id INTEGER NOT NULL, kind TEXT NOT NULL, "
    "time REAL NOT NULL, reward REAL)",
    "CREATE INDEX notices_by_id ON notices (id)",
    "CREATE TABLE requests (id INTEGER PRIMARY KEY, name TEXT UNIQUE, chances BLOB NOT NULL)",
    f"PRAGMA user_version = {VERSION}",
)

ROUND = "arms, action, propensity, context, catalogue, covariates, available"


def noticed(kind: str) -> str:
    """In SQL, whether the decision `d` has a notice of a kind."""
    return f"EXISTS (SELECT 1 FROM notices n WHERE n.id = d.id AND kind = '{kind}')"


UNSETTLED = f"action >= 0 AND id NOT IN (SELECT id FROM rewards) AND NOT {noticed('dropped')}"


class Settings(NamedTuple):
    """What a reader needs to know without loading a state, and the seed of the draws."""

    shape: tuple[int, ...]
    dtype: str
    shared: bool
    covariates: int
    link: str
    seed: int
    named: bool = False
    """Whether a `Recommender` made the decisions, whose users and items are then JSON."""
    inherited: int = 0
    """How many of the first decisions were copied from another log, only to be learnt from."""
    wait: float | None = None
    default_reward: float = 0.0
    wall: bool = True
    """Whether the times are Unix times, so that a reader can tell which windows have closed."""


class Offered(NamedTuple):
    """What some decisions were made from, as `act` and `replay` take it."""

    contexts: Float[np.ndarray, "n *arms rows columns"] | Any
    """Or an `Outer`."""
    covariates: Float[np.ndarray, "n *arms count"] | None
    available: Bool[np.ndarray, "n arms"] | None


class Decided(NamedTuple):
    """A row of the table of decisions, with its table of items in place of the digest."""

    id: int
    time: float
    unit: str | None
    arms: int
    action: int
    propensity: float
    context: bytes
    items: bytes | None
    covariates: bytes | None = None
    available: bytes | None = None


class Rewarded(NamedTuple):
    """Decisions whose rewards have come."""

    offered: Offered
    actions: Int[np.ndarray, " n"]
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]


def holds_experiment(folder: Path) -> bool:
    """Whether there is an experiment's file, or what SQLite kept beside one."""
    return any(folder.glob(f"{FILE}*"))


def create(folder: Path, settings: Settings, state: bytes) -> None:
    with _drafted(folder, folder / FILE) as draft:
        _make_tables(draft)
        draft.rows("INSERT INTO settings VALUES (?)", json.dumps(settings._asdict()))
        for name in ("first", "latest"):
            draft.rows("INSERT INTO checkpoints VALUES (?, 0, ?)", name, state)


def backup(folder: str | os.PathLike[str], to: str | os.PathLike[str]) -> None:
    """Copy an experiment as it is at this moment. It is safe in any process, while a service runs.

    Args:
        folder: The folder of an `Experiment`.
        to: A folder that holds no experiment yet. `Experiment` and `analyze` can open it.

    Examples:
        >>> with jb.Experiment("running", jb.init((8, 6), 2)) as live:
        ...     decision = live.act(np.ones((8, 6)))
        ...     jb.backup("running", "monday")
        >>> with jb.Experiment("monday") as restored:
        ...     print(restored.pending)
        [0]
    """
    path, to = Path(folder).expanduser() / FILE, Path(to).expanduser()
    if holds_experiment(to):
        raise ValueError(f"{to} holds an experiment already. Give each backup a folder of its own.")
    _check(path)
    to.mkdir(parents=True, exist_ok=True)
    with _drafted(to, path) as draft:
        _fill(draft, path)


def _check(path: Path) -> None:
    """Require a file that is all there, in a format that this version reads."""
    if not path.is_file():
        raise ValueError(f"{path} is missing. Check the folder's name, or use a backup.")
    with closing(Database(path, address_of(path))) as database:
        # Version 0.2 kept a write-ahead log, and SQLite never leaves its index without it.
        if Path(f"{path}-shm").exists() and not Path(f"{path}-wal").exists():
            raise database.damaged(f"{FILE}-wal, which held its latest calls, is missing")
        database.check_length()
        if (version := database.value("PRAGMA user_version")) > VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this jaxbandit reads up to "
                f"version {VERSION}. Upgrade jaxbandit."
            )


@contextmanager
def _drafted(folder: Path, named: Path) -> Iterator[Database]:
    """A new file appears only once it is whole, so that an empty one is always a damaged one."""
    with (
        atomically(folder / FILE) as file,
        closing(Database(named, address_of(file.name))) as draft,
    ):
        yield draft


def _make_tables(draft: Database) -> None:
    quick = "PRAGMA journal_mode = MEMORY", "PRAGMA synchronous = OFF"
    for statement in (*quick, *SCHEMA, *SINCE_VERSION_1):
        draft.rows(statement)


def _fill(copy: Database, path: Path) -> None:
    """Copy what a file holds at this moment, in lots between which its writer goes on."""
    _make_tables(copy)
    copy.rows("ATTACH ? AS source", address_of(path))
    with copy.transaction():
        tables = [x for (x,) in copy.rows("SELECT name FROM source.sqlite_master") if x in GROWING]
        ends = [copy.value(f"SELECT coalesce(max(rowid) + 1, 0) FROM source.{x}") for x in tables]
        for table in ("settings", "checkpoints"):
            copy.rows(f"INSERT INTO main.{table} SELECT * FROM source.{table}")
    lots = 1 + path.stat().st_size // LOT_BYTES
    with progress_bar("Copying the experiment", lots, shown=lots > 100) as advance:
        for lot in range(lots):
            for table, end in zip(tables, ends, strict=True):
                rows = f"SELECT * FROM source.{table} WHERE rowid >= ? AND rowid < ?"
                bounds = end * lot // lots, end * (lot + 1) // lots
                copy.rows(f"INSERT INTO main.{table} {rows}", *bounds)
            advance(1)
    copy.rows("DETACH source")


class Journal(Database):
    """The writer's connection to a folder's file, or a reader's own copy of it."""

    def __init__(self, folder: Path, writes: bool) -> None:
        path = folder / FILE
        _check(path)
        super().__init__(path, address_of(path) if writes else TEMPORARY)
        try:
            if writes:
                self._prepare_to_write()
            else:
                _fill(self, path)
            stored = json.loads(self.value("SELECT json FROM settings"))
            self.settings = Settings(**stored | {"shape": tuple(stored["shape"])})
            self._issued = self.decision_count()
        except BaseException:
            self.close()
            raise

    def _prepare_to_write(self) -> None:
        # A file that a crash caught in a commit is half-written without its rollback journal.
        guarded = Path(f"{self.path}-journal").exists()
        if not guarded and (found := self.value("PRAGMA integrity_check(1)")) != "ok":
            raise self.damaged(found)
        self.rows(f"PRAGMA synchronous = {SYNCHRONOUS}")
        self.rows("PRAGMA fullfsync = ON")
        self.rows("PRAGMA journal_mode = PERSIST")  # This takes in a write-ahead log, if any.
        self.rows(f"PRAGMA journal_size_limit = {LOT_BYTES}")
        if self.value("PRAGMA user_version") < VERSION:
            with self.transaction():
                for statement in SINCE_VERSION_1:
                    self.rows(statement)

    def change(self, settings: Settings, *others: Change) -> None:
        """Store other settings, together with any other changes."""
        if settings != self.settings:
            self.write(
                ("UPDATE settings SET json = ?", [(json.dumps(settings._asdict()),)]), *others
            )
            self.settings = settings

    def put_checkpoint(self, name: str, call: int, state: bytes) -> None:
        self.write(("REPLACE INTO checkpoints VALUES (?, ?, ?)", [(name, call, state)]))

    def checkpoint(self, name: str) -> tuple[int, bytes]:
        """A state, after the number of the last call of `observe` that it has learnt from."""
        return self.rows("SELECT call, state FROM checkpoints WHERE name = ?", name)[0]

    def header(self, name: str) -> dict[str, Any]:
        """That of a checkpoint, which can be read without the state's code."""
        return json.loads(np.load(io.BytesIO(self.checkpoint(name)[1]))["header"].item())

    def ends(self) -> tuple[int, int, int]:
        """The number of decisions, the last call and the last notice."""
        return self.rows(
            "SELECT (SELECT coalesce(max(id) + 1, 0) FROM decisions), "
            "(SELECT coalesce(max(call), 0) FROM rewards), "
            "(SELECT coalesce(max(turn), 0) FROM notices)"
        )[0]

    def decision_count(self) -> int:
        return self.ends()[0]

    def last_call(self) -> int:
        return self.ends()[1]

    def notice_counts(self) -> Counter[str]:
        return Counter(dict(self.rows("SELECT kind, count(*) FROM notices GROUP BY kind")))

    def pending(self) -> Int[np.ndarray, " n"]:
        """The decisions that played an arm, and have no reward."""
        query = f"SELECT id FROM decisions d WHERE {UNSETTLED} AND NOT {noticed('reward')}"
        return np.array(self.rows(query), np.int64).ravel()

    def empty_offers(self) -> int:
        return self.value("SELECT count(*) FROM decisions WHERE action < 0")

    def add_decisions(self, decisions: Sequence[Decided], *others: Change) -> None:
        """Record decisions, together with any other changes."""
        if decisions[0].id < self._issued:
            raise self.damaged("it has lost decisions since it was opened")
        self.write(*insertions(decisions), *others)
        self._issued = decisions[-1].id + 1

    def statuses(self, ids: Sequence[int]) -> list[tuple[int, int | None, float | None]]:
        """Each id with its action and its reward. Either is None if there is none."""
        return self.rows(
            "SELECT value, action, reward FROM json_each(?) LEFT JOIN decisions d ON d.id = value "
            "LEFT JOIN rewards r ON r.id = value",
            json.dumps(ids),
        )

    def add_rewards(
        self, call: int, ids: Sequence[int], rewards: Sequence[float], now: float
    ) -> None:
        rows = zip(ids, repeat(call), repeat(now), rewards, strict=False)
        self.write(("INSERT INTO rewards VALUES (NULL, ?, ?, ?, ?)", rows))

    def rewards_of(self, call: int) -> tuple[Sequence[int], Sequence[float]]:
        """The ids and the rewards that `add_rewards` was given."""
        rows = self.rows("SELECT id, reward FROM rewards WHERE call = ? ORDER BY turn", call)
        ids, rewards = zip(*rows, strict=True)
        return ids, rewards

    def take_back(self, decisions: int, call: int, notice: int) -> None:
        """Go back to earlier `ends`. What came after them was never announced."""
        if self.ends() != (decisions, call, notice):
            self.write(
                ("DELETE FROM decisions WHERE id >= ?", [(decisions,)]),
                ("DELETE FROM requests WHERE id >= ?", [(decisions,)]),
                ("DELETE FROM rewards WHERE call > ?", [(call,)]),
                ("DELETE FROM notices WHERE turn > ?", [(notice,)]),
            )
            self._issued = decisions

    def rewarded(self, condition: str, *parameters: Any, arms: int | None = None) -> Rewarded:
        """The rounds that meet an SQL condition. An arm that was added later was not on offer."""
        query = f"SELECT reward, {ROUND} FROM rewards JOIN decisions USING (id) WHERE {condition}"
        return self._rounds(arms, *zip(*self.rows(query, *parameters), strict=True))

    def with_rewards(self, ids: Sequence[int], rewards: Sequence[float], arms: int) -> Rewarded:
        """Some decisions, in the order given, with rewards that need not be recorded yet."""
        query = f"SELECT {ROUND} FROM json_each(?) CROSS JOIN decisions d ON d.id = value"
        return self._rounds(arms, rewards, *zip(*self.rows(query, json.dumps(ids)), strict=True))

    def _rounds(self, arms: int | None, rewards: Sequence[float], *columns: Any) -> Rewarded:
        counts, actions, propensities, *blobs = columns
        offered = self._offered(np.array(counts), arms or max(counts), *blobs)
        return Rewarded(offered, np.int32(actions), np.array(rewards), np.array(propensities))  # pyright: ignore[reportArgumentType]

    def _offered(self, counts: np.ndarray, arms: int, *blobs: Any) -> Offered:
        (contexts, digests, covariates, masks), settings = blobs, self.settings
        dtype, (rows, columns, *_) = np.dtype(settings.dtype).newbyteorder("<"), settings.shape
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
        return Offered(_stacked(contexts, dtype, (*each, *settings.shape)), covariates, available)


def insertions(decisions: Sequence[Decided]) -> tuple[Change, Change]:
    """Each table of items is stored once, and a decision holds its digest."""
    tables = {decision.items for decision in decisions} - {None}
    digests = {table: hashlib.sha256(table or b"").digest()[:16] for table in tables}
    rows = [(*x[:7], digests.get(x.items), *x[8:]) for x in decisions]
    return (
        ("INSERT OR IGNORE INTO catalogues (items, digest) VALUES (?, ?)", digests.items()),
        ("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows),
    )


def as_blobs(offered: Offered) -> tuple[Any, ...]:
    """The last four fields of some decisions."""
    contexts, tables = offered.contexts, repeat(None)
    if isinstance(contexts, Outer):
        contexts, items = map(np.asarray, contexts)
        tables = _blobs(items) if items.ndim == 3 else repeat(_blobs(items[None])[0])
    return _blobs(contexts), tables, _blobs(offered.covariates), _blobs(offered.available)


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
