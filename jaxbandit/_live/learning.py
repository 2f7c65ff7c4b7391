"""How a recommender's learner follows the names that come and go.

A new name takes a free row or column. If it is common, the names are chosen afresh and the latest
rounds are learnt again: they were learnt without it, and its effect would look like a change.
"""

import json
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.checks import check_rank
from .._core.progress import progress_bar
from .._logs.formats.experiment import visits_in
from .._logs.visits import of_user
from .._logs.vocabulary import Census, Side, censuses, chosen
from .._online.driver import replay
from .._online.init import init
from .._online.state import State
from .._storage.journal import Journal
from ..estimators._newton.shared import Outer
from .exploration import Policy, policy_of

MEMORY = 50_000
"""The most rounds that are learnt again, or from another log."""

REVIEWED, MIN_SIGHTINGS = 1000, 3
"""Names are counted in so many of the latest rounds, and need to be in so many at least."""

CHUNK = 500


class Learnt(NamedTuple):
    """A state with the last call that it holds, and the names of its rows and columns."""

    call: int
    state: State
    policy: Policy
    sides: list[Side]
    rounds: int = 0
    review: int = 0
    """The round from which the names are due to be counted again."""
    renewal: int = 0
    """The round from which they may be chosen afresh, so that this costs a bounded share."""

    def chances(self, user: bytes, items: bytes) -> Float[np.ndarray, " items"]:
        return self.policy(self.sides[0].encode([of_user(user)])[0], self.sides[1].offered(items))

    def extra(self) -> str:
        """What a checkpoint keeps beside the state."""
        sides = [(side.scales, side.width) for side in self.sides]
        return json.dumps([sides, *self[4:]])


def new_state(shape: tuple[int, int], rank: int, link: str) -> State:
    """It learns from the item that was shown, so the number on offer costs no compilation."""
    settings = {"shared": True, "logged_by": "other", "weight_power": 0.0, "dtype": "float32"}
    return init(shape, check_rank(rank, (8, 8)), method="newton", link=link, **settings)


def restored(call: int, state: State, extra: str | None) -> Learnt:
    blank: Any = [[({}, width) for width in state.shape]]
    sides, *rounds = json.loads(extra) if extra else blank
    return Learnt(call, state, policy_of(state), [Side(*side) for side in sides], *rounds)


def learnt_from(journal: Journal, learnt: Learnt, count: int) -> Learnt:
    """After the next call's rewards. It depends on the journal alone, so a restart repeats it."""
    call, state, _, sides, rounds, review, renewal = learnt
    call, rounds = call + 1, rounds + count
    if rounds >= review:
        review = rounds + min(rounds // 4, 4 * REVIEWED)
        found = censuses([*visits_in(journal, _latest(journal, call, REVIEWED))], MIN_SIGHTINGS)
        fresh = chosen(found)
        sides = [x.side(side.width, side.scales) for x, side in zip(found, sides, strict=True)]
        if rounds >= renewal and _is_worth(found, fresh, learnt.sides):
            state = new_state((fresh[0].width, fresh[1].width), state.rank, journal.settings.link)
            sides, count, renewal = fresh, MEMORY, rounds + min(rounds, MEMORY) // 2
    ids = _latest(journal, call, count)
    with progress_bar("Learning", len(ids), shown=len(ids) > 10 * CHUNK) as advance:
        for first in range(0, len(ids), CHUNK):
            visits = visits_in(journal, ids[first : first + CHUNK])
            # Rounds before the first click would only set a level that takes long to undo.
            lot = [*(visits if state.round else dropwhile(lambda x: not x.reward, visits))]
            users = sides[0].encode([of_user(visit.user) for visit in lot])
            items = sides[1].encode([visit.played() for visit in lot])
            outcomes = np.reshape([(visit.reward, visit.propensity) for visit in lot], (-1, 2))
            state = replayed(state, users, items, *outcomes.T)
            advance(len(lot))
    return Learnt(call, state, policy_of(state), sides, rounds, review, renewal)


def replayed(state: State, users: np.ndarray, items: np.ndarray, *outcomes: np.ndarray) -> State:
    """The item that was shown is the first of two arms, and the only one on offer."""
    contexts, actions = Outer(users, np.stack([items, items], 1)), np.zeros(len(users), np.int32)
    return replay(state, contexts, actions, *outcomes, available=np.array([True, False]))[0]


def _latest(journal: Journal, call: int, count: int) -> list[int]:
    query = "SELECT id FROM rewards WHERE call <= ? ORDER BY call DESC, turn DESC LIMIT ?"
    return [id for (id,) in journal.rows(query, call, count)][::-1]


def _is_worth(found: list[Census], fresh: list[Side], held: list[Side]) -> bool:
    """Whether the names gained are clearly commoner than those lost, and not only by chance."""
    gained = lost = 0
    for census, new, old in zip(found, fresh, held, strict=True):
        gained += census.weight(new.scales.keys() - old.scales.keys())
        lost += sum(census.counts[name] for name in old.scales.keys() - new.scales.keys())
    return gained > 2 * lost
