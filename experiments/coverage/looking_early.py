"""Watch an experiment every 50 rounds: confidence sequences, joint bands and plans.

Run it with `python -m experiments.coverage.looking_early [replications]`.
"""

import sys
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from experiments.coverage._questions import RANK, SHAPE, share, states, table, write
from jaxbandit._core.pytree import take
from jaxbandit._inference.fits import fit_arms
from jaxbandit._inference.information import clock, growth
from jaxbandit._inference.sequence import bounds
from jaxbandit._inference.value import value_from
from jaxbandit._study.planning import extrapolate, is_mature

ROUNDS = 6_000
LOOKS = np.arange(50, ROUNDS + 1, 50)
TUNINGS = (1_000, 10_000)
BANDS_AT = (2_000, 3_000, ROUNDS)
REPLANS = {
    "streaming": ((1_500, 0.5), (2_000, 0.5), (2_500, 0.6), (3_000, 0.6)),
    "paper": ((500, 0.4), (1_000, 0.5), (2_000, 0.7)),
}
"""The round at which to plan, and the length asked for as a share of that round's."""
ENTRY_LENGTHS = {"streaming": (0.008, 0.006), "paper": (0.02, 0.015)}
VALUE_LENGTH = 0.11
Z = NormalDist().inv_cdf(0.975)

WORLD = jb.environments.low_rank(SHAPE, [1.0] * RANK)
ASSUMED = jb.environments.low_rank(SHAPE, [1.0] * RANK, seed=1)
REFERENCE = jb.environments.reference_targets(WORLD)
TARGETS = np.stack([REFERENCE["T1"], REFERENCE["T2"], REFERENCE["T3"][1]], dtype="float32")
QUESTIONS = ("T1", "T2", "T3", "difference", "value")
TRUTHS = np.append(
    np.tensordot(TARGETS, WORLD.matrices[1]),
    [WORLD.matrices[1, 0, 0] - WORLD.matrices[0, 0, 0], WORLD.optimal_value()],
)


def measure(state: jb.State) -> dict[str, Any]:
    """What the public functions would give, from one fit of each arm in place of dozens."""
    fits = fit_arms(state, jnp.full(2, RANK))
    second, both = np.array([1]), np.array([1, 0])
    entries, gaps = fits.entries(second), fits.entries(both)
    parts = (fits.target(second, TARGETS), take(gaps, (0, 0)))
    estimate = jax.tree.map(lambda *x: jnp.hstack(x), *parts, value_from(state, fits))
    about = [(1, None)] * len(TARGETS) + [(1, 0), (None, None)]
    truths = (WORLD.matrices[1], WORLD.matrices[1] - WORLD.matrices[0])
    return {
        "estimate": estimate,
        "trends": jax.tree.map(lambda *x: jnp.stack(x), *(growth(state, *arms) for arms in about)),
        "clocks": jnp.stack([clock(state, *arms) for arms in about]),
        "mature": is_mature(state),
        "worst": jnp.stack(list(map(worst_error, (entries, gaps), truths))),
        "entries": jnp.median(entries.stderr),
    }


def worst_error(estimate: jb.Estimate, truth: Any) -> Any:
    """The largest error in standard errors, or infinity if any interval is missing."""
    errors = jnp.abs(estimate.value - truth) / estimate.stderr
    return jnp.max(jnp.where(jnp.isfinite(estimate.stderr), errors, jnp.inf))


def sequence_rows(found: dict[str, Any]) -> list[list[Any]]:
    """How often each kind of interval ever misses, and when the sequence begins."""
    estimate, effective = found["estimate"], found["clocks"]
    low, high = np.stack([bounds(estimate, effective / n, 0.05) for n in TUNINGS], axis=1)
    missed = ((low > TRUTHS) | (high < TRUTHS)).any(axis=2)
    finite = np.isfinite(low[0])
    fixed = np.abs(estimate.value - TRUTHS) > Z * estimate.stderr
    first = np.where(finite.any(axis=1), LOOKS[finite.argmax(axis=1)], np.inf)
    return [
        [
            question,
            *map(share, missed[..., i]),
            share(fixed[..., i].any(axis=1)),
            share((fixed & finite)[..., i].any(axis=1)),
            "{:.0f}, {:.0f}".format(*np.quantile(first[:, i], [0.5, 0.99], method="higher")),
            f"{finite[:, -1, i].mean():.3f}",
        ]
        for i, question in enumerate(QUESTIONS)
    ]


