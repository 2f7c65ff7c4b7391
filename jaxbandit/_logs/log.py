"""A checked log, and the passes over it."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.pytree import take
from .._model import Model
from .columns import side_names
from .encoding import Encoding, encoding_of
from .labels import Label
from .offers import Offers
from .source import batch_length
from .store import Store
from .visits import Visits

FACTORS = ("row_factors", "column_factors")
"""What a store holds in place of contexts that are outer products."""


class Batch(NamedTuple):
    """Some of a log's rounds, in the order for analysis."""

    rows: Int[np.ndarray, " n"]
    actions: Int[np.ndarray, " n"]
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]
    contexts: Float[np.ndarray, "n rows columns"]
    places: Int[np.ndarray, " n"]
    """Each round's position in the log's public arrays."""
    covariates: Float[np.ndarray, "n q"]
    units: Int[np.ndarray, " n"]
    times: Float[np.ndarray, " n"]
    fingerprints: Float[np.ndarray, " n"]
    """Rounds with the same contexts and covariates have the same."""
    stored: Int[np.ndarray, " n"]
    """Where the log's store has each context."""

    @property
    def features(self) -> Float[np.ndarray, "n entries+q"]:
        """All that was known before the choice."""
        return np.hstack([self.contexts.reshape(len(self.rows), -1), self.covariates])


class Overlap(NamedTuple):
    """Each arm's estimated chance of being played, over all rounds."""

    levels: tuple[float, ...]
    """The levels of the quantiles, from 0 to 1."""
    quantiles: list[list[float]]
    """For each arm, its chance's quantile at each level."""
    rare: list[float]
    """For each arm, the share of rounds in which its chance is under 0.05."""


