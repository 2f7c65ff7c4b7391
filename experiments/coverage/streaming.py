"""Coverage of `streaming` from a cold start. Finished rows are kept under `scratch/streaming`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

import jaxbandit as jb
from jaxbandit.environments import low_rank
from jaxbandit.policies import InverseGap, Softmax, Thompson, Uniform

from ..tables import markdown, page_of
from .streaming_cases import SEED, from_a_log, targets, under_a_bound

FOLDER = Path(__file__).parents[2] / "scratch" / "streaming"
SHAPE = (20, 20)
TARGETS = ("T1", "T2", "T3", "M1 - M0", "difference", "value")


class Row(NamedTuple):
    """A world, `init`'s settings where they are not the defaults, and the study's size."""

    environment: jb.Environment
    settings: dict[str, Any] = {}  # noqa: RUF012
    steps: int = 4000
    reps: int = 2000


def signs(key: PRNGKeyArray) -> Array:
    return jax.random.rademacher(key, SHAPE, float)


def exponential(key: PRNGKeyArray) -> Array:
    return jax.random.exponential(key, SHAPE) - 1


def student(key: PRNGKeyArray, context: Array, means: Array) -> Array:
    """Student's t with 5 degrees of freedom, scaled to variance 1."""
    draws = jax.random.normal(key, (6, len(means)))
    return draws[0] / jnp.sqrt(jnp.sum(draws[1:] ** 2, axis=0) / 3)


def grows_with_score(key: PRNGKeyArray, context: Array, means: Array) -> Array:
    return (0.5 + jnp.abs(means)) * jax.random.normal(key, means.shape)


def grows_with_entry(key: PRNGKeyArray, context: Array, means: Array) -> Array:
    return (0.5 + jnp.abs(context[0, 0])) * jax.random.normal(key, means.shape)


def rows() -> dict[str, Row]:
    """Every row of the coverage table."""
    plain = low_rank(SHAPE)
    first = np.asarray(plain.matrices[0])
    return {
        "defaults": Row(plain),
        "50 x 50": Row(low_rank((50, 50)), steps=10_000, reps=1000),
        "10 x 40": Row(low_rank((10, 40))),
        "singular values 10, 3, 1": Row(low_rank(SHAPE, (10.0, 3.0, 1.0))),
        "equal arms": Row(replace(plain, matrices=np.stack([first, first]))),
        "epsilon 0.02": Row(plain, {"epsilon": 0.02}),
        "contexts of +1 and -1": Row(replace(plain, contexts=signs)),
        "centred exponential contexts": Row(replace(plain, contexts=exponential)),
        "Student-t noise": Row(replace(plain, noise=student)),
        "noise grows with the score": Row(replace(plain, noise=grows_with_score)),
        "noise grows with entry (0, 0)": Row(replace(plain, noise=grows_with_entry), steps=3000),
        "sigma 1": Row(replace(plain, sigma=1.0), steps=10_000),
        "five arms": Row(low_rank(SHAPE, arms=5), steps=7000),
        "intercepts 1 and 0": Row(replace(plain, intercepts=[1.0, 0.0]), {"intercept": True}, 6000),
        "uniform": Row(plain, {"policy": Uniform()}, 3000),
        "softmax": Row(plain, {"policy": Softmax()}, 3000),
        "inverse gap": Row(plain, {"policy": InverseGap()}, 3000),
        "Thompson": Row(plain, {"policy": Thompson()}, 3000),
    }


def run(name: str, row: Row, folder: Path = FOLDER) -> jb.Study:
    """One row's study."""
    return jb.study(
        row.environment,
        "streaming",
        targets=targets(row.environment),
        steps=row.steps,
        reps=row.reps,
        seed=SEED,
        out=folder / "".join(filter(str.isalnum, name)),
        **row.settings,
    )


def coverage_line(name: str, study: jb.Study) -> list[object]:
    """Each target's coverage (its range over the arms), and the cells that fail."""
    line: list[object] = [name, study.rows[0]["steps"], study.rows[0]["reps"]]
    failing = []
    for target in TARGETS:
        cells = [row for row in study.rows if row["target"] == target]
        shares = sorted(f"{cell['coverage']:.3f}" for cell in cells)
        line.append(" to ".join(dict.fromkeys(shares[:1] + shares[-1:])))
        low, high = (0.93, 1.0) if target == "value" else (0.935, 0.965)
        margins = [
            max(low - c["coverage"], c["coverage"] - high) - 2 * c["coverage_se"] for c in cells
        ]
        failing += [target] * any(margin > 0 for margin in margins)
    value = study.rows[-1]
    flagged, failed = value["flagged"] / value["reps"], max(row["failed"] for row in study.rows)
    return [
        *line,
        f"{study.rows[0]['length']:.4f}",
        f"{flagged:.3f}",
        failed,
        ", ".join(failing) or "none",
    ]


def main() -> None:
    """Write the table."""
    studies = {name: run(name, row) for name, row in rows().items()}
    bounded, found = under_a_bound(low_rank(SHAPE), FOLDER)
    studies["rank chosen under a bound of 6"] = bounded
    studies["log of a policy on one entry"] = from_a_log(low_rank(SHAPE), FOLDER)
    header = ["Row", "Rounds", "Replications", *TARGETS, "T1's length", "Flagged", "Failed"]
    page_of(__file__).write_text(
        "# Coverage of `streaming` from a cold start\n\n"
        "`python -m experiments.coverage.streaming`: 95% intervals; 20 x 20, rank 3, "
        "two arms, sigma 0.1 "
        "and every default, but for what a row names. A range is over the arms. The Monte Carlo "
        "SE is 0.005 at 2,000 replications. A cell is *outside* if it lies over two SEs beyond "
        "0.935 to 0.965 (the value: below 0.93). *Flagged* is the share of runs in which "
        "`diagnose` finds anything.\n\n"
        + markdown([*header, "Outside"], [coverage_line(*item) for item in studies.items()])
        + f"\nUnder the bound of 6, `select_rank` gave 3 for both arms in {found:.1%} of runs. "
        "The logging policy plays arm 1 with probability 0.9 where X[0, 0] > 0.5 and "
        '0.1 elsewhere, and its log is replayed with `logged_by="other"`.\n'
    )


if __name__ == "__main__":
    main()
