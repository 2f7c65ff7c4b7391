"""A checked log, and the passes over it."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._model import Model
from .encoding import Encoding
from .labels import Label
from .offers import Offers
from .store import Fields, Store


class Batch(NamedTuple):
    """Rounds that follow each other in the order for analysis."""

    rows: Int[np.ndarray, " n"]
    actions: Int[np.ndarray, " n"]
    rewards: Float[np.ndarray, " n"]
    propensities: Float[np.ndarray, " n"]
    contexts: Float[np.ndarray, "n rows columns"]
    places: Int[np.ndarray, " n"] = np.zeros(0, int)
    """Each round's position in the log's public arrays."""
    covariates: Float[np.ndarray, "n q"] = np.zeros((0, 0))
    units: Int[np.ndarray, " n"] = np.zeros(0, np.int32)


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
        self, name: str, store: Store, arms: list[Label], labels: tuple[list[Label], list[Label]]
    ) -> None:
        self.name, self.arms, self.rounds = name, arms, store.rounds
        self.row_labels, self.column_labels = labels
        self.covariate_encoding = Encoding()
        self.unit_count = self.skipped = self.unavailable = self.filled = 0
        self.shuffled = self._pooled = self._misreported = self._from_folder = False
        self._stated = Model((0, 0))
        self.overlap: Overlap | None = None
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._store = store
        self._offers: Offers | None = None
        self._as_read: Any = None
        """The log before it was screened, which is done differently for a shared matrix."""
        self._left_out = np.zeros(0, int)
        """The rows that were skipped, unavailable, unrewarded or copies."""
        self._index: Any = None
        """The pandas index of all the rows, if they came with one."""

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
    def shape(self) -> tuple[int, int]:
        """A context's rows and columns: (0, 0) if the log has no contexts."""
        return len(self.row_labels), len(self.column_labels)

    @property
    def rows(self) -> Int[np.ndarray, " rounds"]:
        """Each round's row, counted from 1 below the header. Empty rows are not counted."""
        return self._whole("rows")

    @property
    def ids(self) -> Int[np.ndarray, " rounds"] | None:
        """Each round's decision, if an `Experiment` wrote the log. Its row is 1 more."""
        return self.rows - 1 if self._from_folder else None

    @property
    def actions(self) -> Int[np.ndarray, " rounds"]:
        """Each round's arm, as a position in `arms`."""
        return self._whole("actions")

    @property
    def rewards(self) -> Float[np.ndarray, " rounds"]:
        """Each round's reward."""
        return self._whole("rewards")

    @property
    def propensities(self) -> Float[np.ndarray, " rounds"]:
        """The probability that each round's arm had of being played."""
        return self._whole("propensities")

    @property
    def contexts(self) -> Float[np.ndarray, "rounds rows columns"]:
        """Every context, in memory at once."""
        return self._whole("contexts").astype(np.float64, copy=False)

    @property
    def covariates(self) -> Float[np.ndarray, "rounds q"]:
        """Each round's covariates, centred over the log."""
        return self._whole("covariates")

    @property
    def units(self) -> Int[np.ndarray, " rounds"]:
        """Each round's unit, numbered from 0 in the order of the file; all 0 without `unit`."""
        return self._whole("units")

    def __repr__(self) -> str:
        return f"Log({self.name!r}, rounds={self.rounds}, shape={self.shape}, arms={self.arms})"

    def _whole(self, field: str) -> np.ndarray:
        parts = batches(self, contexts=field == "contexts")
        values = np.concatenate([getattr(batch, field) for batch in parts])
        moved = "places" in self._store.fields
        return values[np.argsort(self._store.whole("places"))] if moved else values


def analyse_in_order(log: Log, order: Int[np.ndarray, " rounds"]) -> None:
    """Rearrange the order for analysis. The log's public arrays keep theirs."""
    if "places" not in log._store.fields:
        log._store.put("places", np.arange(log.rounds))
    log._store = log._store.reordered(order)


def only(log: Log, turns: Int[np.ndarray, " n"]) -> Log:
    """A copy with some of the rounds, by their rising positions in the order for analysis."""
    view = copy.copy(log)
    view._store, view.rounds = log._store.reordered(turns), len(turns)
    view.warnings, view.notes = list(log.warnings), list(log.notes)
    for name in ("places", "units"):
        if name in view._store.fields:
            numbers = np.unique(view._store.whole(name), return_inverse=True)[1]
            view._store.put(name, numbers.astype(np.int32))
            view.unit_count = int(numbers.max()) + 1 if name == "units" else view.unit_count
    return view


def with_units(log: Log, units: Int[np.ndarray, " rounds"]) -> Log:
    """A copy whose units, numbered from 0, are these in the order for analysis."""
    view = only(log, np.arange(log.rounds))
    view._store.put("units", units.astype(np.int32))
    view.unit_count = int(units.max()) + 1
    return view


def pooled(log: Log) -> Log:
    """The log as if it had one arm, for a matrix that all arms share."""
    view: Any = copy.copy(log)
    view.arms, view._pooled = ["shared"], True
    return view


CONTEXT_FIELDS = ("contexts", "row_factors", "column_factors")


def batches(log: Log, *, contexts: bool = True) -> Iterator[Batch]:
    """One pass in the order for analysis. Without `contexts` it is much quicker."""
    wanted = [name for name in Batch._fields if name != "contexts"]
    wanted += CONTEXT_FIELDS if contexts else ()
    start = 0
    for fields in log._store.read(*(name for name in wanted if name in log._store.fields)):
        count = len(fields["rows"])
        defaults = {
            "places": np.arange(start, start + count),
            "covariates": np.zeros((count, 0)),
            "units": np.zeros(count, np.int32),
        }
        whole = defaults | fields | {"contexts": contexts_in(fields)}
        if log._pooled:
            whole["actions"] = np.zeros_like(whole["actions"])
        yield Batch(*(whole[name] for name in Batch._fields))
        start += count


def contexts_in(fields: Fields) -> Float[np.ndarray, "n rows columns"]:
    if "row_factors" in fields:
        return fields["row_factors"][:, :, None] * fields["column_factors"][:, None, :]
    return fields.get("contexts", np.empty((len(fields["rows"]), 0, 0)))


def stretches(log: Log, count: int) -> Iterator[Iterator[tuple[slice, Batch]]]:
    """One pass, as equal stretches of batches with their slices. Finish each before the next."""
    remaining = batches(log)
    batch, first = next(remaining), 0

    def stretch(start: int, stop: int) -> Iterator[tuple[slice, Batch]]:
        nonlocal batch, first
        while start < stop:
            if start == first + len(batch.rows):
                batch, first = next(remaining), start
            piece = Batch(*(part[start - first : stop - first] for part in batch))
            yield slice(start, start + len(piece.rows)), piece
            start += len(piece.rows)

    for start, stop in pairwise(log.rounds * edge // count for edge in range(count + 1)):
        yield stretch(start, stop)
