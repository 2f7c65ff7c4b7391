"""The folder of an `Experiment`, as a log of its decisions in the order of their rewards."""

import io
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..._model import Model
from ..._storage.journal import FILE, Journal
from ...estimators._newton.shared import Outer
from ..columns import Options
from ..log import Log, analyse_in_order
from .arrays import Arrays, Sliced

ROUNDS_AT_ONCE = 500
"""Each may hold a context for every arm."""

MAX_MISSING_SHARE = 0.01
"""Fewer decisions without a reward are usual while an experiment runs, and get only a note."""


@contextmanager
def open_table(folder: Path, options: Options) -> Iterator["Recorded"]:
    if not (folder / FILE).is_file():
        raise ValueError(f"This folder holds no {FILE}. Give a file, or an Experiment's folder.")
    with closing(Journal(folder, writes=False)) as journal, journal.transaction():
        if journal.settings is None or not journal.last_call():
            raise ValueError("The experiment has no rewards yet. Report them with observe.")
        yield Recorded(journal, options)


class Recorded(Arrays):
    """A `Table`, which also knows the experiment's covariates, units and model."""

    def __init__(self, journal: Journal, options: Options) -> None:
        names = "id", "time", "unit", "action", "reward", "propensity"
        rows = journal.rows(
            "SELECT id, decisions.time, unit, action, reward, propensity "
            "FROM rewards JOIN decisions USING (id) ORDER BY turn"
        )
        arrays: dict[str, Any] = dict(
            zip(names, map(np.array, zip(*rows, strict=True)), strict=True)
        )
        self._model, self._ids = _model_in(journal), arrays["id"]
        self._missing, self._empty = len(journal.pending()), journal.empty_offers()
        arrays["context"] = _Played(journal, len(rows), 0, self._model.shape)
        covariates = [f"covariate {place}" for place in range(self._model.covariates)]
        if covariates:
            arrays |= zip(
                covariates, _Played(journal, len(rows), 1, (len(covariates),))[:].T, strict=True
            )
        unit = options.unit or (None if arrays["unit"][0] is None else "unit")
        self.options = options._replace(
            covariates=options.covariates or tuple(covariates), unit=unit, any_arms=True
        )
        super().__init__(arrays, self.options)

    def annotate(self, log: Log) -> None:
        """Tell a log how the experiment was set up, and what became of its other decisions."""
        log._stated = self._model
        if not self.options.time:  # Clicks may come sooner than their absence, and so in runs.
            analyse_in_order(log, np.argsort(self._ids[log.rows - 1]))
        log.unavailable += self._empty
        if self._empty:
            log.notes.append(f"In {self._empty:,} rounds no arm was on offer. They are left out.")
        if self._missing:
            total = self._rounds + self._missing
            (log.warnings if self._missing >= MAX_MISSING_SHARE * total else log.notes).append(
                f"{self._missing:,} of {total:,} decisions have no reward, and are left out. "
                "Unless rewards go missing at random, that biases the results: report 0s too."
            )


def _model_in(journal: Journal) -> Model:
    """The rank is in the header of the first state, which can be read without the state's code."""
    header = json.loads(np.load(io.BytesIO(journal.checkpoint("first")[1]))["header"].item())
    given, rank = journal.settings, header["settings"]["rank"]
    return Model(given.shape, rank, given.link, given.covariates, given.shared)


class _Played(Sliced):
    """Each round's context (part 0) or covariates (part 1), for the arm that was played."""

    def __init__(self, journal: Journal, rounds: int, part: int, shape: tuple[int, ...]) -> None:
        self._journal, self._part = journal, part
        self.shape, self.dtype = (rounds, *shape), np.dtype(journal.settings.dtype)

    def __getitem__(self, rounds: slice) -> np.ndarray:
        turns = range(1, 1 + self.shape[0])[rounds]
        lots = (turns[start:][:ROUNDS_AT_ONCE] for start in range(0, len(turns), ROUNDS_AT_ONCE))
        return np.concatenate([self._between(lot[0], lot[-1]) for lot in lots])

    def _between(self, first: int, last: int) -> np.ndarray:
        offered, actions, *_ = self._journal.rewarded(
            "turn BETWEEN ? AND ? ORDER BY turn", first, last
        )
        values: Any = offered[self._part]
        played = np.arange(len(actions)), actions
        if isinstance(values, Outer):
            user, items = map(np.asarray, values)
            return user[:, :, None] * items[played[3 - items.ndim :]][:, None, :]
        return values[played] if self._journal.settings.shared else values
