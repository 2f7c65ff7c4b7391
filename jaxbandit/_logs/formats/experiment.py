"""The folder of an `Experiment`, as a log of its rewarded decisions in the order of their ids."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..._core.checks import check_rank
from ..._model import Model
from ..._storage.journal import FILE, Journal, Rewarded
from ..._storage.window import Window, counted
from ...estimators._newton.shared import Outer
from ..columns import Options
from ..log import Log
from ..offers import Offer, Offers
from ..visits import Visit
from .arrays import Arrays, Sliced
from .named import Named, number_arms

ROUNDS_AT_ONCE = 500
"""Each may hold a context for every arm."""

MAX_MISSING_SHARE = 0.01
"""Fewer decisions without a reward can bias a rate by no more than this share of itself."""


@contextmanager
def open_table(folder: Path, options: Options) -> Iterator["Recorded"]:
    if not (folder / FILE).is_file():
        raise ValueError(f"This folder holds no {FILE}. Give a file, or an Experiment's folder.")
    now = time.time()
    with closing(Journal(folder, writes=False)) as journal:
        if journal.settings.wait:  # In the reader's own copy, since the service may have stopped.
            latest = journal.value("SELECT total((SELECT max(time) FROM decisions))")
            Window(journal).settle(now if journal.settings.wall else latest)
        with journal.transaction():
            yield Recorded(journal, options)


class Recorded(Arrays):
    """A `Table`, which also knows the experiment's covariates, units, model and offers."""

    def __init__(self, journal: Journal, options: Options) -> None:
        if options.action not in (None, "action"):
            raise ValueError("An experiment's folder has its own actions. Leave `action` out.")
        names = "id", "time", "unit", "action", "reward", "propensity"
        rows = journal.rows(
            "SELECT id, decisions.time, unit, action, reward, propensity "
            "FROM rewards JOIN decisions USING (id) WHERE id >= ? ORDER BY id",
            first := journal.settings.inherited,
        )
        if not rows:
            wait = journal.settings.wait
            cure = f"A decision waits {wait:g} s for one." if wait else "Report them with observe."
            raise ValueError(f"The experiment has no rewards yet. {cure}")
        self._pending, self._empty = journal.pending(), journal.empty_offers()
        self._decisions, self._rewarded = np.arange(first, journal.decision_count()), len(rows)
        rows = rows[: _settled(np.array([row[0] for row in rows]), self._pending)]
        arrays: dict[str, Any] = dict(
            zip(names, map(np.array, zip(*rows, strict=True)), strict=True)
        )
        self._journal, self._model, self._ids = journal, _model_in(journal), arrays["id"]
        named = journal.settings.named
        self._named = Named(visits_in(journal, self._ids.tolist()), options) if named else None
        arrays["context"] = self._named or _Played(journal, self._ids, 0, self._model.shape)
        self._covariates = [f"covariate {place}" for place in range(self._model.covariates)]
        if self._covariates:
            played = _Played(journal, self._ids, 1, (self._model.covariates,))[:]
            arrays |= zip(self._covariates, played.T, strict=True)
        unit = options.unit or ("unit" if any(arrays["unit"]) else None)
        arrays["unit"] = np.array([row[2] or f"stranger of id {row[0]}" for row in rows], object)
        self.options = options._replace(
            covariates=options.covariates or tuple(self._covariates), unit=unit, any_arms=True
        )
        super().__init__(arrays, self.options)

    def annotate(self, log: Log) -> None:
        """Tell a log how the experiment was set up, and what became of its other decisions."""
        log._stated, log._from_folder = self._model, True
        log._rounds = log._rounds._replace(rows=self._ids[log._rounds.rows - 1] + 1)
        log._left_out = np.setdiff1d(self._decisions + 1, log.rows)
        (self._named.annotate if self._named else self._add_offers)(log)
        log.unavailable += self._empty
        if self._empty:
            log.notes.append(f"In {self._empty:,} rounds no arm was on offer. They are left out.")
        if unsettled := self._rewarded - len(self._ids):
            log.notes.append(
                f"Rewards from id {self._pending.min():,} on are still coming in, and the quick "
                f"ones may be unlike the rest. So those {unsettled:,} are left out for now."
            )
        if counts := counted(self._journal):
            log.notes.append(f"Under the window for rewards, {', '.join(counts)}.")
        if len(self._pending):
            lost = _has_gaps(self._ids, self._pending)
            (log.warnings if lost else log.notes).append(
                f"{len(self._pending):,} of {len(self._decisions) - self._empty:,} decisions have "
                "no reward, and are left out."
                + " Unless rewards go missing at random, that biases the results: report 0s too."
                * lost
            )

    def _add_offers(self, log: Log) -> None:
        arms, fewest, masks, whole = self._journal.rows(
            "SELECT max(arms), min(arms), count(available), max(catalogue IS NULL) FROM decisions"
        )[0]
        if not (self._model.shared or masks or fewest < arms):
            return
        if self._model.shared:
            number_arms(log, arms)
        log._offers = Offers()
        for ids, (offered, actions, *_) in _lots(self._journal, self._ids, arms):
            available = np.ones((len(ids), arms), bool)
            available &= available if offered.available is None else offered.available
            offer = Offer(available[:, np.array(log.arms)])
            if self._model.shared:
                shifts = np.zeros((len(ids), arms, len(log.covariate_labels)), np.float32)
                for place, label in enumerate(log.covariate_labels):
                    if offered.covariates is not None and label in self._covariates:
                        own = offered.covariates[..., self._covariates.index(str(label))]
                        shifts[..., place] = own - own[np.arange(len(ids)), actions, None]
                offer = Offer(available, *_factors(offered.contexts, whole), shifts)
            log._offers.append(ids + 1, offer)


