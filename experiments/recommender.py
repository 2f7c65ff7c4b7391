"""Simulated shops whose clicks come late, twice or never, and launches over varied shops."""

import heapq
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orjson
from scipy.special import expit, ndtr

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._core.progress import progress_bar
from jaxbandit._live.recommender import Ranking, Request
from jaxbandit._logs.visits import as_json

from .shop import vowpal_wabbit
from .tables import covers, markdown, page_of, ratio

ROUNDS, AFTER, LAST, BATCH = 6000, 500, 1000, 50
PEOPLE, STOCK, LIFE = 800, 30, 100
"""Every LIFE rounds a new item takes the place of the oldest."""

PAUSE, WAIT, DELAY, LOST, REPEATED = 2, 600, 120, 0.05, 0.1
"""Seconds between visitors, the window, a click's median delay; and two shares of the clicks."""

FIRST_SEED = 3000
"""The product was tried and mended on lower ones, but for the prior on rare entries."""

COUNTED = (1 - LOST) * ndtr(np.log(WAIT / DELAY))

DEVICES, KINDS = ("desktop", "phone", "tablet"), ("tea", "books", "shoes", "toys")

USER = "age", "visits", "mobile", "member", "advert", "version"
ITEM = "price", "books", "toys", "on sale", "in stock"
MOST = 40
"""A launch's columns after the constant, and the most items that it has."""


class Visitor(NamedTuple):
    user: dict[str, Any]
    unit: str | None
    items: dict[str, dict[str, Any]]
    rates: np.ndarray
    """Each item's chance of a click that is reported in time."""
    clicks: np.ndarray
    delays: list[float]
    """Those with which a click is reported: none, one or two."""


class Clock:
    now = 0.0

    def __call__(self) -> float:
        return self.now