class Log:
    """A logged experiment whose every round has been checked. Get one from `read_log`.

    Its arrays are in the order of the file, of an experiment's decisions, or of `time`. Threads can
    share a log, and it can be pickled.

    Attributes:
        name: The file's name, or the kind of table.
        arms: The arms' labels, sorted. An action is a position in this list.
        row_labels: The labels of a context's rows.
        column_labels: The labels of its columns.
        labels: Those of every side, under `"row"`, `"column"`, `"side3"` and so on.
        covariate_labels: The labels of the covariates, such as `"age"` and `"site=b"`.
        covariate_encoding: Its `encode(values)` turns new values into covariates like the log's.
        rounds: How many rounds were kept.
        unit_count: How many units they come from; 0 without `unit`.
        skipped: How many rounds were left out for a bad cell.
        unavailable: How many were left out by `available`.
        filled: How many empty cells were filled.
        shuffled: Whether the order was ruled out, so that analyses take the rounds at random.
        propensities_estimated: Whether the propensities were fitted, not logged.
        overlap: If they were fitted, the spread of each arm's chance; otherwise None.
        model: The `shape` and number of `covariates`; and the `rank`, `link` and `shared` of the
            `Experiment` that wrote the log, or else None, `"identity"` and False.
        link: The model's.
        shared: The model's.
        warnings: What looks wrong with the log, in words.
        notes: What was done or assumed in reading it, in words. None is a reason for doubt.

    Examples:
        >>> log = jb.read_log({"action": ["b", "a"], "reward": [1.5, 2.5]}, propensity=0.5)
        >>> log.arms, log.actions.tolist()
        (['a', 'b'], [1, 0])
    """

    def __init__(
        self,
        name: str,
        rounds: Batch,
        store: Store,
        arms: list[Label],
        labels: list[list[Label]],
    ) -> None:
        self.name, (self.row_labels, self.column_labels, *self._further_labels) = name, labels
        self.arms: list[Label] = arms
        self.covariate_encoding = encoding_of([])
        self.unit_count = self.skipped = self.unavailable = self.filled = 0
        self.shuffled = self._timed = self._misreported = self._from_folder = False
        self._stated = Model((0, 0))
        self.overlap: Overlap | None = None
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._rounds, self._store = rounds, store
        """Every round, but for its context, which is in the store."""
        self._offers: Offers | None = None
        self._visits: Visits | None = None
        """The users and the items as they were given, if their features have names."""
        self._factors: list[Encoding] = []
        """How a table's columns became the two factors of its contexts, if they did."""
        self._as_read: Any = None
        """The log before it was screened, which is done differently for a shared matrix."""
        self._left_out = np.zeros(0, int)
        """The rows that were skipped, unavailable, unrewarded or copies."""
        self._index: Any = None
        """The pandas index of all the rows, if they came with one."""

    @property
    def rounds(self) -> int:
        return len(self._rounds.rows)

    @property
    def model(self) -> Model:
        return replace(self._stated, shape=self.shape, covariates=len(self.covariate_labels))

    @property
    def link(self) -> str:
        return self.model.link

    @property
    def shared(self) -> bool:
        return self.model.shared

    @property
    def covariate_labels(self) -> list[Label]:
        return self.covariate_encoding.labels

    @property
    def propensities_estimated(self) -> bool:
        return self.overlap is not None

    @property
    def labels(self) -> dict[str, list[Label]]:
        sides = self.row_labels, self.column_labels, *self._further_labels
        return dict(zip(side_names(len(sides)), sides, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        """A context's rows, columns and further sides: (0, 0) if the log has no contexts."""
        return tuple(map(len, self.labels.values()))

    @property
    def rows(self) -> Int[np.ndarray, " rounds"]:
        """Each round's row, counted from 1 below the header. Empty rows are not counted."""
        return self._rounds.rows[self._turns]

    @property
    def ids(self) -> Int[np.ndarray, " rounds"] | None:
        """Each round's decision, if an `Experiment` wrote the log. Its row is 1 more."""
        return self.rows - 1 if self._from_folder else None

    @property
    def actions(self) -> Int[np.ndarray, " rounds"]:
        """Each round's arm, as a position in `arms`."""
        return self._rounds.actions[self._turns]

    @property
    def rewards(self) -> Float[np.ndarray, " rounds"]:
        """Each round's reward."""
        return self._rounds.rewards[self._turns]

    @property
    def propensities(self) -> Float[np.ndarray, " rounds"]:
        """The probability that each round's arm had of being played."""
        return self._rounds.propensities[self._turns]

    @property
    def contexts(self) -> Float[np.ndarray, "rounds rows columns"]:
        """Every context, in memory at once."""
        return rounds_at(self, self._turns).contexts.astype(np.float64, copy=False)

    @property
    def covariates(self) -> Float[np.ndarray, "rounds q"]:
        """Each round's covariates, centred over the log."""
        return self._rounds.covariates[self._turns]

    @property
    def units(self) -> Int[np.ndarray, " rounds"]:
        """Each round's unit, numbered from 0 in the order of the file; all 0 without `unit`."""
        return self._rounds.units[self._turns]

    def __repr__(self) -> str:
        return f"Log({self.name!r}, rounds={self.rounds}, shape={self.shape}, arms={self.arms})"

    @property
    def _turns(self) -> Int[np.ndarray, " rounds"]:
        """For each place in the public arrays, its round's position in the order for analysis."""
        return np.argsort(self._rounds.places, kind="stable")


def changed(log: Log, **fields: np.ndarray) -> Log:
    """A copy whose rounds have other values for some fields. Units must be numbered from 0."""
    view = copy.copy(log)
    view._rounds = log._rounds._replace(**fields)
    view.warnings, view.notes = list(log.warnings), list(log.notes)
    view.unit_count = int(fields["units"].max()) + 1 if "units" in fields else log.unit_count
    return view


def only(log: Log, turns: Int[np.ndarray, " n"]) -> Log:
    """A copy that analyses these rounds in this order. Its public arrays keep their own."""
    rounds = take(log._rounds, turns)
    places, units = (np.unique(x, return_inverse=True)[1] for x in (rounds.places, rounds.units))
    view = changed(log, **rounds._replace(places=places, units=units.astype(np.int32))._asdict())
    view.unit_count = view.unit_count if log.unit_count else 0
    return view


def pooled(log: Log) -> Log:
    """The log as if it had one arm, for a matrix that all arms share."""
    view = changed(log, actions=np.zeros(log.rounds, np.int32))
    view.arms = ["shared"]
    return view


def context_fields(store: Store) -> tuple[str, ...]:
    return FACTORS if FACTORS[0] in store.fields else ("contexts",)


def rounds_at(log: Log, turns: Int[np.ndarray, " n"] | slice) -> Batch:
    """The rounds at some positions in the order for analysis, with their contexts."""
    batch = take(log._rounds, turns)
    first, *second = log._store.take(batch.stored, context_fields(log._store)).values()
    return batch._replace(contexts=first[:, :, None] * second[0][:, None] if second else first)


def batches(log: Log) -> Iterator[Batch]:
    """One pass in the order for analysis."""
    length = batch_length(math.prod(log.shape) + len(log.covariate_labels))
    return (rounds_at(log, slice(x, x + length)) for x in range(0, log.rounds, length))
