"""Watch an experiment every 100 rounds: confidence sequences, joint bands, equal arms and plans."""

from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxbandit as jb
from jaxbandit._core.pytree import take
from jaxbandit._inference.fits import checked_ranks, fit_arms
from jaxbandit._inference.information import clock, growth
from jaxbandit._inference.sequence import bounds
from jaxbandit._inference.value import value_from
from jaxbandit._study.planning import extrapolate, is_mature

from ..tables import markdown, ratio

LOOKS, TUNINGS = np.arange(100, 6001, 100), (1000, 10_000)
PLANNED_AT, SHORTER = 2500, 0.7
QUESTIONS = {"an entry": (1, None), "its difference": (1, 0), "value": (None, None)}
Z = NormalDist().inv_cdf(0.975)


class Case(NamedTuple):
    method: str
    shape: tuple[int, int]
    rank: int
    sigma: float

    def world(self, seed: int = 0) -> jb.Environment:
        return jb.environments.low_rank(self.shape, [1.0] * self.rank, sigma=self.sigma, seed=seed)

    def state(self, world: jb.Environment) -> jb.State:
        start = jb.explored_start(world) if self.method == "paper" else None
        return jb.init(self.shape, self.rank, method=self.method, start=start)


CASES = Case("newton", (8, 6), 2, 0.5), *(Case(x, (20, 20), 3, 0.1) for x in ("streaming", "paper"))


def measure(matrices: Any, state: jb.State) -> dict[str, Any]:
    """What the public functions would give, from one fit of each arm in place of dozens."""
    fits = fit_arms(state, checked_ranks(None, state))
    entries, gaps = fits.entries(np.array([1])), fits.entries(np.array([1, 0]))
    parts = take(entries, (0, 0)), take(gaps, (0, 0)), value_from(state, fits)
    trends = (growth(state, *arms) for arms in QUESTIONS.values())
    errors = jnp.abs(entries.value - matrices[1]) / entries.stderr
    return {
        "estimate": jax.tree.map(lambda *x: jnp.stack(x), *parts),
        "trends": jax.tree.map(lambda *x: jnp.stack(x), *trends),
        "clocks": jnp.stack([clock(state, *arms) for arms in QUESTIONS.values()]),
        "mature": is_mature(state),
        "worst": jnp.max(jnp.where(jnp.isfinite(entries.stderr), errors, jnp.inf)),
        "median": jnp.median(entries.stderr),
    }


def reached(stderrs: np.ndarray, rounds: Any, goals: Any) -> str:
    """A plan that is infinite, or ends after the last look, counts as an infinite ratio."""
    rounds = np.broadcast_to(rounds, len(stderrs))
    at = [np.interp(n, LOOKS, row, right=np.inf) for n, row in zip(rounds, stderrs, strict=True)]
    centiles = np.quantile(np.array(at) / goals, [0.5, 0.1, 0.9], method="nearest")
    return "{:.2f} ({:.2f} to {:.2f})".format(*centiles)


def rows(case: Case, reps: int) -> tuple[list[list[Any]], list[Any]]:
    """One for each question, and one about all the entries."""
    world = case.world()
    run, matrices = partial(jb.simulate, reps=reps), np.asarray(world.matrices)
    found = run(world, case.state(world), Partial(measure, matrices), steps=list(LOOKS))[0]
    estimate, corner = found["estimate"], matrices[:, 0, 0]
    truths = np.array([corner[1], corner[1] - corner[0], world.optimal_value()])
    low, high = np.stack([bounds(estimate, found["clocks"] / n, 0.05) for n in TUNINGS], axis=1)
    fixed = np.isfinite(low[0]) & (np.abs(estimate.value - truths) > Z * estimate.stderr)
    missed = np.any([*((low > truths) | (high < truths)), fixed], axis=2)

    then = take(found, np.s_[:, np.searchsorted(LOOKS, PLANNED_AT)])
    goals = SHORTER * then["estimate"].stderr
    ends = PLANNED_AT + extrapolate(
        then["estimate"], then["trends"], goals, then["mature"][:, None]
    )
    plans = [reached(estimate.stderr[..., i], ends[:, i], goals[:, i]) for i in range(3)]
    each = [
        [case.method, x, *map(ratio, missed[..., i]), plans[i]] for i, x in enumerate(QUESTIONS)
    ]

    band = jb.Estimate(jnp.zeros(case.shape), jnp.ones(case.shape), jnp.int32(0))
    held = found["worst"][:, [len(LOOKS) // 3 - 1, -1]] <= band.conf_int(joint=True)[1][0, 0]
    goal, assumed = np.median(found["median"][:, len(LOOKS) // 2]), case.world(seed=1)
    asked = {"arm": 1, "length": 2 * Z * goal, "environment": assumed}
    planned = np.median(jb.rounds_needed(case.state(assumed), "entries", **asked))
    equal = jb.Environment(matrices[[0, 0]], case.sigma)
    tests = run(equal, case.state(equal), jb.equal_arms, steps=2000)[0]
    whole = *map(ratio, held.T), ratio(tests.p_value <= 0.05)
    return each, [case.method, *whole, reached(found["median"], planned, goal)]


def page(reps: int = 1000) -> str:
    each, whole = zip(*(rows(case, reps) for case in CASES), strict=True)
    first = ["method", "question", *(f"tuned for {n:,}" for n in TUNINGS), "fixed", "replanned"]
    second = ["method", "bands at 2,000", "at 6,000", "equal arms rejected", "planned"]
    return f"""# Looking early, and planning

`python -m experiments.gauntlet looks`: {reps:,} runs of two arms with singular values 1. `newton`
has 8 x 6, rank 2 and noise of 0.5, and the others 20 x 20, rank 3 and 0.1. `paper` begins at
`explored_start`. Monte Carlo standard errors are in brackets.

The share of runs in which a 95% confidence sequence ever misses, with a look every 100 rounds to
6,000; and the same for fixed intervals, at the looks where the sequence is finite. *Replanned* is
the length reached over the length asked for at round {PLANNED_AT:,}, which is {SHORTER} of that
round's: the median, and the 10th to the 90th centile.

{markdown(first, (row for own in each for row in own))}
How often 95% bands hold all of an arm's entries, and how often `equal_arms` rejects equal arms at
5%. *Planned* is that ratio for the median entry, planned beforehand with other singular vectors.

{markdown(second, whole)}"""
