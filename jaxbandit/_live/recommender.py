"""Named features and item ids in, the chosen item out."""

import io
import json
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.checks import check_choice
from .._core.files import CONTROLS
from .._links import LINKS
from .._logs.labels import spelt
from .._logs.visits import MAX_NAME, Visit, as_given, as_json
from .._logs.vocabulary import SHAPES
from .._online.state import State
from .._storage.journal import Decided, holds_experiment, insertions
from .._storage.states import read_state
from .history import history_in
from .learning import Learnt, learnt_from, new_state, replayed, restored
from .requests import checked_reward
from .service import Clock, Service, all_or_nothing


class Recommendation(NamedTuple):
    """A decision that is on disk: its id, the item to show, and the chance that the item had."""

    id: Any
    item: Any
    propensity: float


class Request(NamedTuple):
    """What a decision is asked for, checked. A `deferred` one counts only once it is activated."""

    user: bytes
    items: bytes
    name: str | None
    unit: str | None = None
    deferred: bool = False


class Ranking(NamedTuple):
    name: str
    action: int
    chances: Float[np.ndarray, " items"]


class Recommender(Service):
    """Chooses an item for each visitor and learns from rewards, in a folder that `analyze` reads.

    It is as durable as an `Experiment`, and threads may share it. Items and features may come and
    go. Settings that are left out are the folder's, or in a new one those given below.

    Args:
        folder: Made if it does not exist, and otherwise resumed. It must be on a local disk.
        wait: Seconds after which a decision with no reward gets the default: 600.
        default_reward: 0.
        link: `"logit"`, for rewards from 0 to 1. `"identity"` takes any, and `"log"` counts.
        rank: The most patterns of users by items that are learnt, up to 8: 5.
        start_from: A log or a folder to learn from first, if this folder has no decisions yet.
        clock: Gives the time in seconds.
        seed: Fixes the draws of a new folder. By default it is drawn at random.

    Examples:
        >>> with jb.Recommender("shop") as shop:
        ...     choice = shop.choose({"age": 31}, {"tea": {"price": 4}, "mug": {"price": 9}})
        ...     print(choice.propensity)
        0.5
    """

    _named = True
    _learnt: Learnt

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        wait: float | None = None,
        default_reward: float | None = None,
        link: str | None = None,
        rank: int | None = None,
        start_from: Any = None,
        clock: Clock = time.time,
        seed: int | None = None,
    ) -> None:
        state, self._asked = None, {"link": link, "rank": rank}
        history = cache(lambda link: [] if start_from is None else history_in(start_from, link))
        if not holds_experiment(Path(folder).expanduser()):
            check_choice("link", link or "logit", tuple(LINKS))
            history(link or "logit")  # A log that cannot be used must leave no folder.
            state = new_state(SHAPES[0], 5 if rank is None else rank, link or "logit")
        super().__init__(folder, state, seed, wait, default_reward, clock)
        settings = self._journal.settings
        try:
            if not self._journal.decision_count() and history(settings.link):
                self._inherit(history(settings.link))
        except BaseException:
            self.close()
            raise

    def choose(
        self, user: Mapping[str, Any], items: Mapping[Any, Any], *, unit: Any = None, id: Any = None
    ) -> Recommendation:
        """Choose an item. Features are nested mappings of numbers, text and booleans.

        Args:
            user: The visitor's features.
            items: Those on offer: each one's id, with its features. An item that has none is
                known by its id.
            unit: The person's id, if it is known. `analyze` then allows for those who come back.
            id: Your own name for the decision. The same call again gives the same answer.
        """
        if not isinstance(items, Mapping):
            raise ValueError("items must map each id to its features, which may be {}.")
        offered = [(x if type(x) is str else _plain(x), features) for x, features in items.items()]
        name = None if id is None else checked_id(id)
        (ranking,) = self._rank([Request(*as_json(user, offered), name, spelt(unit) or None)])
        if isinstance(ranking, Exception):
            raise ranking
        item, chance = [*items][ranking.action], ranking.chances[ranking.action]
        return Recommendation(ranking.name if id is None else id, item, float(chance))

    def reward(self, id: Any, value: float = 1.0) -> None:
        """Report a decision's reward. The first in time counts, and any other is only counted."""
        (error,) = self._notify([self._notice("reward", id, value)])
        if error:
            raise error

    def _notice(self, kind: str, id: Any, value: Any = 0) -> tuple[str, str, float]:
        return kind, checked_id(id), checked_reward("The reward", value, self._learnt.state)

    @all_or_nothing
    def _rank(self, requests: Sequence[Request]) -> list[Ranking | ValueError]:
        """Decide with one write to the disk. A request that is refused gets its error."""
        journal, now, first = self._journal, float(self._clock()), self._journal.decision_count()
        draws = np.random.default_rng([journal.settings.seed, first]).random(len(requests))
        known, answers = self._known([x.name for x in requests if x.name]), []
        decisions, names, deferrals = [], [], []
        for (user, items, name, unit, deferred), draw in zip(requests, draws, strict=True):
            id = first + len(decisions)
            # The number keeps the index in order. The rest tells a restored backup's ids apart.
            name = name or f"{id:08x}{secrets.token_hex(8)}"
            if name not in known:
                chances = self._learnt.chances(user, items)
                action = int(chances.cumsum()[:-1].searchsorted(draw, "right"))
                known[name] = Ranking(name, action, chances), items
                chosen = len(chances), action, chances[action]
                decisions.append(Decided(id, now, unit, *chosen, user, items))
                names.append((id, name, chances.astype("<f8").tobytes()))
                deferrals += [(id, now)] * deferred
            ranking, offered = known[name]
            same = offered == items or _ids(offered) == _ids(items)
            answers.append(ranking if same else ValueError(_TAKEN.format(name)))
        if decisions:
            journal.add_decisions(
                decisions,
                ("INSERT INTO requests VALUES (?, ?, ?)", names),
                ("INSERT INTO notices VALUES (NULL, ?, 'deferred', ?, NULL)", deferrals),
            )
        return answers

    @all_or_nothing
    def _notify(self, notices: Sequence[tuple[str, str, float]]) -> list[ValueError | None]:
        """Record rewards and activations with one write. One for an unknown id gets its error."""
        query = "SELECT name, id FROM requests WHERE name IN (SELECT value FROM json_each(?))"
        ids = dict(self._journal.rows(query, json.dumps([name for _, name, _ in notices])))
        found = [(kind, ids[name], value) for kind, name, value in notices if name in ids]
        assert self._window
        self._window.receive(float(self._clock()), found)
        return [None if x in ids else ValueError(_UNKNOWN.format(x)) for _, x, _ in notices]

    def _known(self, names: list[str]) -> dict[str, tuple[Ranking, bytes]]:
        """Earlier decisions of these names, with their items."""
        rows: list[Any] = names and self._journal.rows(
            "SELECT name, action, chances, items FROM requests JOIN decisions USING (id) JOIN "
            "catalogues ON digest = catalogue WHERE name IN (SELECT value FROM json_each(?))",
            json.dumps(names),
        )
        return {x: (Ranking(x, at, np.frombuffer(p, "<f8")), items) for x, at, p, items in rows}

    def _inherit(self, visits: list[Visit]) -> None:
        """Another log's rounds become the folder's first, so that they can be learnt again."""
        decisions = [
            Decided(id, 0, None, x.arms, x.action, x.propensity, x.user, x.items)
            for id, x in enumerate(visits)
        ]
        rows = enumerate(visit.reward for visit in visits)
        rewards = "INSERT INTO rewards VALUES (NULL, ?, 1, 0, ?)", rows
        settings = self._journal.settings._replace(inherited=len(visits))
        self._journal.change(settings, *insertions(decisions), rewards)
        self._catch_up()
        self._checkpoint()

    def _opened(self, state: State | None) -> Learnt:
        journal = self._journal
        call, stored = journal.checkpoint("latest")
        state = read_state(io.BytesIO(stored), journal.path, None)
        for name, own in {"link": journal.settings.link, "rank": state.rank}.items():
            if self._asked[name] not in (None, own):
                raise ValueError(
                    f"{self.folder} has the {name} {own!r}. For another, begin a new folder, with "
                    "this one as start_from."
                )
        return restored(call, state, journal.header("latest")["extra"])

    def _learn(self, ids: Sequence[int], rewards: Sequence[float]) -> None:
        self._learnt = learnt_from(self._journal, self._learnt, len(ids))

    def _warm_up(self) -> None:
        """Compile the learner now, so that no visitor waits for that."""
        state = self._learnt.state
        replayed(state, *(np.ones((1, width)) for width in state.shape), np.ones(1), np.ones(1))

    def _lot(self) -> int:
        """The learner moves only when its rounds have grown by an eighth, so little is lost."""
        return min(max(self._learnt.rounds // 25, 50), 1000)

    def _windowed(self, wait: float | None, default_reward: float | None) -> Any:
        return super()._windowed(wait or self._journal.settings.wait or 600, default_reward)

    def _checkpoint(self, extra: str | None = None) -> None:
        super()._checkpoint(self._learnt.extra())


def checked_id(id: Any) -> str:
    if not 0 < len(name := str(id)) <= MAX_NAME or CONTROLS.search(name):
        raise ValueError(
            f"An id has 1 to {MAX_NAME} characters and no control codes, unlike {name!r:.60}."
        )
    return name


def _ids(items: bytes) -> list[Any]:
    return [id for id, _ in as_given(items)]


def _plain(id: Any) -> int | str:
    return int(id) if isinstance(id, Integral) else str(id)


_TAKEN = "The id {!r} belongs to a decision among other items. Give each decision its own."
_UNKNOWN = "There is no decision with the id {!r} in this folder. Give the id that came with it."
