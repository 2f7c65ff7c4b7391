"""Coverage of `analyze` on the experiments that people run. Give some worlds' names to run those.

Each world's measurements are kept, so that the page is written from the latest run of each.
"""

import json
import sys
from collections import defaultdict
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import json_text, write_text
from jaxbandit._core.progress import progress_bar
from jaxbandit._core.pytree import take

from ..tables import markdown, page_of
from ._real_data import CREDIT, ratio
from .real_worlds import EPSILON, REFITS, World, worlds

LOGS, NEW_CONTEXTS = 300, 20
STORED = page_of(__file__).with_suffix(".json")


def covers(estimate: jb.Estimate, truth: Any) -> np.ndarray:
    """An infinite interval counts as a miss."""
    low, high = estimate.conf_int()
    return np.isfinite(estimate.stderr) & (low <= truth) & (truth <= high)


def pattern_hits(analysis: jb.Analysis, world: World) -> tuple[list[bool], list[bool], list[bool]]:
    """Over each arm and their difference: hits for values and for vectors, and which are clear."""
    values, vectors, clear = [], [], []
    first, second = world.matrices
    for matrix, asked in (
        (first, {"arm": 0}),
        (second, {"arm": 1}),
        (second - first, {"arm": 1, "baseline": 0}),
    ):
        found, (left, strengths, right) = analysis.factors(**asked), np.linalg.svd(matrix)
        for place in range(len(found.values.value)):
            value, rows, columns = take(found, place)
            clear.append(not value.status & jb.Status.WEAK_SIGNAL)
            if clear[-1]:
                sign = np.sign(rows.value @ left[:, place])
                values.append(covers(value, strengths[place]))
                vectors += [
                    *covers(rows, sign * left[:, place]),
                    *covers(columns, sign * right[place]),
                ]
    return values, vectors, clear


def measure(world: World, seeds: range) -> dict[str, str]:
    """Each column's share of hits, with its Monte Carlo standard error."""
    counts = defaultdict(list)
    new = world.contexts(np.random.default_rng(2**33), np.arange(NEW_CONTEXTS))
    means, values = world.means(new), world.arm_values
    ages = {"age": 0.0} if world.slopes else None
    with progress_bar("Logs", len(seeds)) as advance:
        for seed in seeds:
            log, options = world.log(seed)
            found = jb.analyze(log, **options)
            gains = found.predict(new, arm=1, baseline=0, covariates=ages)
            strengths, vectors, clear = pattern_hits(found, world)
            hits = {
                "entries": covers(found.entries, world.matrices),
                "differences": covers(found.differences, world.matrices[1] - world.matrices[0]),
                "effect": covers(found.effects, values[1] - values[0]),
                "predicted gains": covers(gains, means[:, 1] - means[:, 0]),
                "singular values": strengths,
                "singular vectors": vectors,
                "always 1": covers(found.policy_values["always 1"].doubly_robust, values[1]),
                "clear patterns": clear,
                "right ranks": np.array_equal(found.rank, np.linalg.matrix_rank(world.matrices)),
                "model rejected": any("rejects" in warning for warning in found.warnings),
                "warned": bool(found.warnings),
            }
            for name, hit in hits.items():
                counts[name].append((np.sum(hit), np.size(hit)))
            advance(1)
    return {name: ratio(*np.transpose(pairs)) for name, pairs in counts.items()}


def write(stored: dict[str, dict[str, str]]) -> None:
    rows = [[name, *stored[name].values()] for name in worlds() if name in stored]
    header = ["logs", *next(iter(stored.values()))]
    coverage = markdown(header[:8], [row[:8] for row in rows])
    choices = markdown([header[0], *header[8:]], [[row[0], *row[8:]] for row in rows])
    page_of(__file__).write_text(
        f"""# Coverage on the experiments that people run

`python -m experiments.coverage.real_logs`. Each row is {LOGS} logs of two arms, given to `analyze`
with their link, covariate and unit, and with the rank left to the data. The logger is an
epsilon-greedy ridge regression, with epsilon {EPSILON}, refitted {REFITS} times. Intervals are 95%,
with Monte Carlo standard errors in brackets. Logs that got a warning are counted like the rest.

- **serology**: 6 x 11 panels, rank 2, 5,000 rounds (10,000 for the logit link). Under the identity
  link the noise grows with the first entry.
- **80 units**: a unit has half of its contexts' variance and of its noise in common.
- **estimated propensities**: the first row's logs, with `propensity="estimate"`.
- **200 people**: 6,000 rounds of 8 x 24 correlated contexts, ranks 1 and 2, rewards of 0 or 1 that
  are correlated within a person, and one covariate. Empty cells are missing completely at random.
- **user by item**: 30,000 rounds, 12 by 8 features through `rows` and `columns`, rank 2.
- **one-hot**: 12,000 rounds, two columns of ids, rank 2.

## Coverage

Gains are predicted for {NEW_CONTEXTS} new contexts. Singular values and vectors are those of each
arm and of the difference that `factors` does not mark as weak. "Always 1" is that policy's doubly
robust value.

{coverage}
## Choices and warnings

Shares of the patterns, and of the logs. "Right ranks" needs both arms' to be right.

{choices}
{CREDIT.split(" The digits")[0]}
"""
    )


def main(names: list[str]) -> None:
    for name, world in worlds().items():
        if name in names or not names:
            measured = measure(world, range(LOGS))
            stored = json.loads(STORED.read_text()) if STORED.exists() else {}
            write_text(STORED, json_text(stored | {name: measured}, indent=1) + "\n")
            write(stored | {name: measured})


if __name__ == "__main__":
    main(sys.argv[1:])
