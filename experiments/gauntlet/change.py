"""Worlds that change: a shop whose tastes do, and two arms whose matrices grow, turn or jump."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from scipy.special import expit

import jaxbandit as jb
from jaxbandit import Status
from jaxbandit._inference.fits import checked_ranks, combined, fit_arms
from jaxbandit._logs.example import play

from ..kinds import LEVELS, SIGMA, STRENGTHS
from ..shop import vowpal_wabbit
from ..tables import covers, markdown, ratio

ROUNDS, PART, ITEMS = 6000, 1000, 30
CHANGES = {
    "stable": (ROUNDS, ROUNDS),
    "abrupt": (3000, 3000),
    "all reversed": (3000, 3000),
    "gradual": (0, ROUNDS),
}
LEARNING_RATES = 0.003, 0.01, 0.03, 0.1, 0.5
HALF_LIFE, STEPS, LINKS = 500, 2000, ("identity", "logit")


def visitor(key: jax.Array) -> jax.Array:
    """A constant, an age, a count of visits, and whether mobile and a member."""
    first, second = jax.random.split(key)
    traits = jax.random.bernoulli(second, jnp.array([0.5, 0.3]))
    return jnp.concatenate([jnp.ones(1), jax.random.normal(first, (2,)), traits])


def shop(change: str, seed: int) -> jb.Environment:
    """Items have a constant, a price, whether shoes or books, and whether on sale.

    When tastes change, the old prefer cheap items and not dear ones, and mobiles books to shoes.
    """
    generator, tastes = np.random.default_rng(seed), np.zeros((2, 1, 5, 5), np.float32)
    kinds, prices = generator.integers(3, size=ITEMS), generator.normal(size=ITEMS)
    items = np.c_[np.ones(ITEMS), prices, kinds == 1, kinds == 2, generator.random(ITEMS) < 0.3]
    tastes[..., 0, 0], tastes[..., 0, 4] = -2.3, 0.4
    tastes[:, 0, 1, 1], tastes[0, 0, 3, 2], tastes[1, 0, 3, 3] = (0.6, -0.6), 1.2, 1.2
    if change == "all reversed":
        tastes[1, ..., 1:] = -tastes[0, ..., 1:]
    world = jb.environments.users_and_items((5, 5), items=items, contexts=visitor, link="logit")
    (start, end), pair = CHANGES[change], (replace(world, matrices=x) for x in tastes)
    return jb.environments.drifting(*pair, start=start, end=end)


@jax.jit
def run_shop(world: jb.Environment, seed: int) -> tuple[jb.environments.Draw, jax.Array, jb.State]:
    drawn = world.sample(jax.random.key(seed), ROUNDS)
    state = jb.init((5, 5), 3, arms=ITEMS, link="logit", shared=True)
    state, info = jb.rollout(state, drawn.context, drawn.rewards, jax.random.key(seed + 10**6))
    return drawn, info.action, state


def run_vowpal_wabbit(drawn: jb.environments.Draw, rate: float, seed: int) -> np.ndarray:
    """With epsilon 0.1 too, and a step that does not decay, as its manual advises under drift."""

    def features(values: np.ndarray) -> str:
        return " ".join(f"{place}:{value:.3f}" for place, value in enumerate(values) if value)

    model, actions = vowpal_wabbit(f"--epsilon 0.1 --power_t 0 -l {rate}"), []
    items = [f"|Item {features(item)}" for item in drawn.context.items[0]]
    draws = np.random.default_rng([seed, 1]).random(ROUNDS)
    for user, clicks, draw in zip(drawn.context.user, drawn.rewards, draws, strict=True):
        lines = [f"shared |User {features(user)}", *items]
        chances = model.predict(lines)
        actions.append(place := int(np.cumsum(chances)[:-1].searchsorted(draw)))
        lines[1 + place] = f"0:{-int(clicks[place])}:{chances[place]} {lines[1 + place]}"
        model.learn(lines)
    return np.array(actions)


def gains(means: np.ndarray, actions: Any) -> np.ndarray:
    """In each part of the run, the clicks gained over a uniform choice, and the most possible."""
    chosen = np.stack([means[np.arange(ROUNDS), actions], means.max(axis=1)])
    return (chosen - means.mean(axis=1)).reshape(2, -1, PART).sum(axis=2)


def one_shop(change: str, seed: int, rates: tuple[float, ...] = ()) -> dict[str, Any]:
    drawn, actions, state = jax.device_get(run_shop(shop(change, seed), seed))
    plays = [actions, *(run_vowpal_wabbit(drawn, rate, seed) for rate in rates)]
    gained, possible = np.stack([gains(drawn.means, x) for x in plays], axis=1)
    return {
        "shares": gained[0] / possible[0],
        "regrets": np.sum(possible - gained, axis=1),
        "named": bool(jb.diagnose(state).status & Status.DRIFT),
    }


def shops(reps: int = 100, rivalled: int = 6) -> str:
    """Vowpal Wabbit plays the first `rivalled` of the changing shops, at each learning rate."""
    rows = []
    for change in CHANGES:
        count = rivalled * (change != "stable")
        runs = [one_shop(change, seed, LEARNING_RATES * (seed < count)) for seed in range(reps)]
        row = [change, *(f"{x:.2f}" for x in np.median([run["shares"] for run in runs], axis=0))]
        row += [ratio([run["named"] for run in runs]), "", ""]
        if count:
            own, *rivals = np.transpose([run["regrets"] for run in runs[:count]])
            best = int(np.argmin(np.mean(rivals, axis=1)))
            row[-2:] = ratio(own, 0), f"{ratio(rivals[best], 0)} at {LEARNING_RATES[best]}"
        rows.append(row)
    parts = [f"{last:,}" for last in range(PART, ROUNDS + 1, PART)]
    return markdown(["tastes", *parts, "drift named", "regret", "Vowpal Wabbit's"], rows)


KINDS = (
    "stable",
    "grows from 0.9 to 1.1",
    "grows from 0.75 to 1.25",
    "two rows turn by 0.8 radians",
    "jumps to another half way",
)


@cache
def moving(kind: str, link: str = "identity") -> jb.Environment:
    """Two arms of 8 x 6 and rank 2, for `STEPS` rounds."""
    settings = {"sigma": SIGMA, "intercepts": LEVELS[link], "link": link}
    world, other = (
        jb.environments.low_rank((8, 6), (STRENGTHS[link],) * 2, seed=x, **settings) for x in (0, 1)
    )
    matrices = np.asarray(world.matrices)

    def turned(angle: float) -> np.ndarray:
        turn = np.eye(8)
        turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        return np.float32(turn) @ matrices

    ends = [
        (matrices, matrices),
        (0.9 * matrices, 1.1 * matrices),
        (0.75 * matrices, 1.25 * matrices),
        (turned(-0.4), turned(0.4)),
        (matrices, other.matrices),
    ]
    before, after = ends[KINDS.index(kind)]
    start, end = (STEPS // 2, STEPS // 2) if kind == KINDS[-1] else (0, STEPS)
    pair = (replace(world, matrices=x) for x in (before, after))
    return jb.environments.drifting(*pair, start=start, end=end)


def _truths(kind: str, link: str, half_life: float | None) -> dict[str, np.ndarray]:
    """Arm 1's matrix under the weights, worked out here and not by the study."""
    weights = 0.5 ** (np.arange(STEPS)[::-1] / (half_life or np.inf))
    matrices = np.asarray(jax.vmap(moving(kind, link).at)(np.arange(STEPS)).matrices[:, 1])
    truths = {kind: np.average(matrices, 0, weights)}
    if (kind, link) == (KINDS[-1], "logit"):
        Xs = np.random.default_rng(0).normal(size=(200_000, matrices[0].size))
        rates = expit(Xs @ matrices[[0, -1]].reshape(2, -1).T + LEVELS[link])
        mixed = np.average(rates, 1, weights.reshape(2, -1).sum(axis=1))
        fit = sm.GLM(mixed, sm.add_constant(Xs), sm.families.Binomial()).fit()
        truths["the same, against the best fit"] = fit.params[1:].reshape(matrices[0].shape)
    return truths