def reached(stderrs: np.ndarray, rounds: np.ndarray, goals: np.ndarray | float) -> str:
    """Length reached over length asked: the median, and the 10th and 90th centiles.

    A plan that is infinite, or ends after the last look, counts as an infinite ratio.
    """
    rounds = np.broadcast_to(rounds, len(stderrs))
    at = [np.interp(n, LOOKS, row, right=np.inf) for n, row in zip(rounds, stderrs, strict=True)]
    centiles = np.quantile(np.array(at) / goals, [0.5, 0.1, 0.9], method="nearest")
    return "{:.2f} ({:.2f} to {:.2f})".format(*centiles)


def replan_rows(method: str, found: dict[str, Any]) -> list[list[Any]]:
    """Plans made from a running state."""
    stderr, rows = found["estimate"].stderr, []
    for start, asked in REPLANS[method]:
        then = take(found, np.s_[:, np.searchsorted(LOOKS, start)])
        goals = asked * then["estimate"].stderr
        needed = extrapolate(then["estimate"], then["trends"], goals, then["mature"][:, None])
        ends = start + np.asarray(needed)
        ratios = [reached(stderr[..., i], ends[:, i], goals[:, i]) for i in range(len(QUESTIONS))]
        rows.append([start, asked, *ratios])
    return rows


def advance_rows(method: str, found: dict[str, Any]) -> list[list[Any]]:
    """Plans made before the first round."""
    asked = [("entries", 1, length, found["entries"]) for length in ENTRY_LENGTHS[method]]
    asked.append(("value", None, VALUE_LENGTH, found["estimate"].stderr[..., -1]))
    state, rows = states(ASSUMED)[method], []
    for name, arm, length, stderrs in asked:
        rounds = np.median(
            jb.rounds_needed(state, name, arm=arm, length=length, environment=ASSUMED)
        )
        rows.append([name, length, f"{rounds:.0f}", reached(stderrs, rounds, length / (2 * Z))])
    return rows


def band_rows(found: dict[str, Any]) -> list[list[Any]]:
    """How often simultaneous bands hold all 400 entries."""
    _, high = jb.Estimate(jnp.zeros(SHAPE), jnp.ones(SHAPE), jnp.int32(0)).conf_int(joint=True)
    held = found["worst"] <= float(high[0, 0])
    return [[n, *map(share, held[:, np.searchsorted(LOOKS, n)].T)] for n in BANDS_AT]


def main(reps: int = 2000) -> None:
    """Run the study and write its tables."""
    fresh = states(WORLD)
    outcomes = jb.simulate(WORLD, list(fresh.values()), measure, steps=list(LOOKS), reps=reps)
    found = {method: o.measurements for method, o in zip(fresh, outcomes, strict=True)}

    def by_method(rows_of: Callable[[str], list[list[Any]]]) -> list[list[Any]]:
        return [[method, *row] for method in fresh for row in rows_of(method)]

    ratio = "Length reached over length asked for: the median, and the 10th to the 90th centile."
    sections = [
        table(
            "Confidence sequences",
            "The share of runs in which a 95% interval misses at any look, one every 50 rounds "
            f"to {ROUNDS:,}. T1, T2 and T3 are arm 1's. A fixed interval is given twice: at "
            "every look, and only at those where the sequence is finite.",
            [
                "method",
                "question",
                *(f"tuned for {n:,}" for n in TUNINGS),
                "fixed",
                "fixed, no warning",
                "first finite: median, 99th centile",
                "finite at the end",
            ],
            by_method(lambda method: sequence_rows(found[method])),
        ),
        table(
            "Simultaneous bands",
            "The share of runs in which 95% bands hold all 400 entries together.",
            ["method", "rounds", "arm 1", "arm 1 minus arm 0"],
            by_method(lambda method: band_rows(found[method])),
        ),
        table(
            "Plans from a running state",
            f"{ratio} The length asked for is a share of that round's. A plan that is infinite, or "
            f"that ends after round {ROUNDS:,}, counts as an infinite ratio.",
            ["method", "planned at", "share", *QUESTIONS],
            by_method(lambda method: replan_rows(method, found[method])),
        ),
        table(
            "Plans before the experiment",
            f"{ratio} The assumed world has the true sizes and other singular vectors. For the "
            "entries, both the plan and the length are the median entry's.",
            ["method", "question", "length", "rounds planned", "ratio"],
            by_method(lambda method: advance_rows(method, found[method])),
        ),
    ]
    write(__file__, "Looking early, and planning", reps, sections)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