def visitors(seed: int) -> Iterator[Visitor]:
    """People and items have tastes and merits that no feature shows. Toys come only later."""
    g = np.random.default_rng(seed)
    devices, members = g.integers(3, size=PEOPLE), g.random(PEOPLE) < 0.3
    ages, keenness, towns = g.normal(size=PEOPLE), g.normal(0, 0.4, PEOPLE), g.zipf(1.2, PEOPLE)
    by_age, on_phones, for_members = g.choice([-1, 1]), g.integers(3), g.integers(4)

    def item(number: int) -> tuple[str, dict[str, Any], list[float]]:
        kind, price, sale = g.integers(3 + (number > 50)), g.normal(), g.random() < 0.3
        features = {"kind": KINDS[kind], "price": round(20 + 5 * price, 2), "on sale": sale}
        merit = 0.4 * sale + g.normal(0, 0.1)
        return f"sku-{number}", features, [merit, price, kind == on_phones, kind == for_members]

    stock = deque(map(item, range(STOCK)), STOCK)
    for turn in range(10**9):
        if turn % LIFE == LIFE - 1:
            stock.append(item(STOCK + turn // LIFE))
        who, offered = g.integers(PEOPLE), g.permutation(STOCK)[: g.integers(10, 21)]
        ids, features, traits = zip(*(stock[place] for place in offered), strict=True)
        user = {"device": DEVICES[devices[who]], "age": round(40 + 12 * ages[who])}
        user |= {"member": bool(members[who]), "town": f"town-{towns[who]}", "visit": f"v{turn}"}
        tastes = [1, 0.6 * by_age * ages[who], 1.2 * (devices[who] == 1), 0.8 * members[who]]
        rates = expit(np.array(traits) @ tastes + keenness[who] - 2.3)
        delays = g.lognormal(np.log(DELAY)) + np.array([0, 30])
        reports = (g.random() > LOST) * (1 + (g.random() < REPEATED))
        items, unit = dict(zip(ids, features, strict=True)), str(who) if who % 4 else None
        yield Visitor(user, unit, items, COUNTED * rates, g.random() < rates, [*delays[:reports]])


def request(visitor: Visitor) -> Request:
    texts = as_json(visitor.user, [*visitor.items.items()], orjson.dumps)
    return Request(*texts, None, visitor.unit)


def run(
    folder: Path, stream: list[Visitor], seed: int, pause: float = PAUSE, **options: Any
) -> list[int]:
    """The place of each item that was chosen. Visitors come in batches, as to the server."""
    clock, reports, places = Clock(), [], []
    with jb.Recommender(folder, wait=WAIT, clock=clock, seed=seed, **options) as shop:

        def advance(to: float) -> None:
            while reports and reports[0][0] <= to:
                clock.now, id = heapq.heappop(reports)
                shop.reward(id)
            clock.now = to

        for first in range(0, len(stream), BATCH):
            advance(first * pause)
            batch = stream[first : first + BATCH]
            for visitor, made in zip(batch, shop._rank([*map(request, batch)]), strict=True):
                assert isinstance(made, Ranking)
                places.append(made.action)
                for delay in visitor.delays * int(visitor.clicks[made.action]):
                    heapq.heappush(reports, (clock.now + delay, made.name))
        advance(clock.now + WAIT)
    return places


def run_vowpal_wabbit(stream: list[Visitor], seed: int) -> list[int]:
    """With the same window. It is given its numbers standardised, and no id of the visit."""
    model, waiting, places = vowpal_wabbit(""), deque(), []
    for visitor, draw in zip(
        stream, np.random.default_rng([seed, 1]).random(len(stream)), strict=True
    ):
        user = visitor.user
        lines = [
            f"shared |User {user['device']} age:{(user['age'] - 40) / 12:.3f} "
            f"member:{user['member']:d} {user['town']}",
            *(
                f"|Item {x['kind']} price:{(x['price'] - 20) / 5:.3f} sale:{x['on sale']:d}"
                for x in visitor.items.values()
            ),
        ]
        chances = model.predict(lines)
        places.append(place := int(np.cumsum(chances)[:-1].searchsorted(draw)))
        click = visitor.clicks[place] and min(visitor.delays, default=WAIT) < WAIT
        lines[1 + place] = f"0:{-int(click)}:{chances[place]} {lines[1 + place]}"
        waiting.append(lines)
        if len(waiting) > WAIT // PAUSE:
            model.learn(waiting.popleft())
    return places


def rates_of(stream: list[Visitor], places: list[int]) -> np.ndarray:
    """In each round, the click rates of the item chosen, of a uniform choice and of the best."""
    pairs = zip(stream, places, strict=True)
    return np.array([(x.rates[place], x.rates.mean(), x.rates.max()) for x, place in pairs])


def share_of_lift(rates: np.ndarray) -> float:
    chosen, uniform, best = rates.mean(axis=0)
    return (chosen - uniform) / (best - uniform)


def cheapest(user: Any, items: dict[str, Any]) -> str:
    return min(items, key=lambda id: items[id]["price"])


def one_shop(folder: Path, seed: int) -> dict[str, Any]:
    stream = [*islice(visitors(seed), ROUNDS + AFTER)]
    stream, later = stream[:ROUNDS], stream[ROUNDS:]
    rates = rates_of(stream, run(folder / "cold", stream, seed))
    log = jb.read_log(folder / "cold")
    warm = rates_of(later, run(folder / "warm", later, seed, start_from=log))
    found = jb.analyze(log)
    cheap = rates_of(stream, [[*x.items].index(cheapest(x.user, x.items)) for x in stream])
    (own, uniform, best), candidate = rates.mean(axis=0), jb.policy_value(log, cheapest)
    assert found.lift and found.rounds == ROUNDS
    return {
        "the lift": own - uniform,
        "its estimate's error": float(found.lift.value) - (own - uniform),
        "its standard error": float(found.lift.stderr),
        "its interval covers": covers(found.lift, own - uniform),
        "that for the cheapest item's value": covers(candidate.doubly_robust, cheap[:, 0].mean()),
        "that value has a warning": bool(candidate.warnings),
        "the analysis has a warning": bool(found.warnings),
        "`Recommender`": own,
        "a uniform choice": uniform,
        "Vowpal Wabbit": rates_of(stream, run_vowpal_wabbit(stream, seed))[:, 0].mean(),
        "the best item": best,
        f"the last {LAST:,} rounds": share_of_lift(rates[-LAST:]),
        f"the first {AFTER} of a new folder that starts from this one": share_of_lift(warm),
    }


class Launch(NamedTuple):
    """Arrays whose first column is a constant, as `init` takes them."""

    users: np.ndarray
    items: np.ndarray
    available: np.ndarray
    rates: np.ndarray
    """Each item's chance of a click that comes in time."""
    clicks: np.ndarray
    delays: np.ndarray
    pause: float


def launch(seed: int) -> Launch:
    """A shop of rank 3, with the columns of `USER` and `ITEM`. Adverts and toys begin late."""
    g, rounds = np.random.default_rng([seed, 2]), np.arange(ROUNDS + AFTER)[:, None]
    traits = g.random((len(rounds), 3)) < g.uniform(0.25, 0.5, 3)
    traits &= rounds >= [0, 0, g.integers(1000, 3000)]
    users = np.c_[np.ones(len(rounds)), g.normal(size=(len(rounds), 2)), traits]
    kinds = np.eye(3)[np.arange(MOST) % 3, 1:]
    items = np.c_[np.ones(MOST), g.normal(size=MOST), kinds, g.random(MOST) < 0.3]
    available = np.arange(MOST) < g.integers(10, MOST + 1)
    available = available & (rounds >= kinds[:, 1] * g.integers(1000, 3000))
    tastes = np.zeros((6, 5))
    tastes[0, 0], tastes[0, 4] = g.uniform(-2.8, -1.8), g.uniform(0.2, 0.6)
    tastes[g.integers(1, 3), 1] = g.choice([-1, 1]) * g.uniform(0.4, 0.8)
    tastes[g.integers(3, 6), g.integers(2, 4)] = g.uniform(0.8, 1.6)
    rates, (age, price) = expit(users @ tastes @ items.T), g.uniform([30, 5], [50, 500])
    users = np.c_[users * [1, 12, 2, 1, 1, 1] + [0, age, 6, 0, 0, 0], np.full(len(users), 3)]
    items = np.c_[items * [1, price / 4, 1, 1, 1] + [0, price, 0, 0, 0], np.ones(MOST)]
    # The rates are of clicks in time, since dropping late ones would bend the logit.
    clicks, delays = g.random(rounds.shape) < rates, g.uniform(0, WAIT, len(rounds))
    return Launch(users, items, available, rates, clicks, delays, WAIT / g.integers(100, 1000))


def named(shop: Launch) -> list[Visitor]:
    """The same visitors, as a `Recommender` takes them."""
    items: list[Any] = [dict(zip(ITEM, item[1:], strict=True)) for item in shop.items.tolist()]

    def visitor(user: Any, offered: Any, rates: Any, clicks: Any, delay: float) -> Visitor:
        user = dict(zip(USER, user[1:].tolist(), strict=True))
        offers = {f"sku-{place}": items[place] for place in np.flatnonzero(offered).tolist()}
        return Visitor(user, None, offers, rates[offered], clicks[offered], [delay])

    return [*map(visitor, shop.users, *shop[2:6])]


def new_state(**options: Any) -> jb.State:
    shape = 1 + len(USER), 1 + len(ITEM)
    return jb.init(shape, 3, arms=MOST, link="logit", shared=True, **options)


def run_experiment(folder: Path, shop: Launch, seed: int) -> tuple[jb.State, np.ndarray]:
    """The state at the end, and the actions. Only clicks are reported, once they have come."""
    clock, actions, due = Clock(), np.zeros(ROUNDS, int), np.full(ROUNDS, np.inf)
    with jb.Experiment(folder, new_state(), seed=seed, wait=WAIT, clock=clock) as live:

        def advance(to: float) -> None:
            live.observe(ids := np.flatnonzero(due < to), 1.0)
            clock.now, due[ids] = to, np.inf

        for ids in np.arange(ROUNDS).reshape(-1, BATCH):
            X = jb.Outer(shop.users[ids], shop.items)
            actions[ids] = live.act(X, shop.available[ids]).action
            due[ids] = np.where(
                shop.clicks[ids, actions[ids]], clock.now + shop.delays[ids], np.inf
            )
            advance(clock.now + BATCH * shop.pause)
        advance(clock.now + WAIT)
        return live.state, actions


def replayed(folder: Path, shop: Launch, **options: Any) -> jb.State:
    """A new state that has learnt from an experiment's log."""
    log, X = jb.read_log(folder), jb.Outer(shop.users[:ROUNDS], shop.items)
    outcomes = log.actions, log.rewards, log.propensities
    return jb.replay(new_state(**options), X, *outcomes, available=shop.available[:ROUNDS])[0]


def share_in(shop: Launch, rounds: slice, chances: np.ndarray) -> float:
    rates, offered = shop.rates[rounds], shop.available[rounds]
    uniform, best = rates.mean(axis=1, where=offered), np.max(rates * offered, axis=1)
    return share_of_lift(np.c_[np.sum(rates * chances, axis=1), uniform, best])


def next_share(state: jb.State, shop: Launch) -> float:
    """What a state's policy would earn from the visitors who come after the run."""
    X, offered = jb.Outer(shop.users[ROUNDS:], shop.items), shop.available[ROUNDS:]
    chances = jb.act(state, X, jax.random.key(0), available=offered).probabilities
    return share_in(shop, slice(ROUNDS, None), np.asarray(chances))


def one_launch(folder: Path, seed: int) -> dict[str, Any]:
    shop, last = launch(seed), slice(ROUNDS - LAST, ROUNDS)
    state, actions = run_experiment(folder, shop, seed)
    return {
        "`Experiment`": share_in(shop, last, np.eye(MOST)[actions[last]]),
        "the state that made the log": next_share(state, shop),
        "a `replay` of the log": next_share(replayed(folder, shop), shop),
    }


def one_named_launch(folder: Path, seed: int) -> dict[str, Any]:
    stream = named(shop := launch(seed))[:ROUNDS]
    rates = rates_of(stream, run(folder, stream, seed, shop.pause))
    warned = bool(jb.analyze(folder).warnings)
    return {"`Recommender`": share_of_lift(rates[-LAST:]), "warned": warned}


def repeated(one: Callable[[Path, int], dict[str, Any]], count: int) -> dict[str, np.ndarray]:
    outcomes = []
    with progress_bar("Shops", count) as advance:
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            with tempfile.TemporaryDirectory() as folder:
                outcomes.append(one(Path(folder), seed))
            advance(1)
    return {name: np.array([x[name] for x in outcomes], float) for name in outcomes[0]}


def table_of_shares(found: dict[str, np.ndarray], names: list[str]) -> str:
    rows = [
        [x, ratio(found[x]), f"{np.median(found[x]):.3f}", f"{min(found[x]):.3f}"] for x in names
    ]
    return markdown(["share of the possible lift", "mean", "median", "worst"], rows)


def shops(count: int = 100) -> str:
    found = repeated(one_shop, count)
    names, own = [*found], found["`Recommender`"]
    leads = {name: own - found[name] for name in names[8:11]}
    rates = [[x, ratio(found[x], 4), ratio(leads[x], 4), np.sum(leads[x] > 0)] for x in leads]
    header = ["", "click rate", "the `Recommender`'s lead", "shops in which it leads"]
    late = 1 - COUNTED / (1 - LOST)
    return f"""# Simulated shops

`python -m experiments.recommender`: a default `Recommender` in {count} shops of {ROUNDS:,} rounds.
Each has {PEOPLE} people who come back, of whom a quarter are anonymous. They have a device, an age,
a membership, one of hundreds of towns and an id for the visit. Of {STOCK} items 10 to 20 are on
offer, one is replaced every {LIFE} rounds, and a new kind appears on the way. People and items
also differ in ways that no feature shows. Decisions come in batches of {BATCH}, and
wait for {WAIT // PAUSE} rounds. Of the clicks, {LOST:.0%} are lost,
{late:.0%} come too late and {REPEATED:.0%} come twice.
Monte Carlo standard errors are in brackets. Only the prior on rare entries was tuned on these.

## 95% intervals

The true lift is the mean click rate of the items chosen, less that of those on offer.

{markdown(["", "over the shops"], [[name, ratio(found[name], 4)] for name in names[:7]])}
## Click rates

The `Recommender`'s is {ratio(own, 4)}. Vowpal Wabbit runs `--cb_explore_adf -q UI`, untuned, on the
same visitors with the same window. It gets its numbers standardised, and no id of the visit.

{markdown(header, rates)}
## Learning, and a warm start

The possible lift is that of always showing the best item, by merits that no feature shows too.
The uniform choices alone keep the share under 0.9.

{table_of_shares(found, names[11:])}"""


def launches(count: int = 200) -> str:
    found = repeated(one_launch, count) | repeated(one_named_launch, count // 2)
    return f"""# Launches

`python -m experiments.recommender launches`: {count} shops of {ROUNDS:,} rounds, with default
settings. A logit model of rank 3 holds. Shops differ in its entries and their places, in their
click rates and prices, and in having 10 to {MOST} items. Ages, visits and prices are raw, each side
has a constant column besides its 1, and a trait and a kind first appear after 1,000 to 3,000
rounds. Only clicks are reported, at any time in a window of 100 to 1,000 rounds.
Monte Carlo standard errors are in brackets. The worst shop was studied, but nothing was tuned here.

## The last {LAST:,} rounds

An `Experiment` runs every shop, and a `Recommender` the first {count // 2}.
Visitors come in batches of {BATCH}. The uniform choices alone keep the share under 0.9.

{table_of_shares(found, ["`Experiment`", "`Recommender`"])}
The share of the `Recommender`'s analyses that have any warning is {ratio(found["warned"])}.

## A warm start

The `Experiment`'s policy and a new state's, on the next {AFTER} visitors.

{table_of_shares(found, [*found][1:3])}"""


if __name__ == "__main__":
    study = launches if sys.argv[1:] == ["launches"] else shops
    write_text(page_of(__file__).with_stem(study.__name__), study())
