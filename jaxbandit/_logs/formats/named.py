"""Visits with named features, as the contexts and the offers of one shared matrix."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from ..._core.files import printable
from ..._core.progress import progress_bar
from ..columns import Options
from ..encoding import adding_variance
from ..labels import Label, listed, order
from ..log import Log
from ..offers import Offer, Offers
from ..source import batch_length
from ..visits import CONSTANT, Features, Visit, Visits, of_user
from ..vocabulary import Census, Side, censuses, chosen
from .arrays import Sliced

SAMPLED_VISITS = 5000


class Named(Sliced):
    """Each round's context: the user's features times those of the item that was shown."""

    def __init__(self, visits: Iterable[Visit], options: Options) -> None:
        if not options.wide or options.covariates:
            raise ValueError("This log names its own features. Give no columns for them.")
        self._visits, self._notes = Visits(visits), []
        if not (count := self._visits.count):
            raise ValueError(
                "The log has no event with a label, which gives a reward and a chance."
            )
        sample = list(islice(self._visits, 0, None, 1 + count // SAMPLED_VISITS))
        found = censuses(sample)
        played = [of_user(x.user) for x in sample], [x.played() for x in sample]
        self._sides = [*map(self._side, ("users", "items"), found, chosen(found), played)]
        self.shape, self.dtype = (count, *(side.width for side in self._sides)), np.dtype(float)
        numbers = ((x.row, x.action, x.reward, x.propensity, x.arms) for x in self._visits)
        rows, actions, rewards, propensities, counts = np.fromiter(numbers, (float, 5)).T
        self.rows, self._actions, self._arms = (
            rows.astype(int),
            actions.astype(int),
            int(counts.max()),
        )
        self.columns = {"action": self._actions, "reward": rewards, "propensity": propensities}
        self._offers, visits = Offers(), iter(self._visits)
        with progress_bar("Encoding features", count, shown=count > 100_000) as advance:
            while lot := list(islice(visits, batch_length(self._arms * self.shape[2]))):
                self._offers.append(np.array([visit.row for visit in lot]), self._offer(lot))
                advance(len(lot))

    def __getitem__(self, rounds: slice) -> np.ndarray:
        rows, actions, contexts = self.rows[rounds], self._actions[rounds], []
        for lot in np.array_split(np.arange(len(rows)), 1 + len(rows) * self._arms // 100_000):
            _, user, items, _ = self._offers.at(rows[lot])
            assert user is not None and items is not None
            contexts.append(np.einsum("nr,nc->nrc", user, items[lot - lot[0], actions[lot]]))
        return np.concatenate(contexts)

    def annotate(self, log: Log) -> None:
        """Give a log its names and its offers. An arm is a position among a round's items."""
        log.row_labels, log.column_labels = (_labels(side) for side in self._sides)
        log._stated = replace(log._stated, rank=None, shared=True)
        log._visits, log._offers, log.notes = self._visits, self._offers, log.notes + self._notes
        number_arms(log, self._arms)

    def _side(self, whose: str, census: Census, side: Side, played: list[Features]) -> Side:
        """In the features' own units. A feature's commonest level comes last, and is left out."""
        names = list(side.scales)[::-1]
        varying = adding_variance([_unscaled(names).encode(played)[:, 1:]])
        kept = [name for name, varies in zip(names, varying, strict=True) if varies]
        if implied := [name for name in names if name not in kept]:
            self._notes.append(
                f"Among the {whose}' features, what follows from the others is the reference that "
                f"they are measured against: {listed(implied)}."
            )
        if pooled := [name for name, _ in census.counts.most_common() if name not in side.scales]:
            self._notes.append(
                f"Among the {whose}' features, what is too rare for a place in the matrix is "
                f"pooled, as if absent: {listed(pooled)}."
            )
        return _unscaled(sorted(kept, key=order))

    def _offer(self, lot: list[Visit]) -> Offer:
        (users, items), same = self._sides, len({visit.items for visit in lot}) == 1
        tables = np.zeros((1 if same else len(lot), self._arms, items.width))
        for table, visit in zip(tables, lot, strict=False):
            offered = items.offered(visit.items)
            table[: len(offered)] = offered
        available = np.broadcast_to(tables[:, :, 0] == 1, (len(lot), self._arms))
        user = users.encode([of_user(visit.user) for visit in lot])
        return Offer(available, user, tables, np.zeros((len(lot), self._arms, 0)))


def number_arms(log: Log, arms: int) -> None:
    """Under a shared matrix, an item that was never played has a value all the same."""
    log._rounds = log._rounds._replace(actions=np.array(log.arms, np.int32)[log._rounds.actions])
    log.arms = [*range(arms)]


def _unscaled(names: list[str]) -> Side:
    return Side(dict.fromkeys(names, (0, 1)), 1 + len(names))


def _labels(side: Side) -> list[Label]:
    return [CONSTANT, *(printable(x) + " (given)" * (x == CONSTANT) for x in side.scales)]
