"""Does the fit test of `gram` reject a wrong rank, and accept a right one?"""

from collections.abc import Iterator

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.environments import from_contexts, from_labels

from ._real_data import STEPS, all_entries, covered, data_sets, ratio, write

REPS = {"labels": 100, "planted": 300, "planted 0/1": 100}

ABOUT = f"""
`gram` at rank 1 on the serology contexts, with one arm for each of their five classes:
{STEPS:,} rounds, epsilon-greedy at 0.1, float32.

- `labels`: an arm pays 1 for naming the context's real class, so the rank-1 model is wrong. The
  truth is its best fit over all the contexts.
- `planted`: those best fits, plus normal noise of 0.3, so the model is right.
- `planted 0/1`: the same matrices, scaled to give probabilities from 0.05 to 0.95 for rewards of 0
  or 1. The model is right, but the noise varies with the context.

The columns are the share of arms whose `fit_p_value` is under 0.05, the share of runs in which
`diagnose` finds `RANK_TOO_LOW`, and the coverage of the entries' finite 95% intervals. Monte Carlo
standard errors are in brackets.
"""


def worlds(contexts: np.ndarray, labels: np.ndarray) -> dict[str, jb.Environment]:
    """The real labels, and two worlds like them in which rank 1 is right."""
    real = from_labels(contexts, labels, rank=1)
    scores = np.einsum("nij,aij->na", contexts, real.matrices)
    scale = 0.9 / np.ptp(scores, axis=0)
    return {
        "labels": real,
        "planted": from_contexts(contexts, real.matrices, intercepts=real.intercepts, sigma=0.3),
        "planted 0/1": from_contexts(
            contexts,
            real.matrices * scale[:, None, None],
            intercepts=0.05 - scale * scores.min(axis=0),
            sigma=1.0,
            noise=lambda key, context, means: jax.random.bernoulli(key, means) - means,
        ),
    }


def measure(state: jb.State) -> tuple[jb.Diagnosis, jb.Estimate]:
    """The test's verdict, and the intervals that it is about."""
    return jb.diagnose(state), all_entries(state)


def rows(rewards: str, world: jb.Environment) -> Iterator[dict[str, object]]:
    """One row for each weighting."""
    arms, *shape = world.matrices.shape
    for power in (0.5, 1.0) if rewards == "labels" else (0.5,):
        state = jb.init(shape, 1, arms=arms, method="gram", weight_power=power)
        (diagnosis, estimate), _ = jb.simulate(
            world, state, measure, steps=STEPS, reps=REPS[rewards]
        )
        yield {
            "rewards": rewards,
            "replications": REPS[rewards],
            "weight_power": power,
            "arms rejected": ratio(diagnosis.fit_p_value < 0.05),
            "runs warned": ratio((diagnosis.status & jb.Status.RANK_TOO_LOW) != 0),
            "coverage": ratio(covered(estimate, world), np.isfinite(estimate.stderr)),
        }


if __name__ == "__main__":
    table = [row for world in worlds(*data_sets()["serology"]).items() for row in rows(*world)]
    write(__file__, "The fit test", ABOUT, table)