@jax.jit
def _played(state: jb.State, Xs: Any, ys: Any, key: Any, along: Any) -> Any:
    state, _ = jb.rollout(state, Xs, ys, key)
    fits, arm = fit_arms(state, checked_ranks(None, state)), np.array([1])
    return fits.entries(arm), fits.target(arm, along), combined(fits.status | fits.level_status)


def _run(world: jb.Environment, method: str, half_life: Any, along: Any, index: int) -> Any:
    """Arm 1's entries, its target along M, and all the findings."""
    Xs, ys, key = jb.replication(world, index=index, steps=STEPS)
    if method != "analyze":
        link = {"link": world.link} if method == "newton" else {}
        state = jb.init((8, 6), 2, method=method, half_life=half_life, **link)
        return _played(state, Xs, ys, key, np.float32(along))
    log = play(*map(np.asarray, (Xs, ys)), lambda _: 0.1, np.random.default_rng(index))
    found = jb.analyze(log, half_life=half_life, link=world.link)
    return jb.entries(found, arm=1), jb.infer(found, along, arm=1), jb.diagnose(found).status


def averages(reps: int = 300, logs: int = 30) -> str:
    """Coverage of the average that each method aims at, and how often it names drift."""
    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    methods = [("streaming", "identity"), *product(("newton", "analyze"), LINKS)]
    for kind, (method, link) in product(KINDS, methods):
        world, count = moving(kind, link), logs if method == "analyze" else reps
        for half_life in (HALF_LIFE, None):
            truths = _truths(kind, link, half_life)
            along = truths[kind] / np.linalg.norm(truths[kind])
            runs = [_run(world, method, half_life, along, index) for index in range(count)]
            entries, size, status = jax.tree.map(lambda *x: np.stack(x), *runs)
            warned = status & (Status.DRIFT if half_life is None else -1) > 0
            for name, truth in truths.items():
                each, whole = covers(entries, truth), covers(size, np.sum(along * truth))
                shares = each, each.mean(axis=0).min(), whole, warned
                rows[name, method, link] += [f"{x.mean():.3f}" for x in shares]
    answers = ["entries", "worst", "along M"]
    header = ["M", "method", "link", *answers, "warned", *answers, "drift named"]
    return markdown(header, [[*names, *shares] for names, shares in rows.items()])


def page() -> str:
    return f"""# Worlds that change

`python -m experiments.gauntlet change`. Monte Carlo standard errors are in brackets. Logs are those
of an epsilon-greedy ridge regression.

## Acting

100 shops of {ITEMS} items, with five features of a visitor by five of an item, clicks and every
default. Tastes change after 3,000 rounds, or evenly over all {ROUNDS:,}. The table has the median
share of the possible lift in each {PART:,} rounds. Regret is in clicks, over the first 6 shops,
where Vowpal Wabbit has the best of {len(LEARNING_RATES)} constant learning rates.

{shops()}
## Intervals

Two arms of 8 x 6 and rank 2, for {STEPS:,} rounds: 300 runs, or 30 logs. The first four columns
are for a half-life of {HALF_LIFE}, and the last four for none. The truth is arm 1's matrix,
averaged under those weights. Under a link that is right only to first order, so the jump is also
judged by the best logit fit to the averaged click rates. By chance alone the worst entry is about
0.92 in 300 runs, and 0.85 in 30.

{averages()}"""
