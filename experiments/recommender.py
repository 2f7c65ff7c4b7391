"""Simulated shops with named features, whose clicks come late, twice or never."""

import heapq
import tempfile
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._core.progress import progress_bar

from .shop import vowpal_wabbit
from .tables import markdown, page_of

SHOPS, ROUNDS, AFTER, LAST = 100, 6000, 500, 1000
PEOPLE, STOCK, LIFE = 800, 30, 100
"""Every LIFE rounds a new item takes the place of the oldest."""

PAUSE, WAIT, DELAY, LOST, REPEATED = 2, 600, 120, 0.05, 0.1
"""Seconds between visitors, the window, a click's median delay; and two shares of the clicks."""

COUNTED = (1 - LOST) * ndtr(np.log(WAIT / DELAY))

DEVICES, KINDS = ("desktop", "phone", "tablet"), ("tea", "books", "shoes", "toys")


class Visitor(NamedTuple):
    user: dict[str, Any]
    unit: int | None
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
        items, unit = dict(zip(ids, features, strict=True)), int(who) if who % 4 else None
        yield Visitor(user, unit, items, COUNTED * rates, g.random() < rates, [*delays[:reports]])


def run(folder: Path, stream: list[Visitor], seed: int, **options: Any) -> list[int]:
    """The place of each item that was chosen."""
    clock, reports, places = Clock(), [], []
    with jb.Recommender(folder, wait=WAIT, clock=clock, seed=seed, **options) as shop:

        def advance(to: float) -> None:
            while reports and reports[0][0] <= to:
                clock.now, id = heapq.heappop(reports)
                shop.reward(id)
            clock.now = to

        for turn, visitor in enumerate(stream):
            advance(turn * PAUSE)
            choice = shop.choose(visitor.user, visitor.items, unit=visitor.unit)
            places.append(place := [*visitor.items].index(choice.item))
            for delay in visitor.delays * int(visitor.clicks[place]):
                heapq.heappush(reports, (clock.now + delay, choice.id))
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


def covers(found: jb.Estimate, truth: float) -> bool:
    low, high = found.conf_int()
    return bool(low <= truth <= high and np.isfinite(found.stderr))


def one_shop(folder: Path, seed: int) -> dict[str, float]:
    stream = [*islice(visitors(seed), ROUNDS + AFTER)]
    stream, later = stream[:ROUNDS], stream[ROUNDS:]
    rates = rates_of(stream, run(folder / "cold", stream, seed))
    log = jb.read_log(folder / "cold")
    warm = rates_of(later, run(folder / "warm", later, seed, start_from=log))
    found, lift = jb.analyze(log), np.mean(rates[:, 0] - rates[:, 1])
    cheap = rates_of(stream, [[*x.items].index(cheapest(x.user, x.items)) for x in stream])
    assert found.lift and found.rounds == ROUNDS
    results = {
        "lift": lift,
        "stderr": float(found.lift.stderr),
        "error": float(found.lift.value) - lift,
        "covered": covers(found.lift, lift),
        "candidate": covers(jb.policy_value(log, cheapest).doubly_robust, cheap[:, 0].mean()),
        "warned": bool(found.warnings),
        "late share": share_of_lift(rates[-LAST:]),
        "warm share": share_of_lift(warm),
        "cold share": share_of_lift(rates[:AFTER]),
    }
    names = "`Recommender`", "a uniform choice", "the best item"
    results |= zip(names, rates.mean(axis=0), strict=True)
    results["Vowpal Wabbit"] = rates_of(stream, run_vowpal_wabbit(stream, seed))[:, 0].mean()
    return results


def main(shops: int = SHOPS) -> None:
    outcomes = []
    with progress_bar("Shops", shops) as advance:
        for seed in range(shops):
            with tempfile.TemporaryDirectory() as folder:
                outcomes.append(one_shop(Path(folder), seed))
            advance(1)
    found = {name: np.array([x[name] for x in outcomes], float) for name in outcomes[0]}

    def mean(values: np.ndarray, digits: int = 3) -> str:
        return f"{values.mean():.{digits}f} ({values.std(ddof=1) / shops**0.5:.{digits}f})"

    own = found["`Recommender`"]
    rates = [
        [name, mean(found[name], 4), mean(own - found[name], 4), int(np.sum(own > found[name]))]
        for name in ("a uniform choice", "Vowpal Wabbit", "the best item")
    ]
    shares = {
        f"last {LAST:,} rounds": "late share",
        f"first {AFTER} rounds": "cold share",
        f"first {AFTER} of a new folder that starts from those {ROUNDS:,}": "warm share",
    }
    shares = [[name, mean(found[x]), f"{found[x].min():.2f}"] for name, x in shares.items()]
    write_text(
        page_of(__file__),
        f"""# Simulated shops

`python -m experiments.recommender`: {shops} shops of {
            ROUNDS:,} rounds, with a default `Recommender`.
Each has {
            PEOPLE
        } people who come back, of whom a quarter are anonymous. They have a device, an age, a
membership, one of hundreds of towns and an id for the visit. Of {
            STOCK
        } items 10 to 20 are on offer,
one is replaced every {LIFE} rounds, and a new kind appears on the way. People and items also differ
in ways that no feature shows. A decision waits for {WAIT // PAUSE} rounds. Of the clicks, {
            LOST:.0%} are lost,
{1 - COUNTED / (1 - LOST):.0%} come too late and {
            REPEATED:.0%} come twice. Monte Carlo standard errors are in brackets.

## 95% intervals

The truth is the mean click rate of the items chosen, less that of those on offer.

{
            markdown(
                ["", "over the shops"],
                [
                    ["the lift", mean(found["lift"], 4)],
                    ["its estimate's error", mean(found["error"], 4)],
                    ["its standard error", mean(found["stderr"], 4)],
                    ["its interval covers", mean(found["covered"])],
                    ["that for always showing the cheapest item covers", mean(found["candidate"])],
                    ["the analysis has a warning", mean(found["warned"])],
                ],
            )
        }
## Click rates

The `Recommender`'s is {
            mean(own, 4)
        }. Vowpal Wabbit runs `--cb_explore_adf -q UI`, untuned, on the same
visitors with the same window. Its numbers are standardised for it, and the visit's id is left out.

{markdown(["", "click rate", "the `Recommender`'s lead", "shops in which it leads"], rates)}
## Share of the possible lift

The uniform choices alone keep this under 0.9.

{markdown(["", "mean", "worst shop"], shares)}""",
    )


if __name__ == "__main__":
    main()