def visits_in(journal: Journal, ids: Sequence[int]) -> Iterator[Visit]:
    """Some of a recommender's decisions, which must have their rewards."""
    for first in range(0, len(ids), ROUNDS_AT_ONCE):
        rows = journal.rows(
            "SELECT value + 1, context, items, action, reward, propensity FROM json_each(?) "
            "CROSS JOIN decisions d ON d.id = value JOIN rewards r ON r.id = value "
            "JOIN catalogues ON digest = catalogue",
            json.dumps(ids[first : first + ROUNDS_AT_ONCE]),
        )
        yield from map(Visit._make, rows)


def _has_gaps(ids: np.ndarray, pending: np.ndarray) -> bool:
    """Whether enough rewards are missing among these to matter. Later decisions bias nothing."""
    return bool(np.sum(pending < ids[-1]) >= MAX_MISSING_SHARE * len(ids))


def _settled(ids: np.ndarray, pending: np.ndarray) -> int:
    """How many rewards to use: if only the later half has gaps, those before the first gap."""
    complete = int(np.searchsorted(ids, pending.min())) if _has_gaps(ids, pending) else 0
    return complete if 2 * complete >= len(ids) else len(ids)


def _model_in(journal: Journal) -> Model:
    given, rank = journal.settings, journal.header("first")["settings"]["rank"]
    return Model(
        given.shape, check_rank(rank, given.shape), given.link, given.covariates, given.shared
    )


def _lots(
    journal: Journal, ids: np.ndarray, arms: int | None = None
) -> Iterator[tuple[np.ndarray, Rewarded]]:
    for lot in np.split(ids, range(ROUNDS_AT_ONCE, len(ids), ROUNDS_AT_ONCE)):
        ends = lot[[0, -1]].tolist()
        yield lot, journal.rewarded("id BETWEEN ? AND ? ORDER BY id", *ends, arms=arms)


def _factors(contexts: Any, whole: bool) -> tuple[np.ndarray, np.ndarray]:
    """A user and items. If any decision had `whole` contexts, those are the items of a user 1."""
    if isinstance(contexts, Outer):
        user, items = map(np.asarray, contexts)
        items = items.reshape(-1, *items.shape[-2:])
        if not whole:
            return user, items
        contexts = user[:, None, :, None] * items[:, :, None, :]
    return np.ones((len(contexts), 1)), contexts.reshape(*contexts.shape[:2], -1)


class _Played(Sliced):
    """Each round's context (part 0) or covariates (part 1), for the arm that was played."""

    def __init__(
        self, journal: Journal, ids: np.ndarray, part: int, shape: tuple[int, ...]
    ) -> None:
        self._journal, self._ids, self._part = journal, ids, part
        self.shape, self.dtype = (len(ids), *shape), np.dtype(journal.settings.dtype)

    def __getitem__(self, rounds: slice) -> np.ndarray:
        lots = _lots(self._journal, self._ids[rounds])
        return np.concatenate([self._played(lot) for _, lot in lots])

    def _played(self, lot: Rewarded) -> np.ndarray:
        values: Any = lot.offered[self._part]
        played = np.arange(len(lot.actions)), lot.actions
        if isinstance(values, Outer):
            user, items = map(np.asarray, values)
            return user[:, :, None] * items[played[3 - items.ndim :]][:, None, :]
        return values[played] if self._journal.settings.shared else values
