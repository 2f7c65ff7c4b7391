"""False discoveries among a matrix's entries, and the size and power of `equal_arms`.

Run it with `python -m experiments.coverage.many_questions [replications]`.
"""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxbandit as jb
from experiments.coverage._questions import RANK, SHAPE, share, states, table, write

ROUNDS = 3000
RATES = (0.05, 0.1)
ZERO_ROWS, CHANGED_ROWS = 10, 2
GAP = 0.06
"""|M_1 - M_0|_F where the arms differ. Each matrix's own norm is 1.73."""

SMALL, SMALL_ROUNDS = (8, 6), 2000


def worlds() -> dict[str, jb.Environment]:
    """Two worlds whose last rows are zero: equal arms, and arms that differ in the first rows."""
    short = jb.environments.low_rank((SHAPE[0] - ZERO_ROWS, SHAPE[1]), [1.0] * RANK).matrices[0]
    matrix = np.pad(short, ((0, ZERO_ROWS), (0, 0)))
    # Mixing other rows into the first ones keeps the rank.
    change = np.zeros_like(matrix)
    change[:CHANGED_ROWS] = matrix[CHANGED_ROWS : 2 * CHANGED_ROWS]
    changed = matrix + GAP * change / np.linalg.norm(change)
    return {
        "equal": jb.Environment(jnp.stack([matrix, matrix])),
        "different": jb.Environment(jnp.stack([matrix, changed])),
    }


def measure(matrices: Any, state: jb.State) -> dict[str, Any]:
    """For each family and rate, the share of discoveries that are false and of effects found."""
    families = (
        (jb.entries(state, arm=1), matrices[1]),
        (jb.entries(state, arm=1, baseline=0), matrices[1] - matrices[0]),
    )
    found = jnp.array([[jb.discoveries(e, rate) for rate in RATES] for e, _ in families])
    real = jnp.array([truth != 0 for _, truth in families])[:, None]

    def part(some: Any, of: Any) -> Any:
        return jnp.sum(some & of, axis=(2, 3)) / jnp.maximum(jnp.sum(of, axis=(2, 3)), 1)

    return {"false": part(~real, found), "found": part(found, real), "test": jb.equal_arms(state)}


def awkward_rows(reps: int) -> list[list[Any]]:
    """The test's size where the arms' matrices are equal and little else is as it should be."""
    matrices = jb.environments.low_rank(SMALL, [1.0, 1.0]).matrices[jnp.array([0, 0])]
    first = jb.environments.low_rank(SMALL, [1.0]).matrices[jnp.array([0, 0])]
    cases = {
        "nothing unusual": (matrices, [0.1, 0.1], [0.0, 0.0]),
        "noise 0.1 and 0.5": (matrices, [0.1, 0.5], [0.0, 0.0]),
        "intercepts 0.2 and 0": (matrices, [0.1, 0.1], [0.2, 0.0]),
        "true rank 1": (first, [0.1, 0.1], [0.0, 0.0]),
        "zero matrices": (0 * matrices, [0.1, 0.1], [0.0, 0.0]),
    }
    state, rows = jb.init(SMALL, 2, method="streaming", intercept=True), []
    for name, settings in cases.items():
        world = jb.Environment(*settings)
        outcome = jb.simulate(world, state, jb.equal_arms, steps=SMALL_ROUNDS, reps=reps)
        rows.append([name, share(outcome.measurements.p_value <= 0.05)])
    return rows


def main(reps: int = 2000) -> None:
    """Run the study and write its tables."""
    rates, tests, counts = [], [], {"equal": reps, "different": reps // 4}
    for name, world in worlds().items():
        fresh = states(world)
        asked = Partial(measure, world.matrices)
        outcomes = jb.simulate(world, list(fresh.values()), asked, steps=ROUNDS, reps=counts[name])
        for method, (found, _) in zip(fresh, outcomes, strict=True):
            tests.append([name, method, share(found["test"].p_value <= 0.05)])
            rates += [
                [name, method, family]
                + [share(found[key][:, 0, i, j]) for key in ("false", "found") for j in (0, 1)]
                for i, family in enumerate(("arm 1", "arm 1 minus arm 0"))
            ]
    sections = [
        table(
            "Discoveries",
            f"After {ROUNDS} rounds. The last {ZERO_ROWS} rows of both matrices are zero. "
            f"Different arms differ in {CHANGED_ROWS} rows, by {GAP} in Frobenius norm. Between "
            "equal arms, the false-discovery rate is the chance of any discovery. "
            f"Different arms have {reps // 4} replications.",
            ["arms", "method", "family"]
            + [f"{what} at {rate:.0%}" for what in ("FDR", "effects found") for rate in RATES],
            rates,
        ),
        table(
            "Equal arms",
            "The share of the same runs in which `equal_arms` rejects at 5%.",
            ["arms", "method", "rejected"],
            tests,
        ),
        table(
            "Equal arms in awkward worlds",
            f"`streaming` at rank 2 with intercepts, 8 x 6, {SMALL_ROUNDS} rounds, "
            f"{reps // 4} replications.",
            ["world", "rejected"],
            awkward_rows(reps // 4),
        ),
    ]
    write(__file__, "Many questions at once", reps, sections)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
