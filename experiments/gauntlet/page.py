"""Run the gauntlet on every method, and write its page."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..coverage._real_data import ratio
from ..tables import RESULTS, markdown
from . import Row, run, table
from .worlds import WORLDS

REPS = {"streaming": 200, "paper": 100, "gram": 100, "newton": 100, "analyze": 100}
SOFT = ("as assumed", "further singular values from 0.05", "further singular values from 0.1")


def rows_of(method: str, names: tuple[str, ...], rank: Any = None) -> list[Row]:
    jb.cache_compilations()
    return run(method, {name: WORLDS[name] for name in names}, REPS[method], rank=rank)


def is_sound(row: Row) -> bool:
    """Whether any warning is a false alarm."""
    return WORLDS[row.world].holds and (row.world, row.method) != ("ten arms", "paper")


def main() -> None:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        plain = {method: pool.submit(rows_of, method, tuple(WORLDS)) for method in reversed(REPS)}
        soft = {method: pool.submit(rows_of, method, SOFT, "soft") for method in REPS}
    found = {(row.world, row.method): row for job in plain.values() for row in job.result()}
    rows = [found[x, method] for x in WORLDS for method in REPS if (x, method) in found]
    overall, softened = [], []
    for method in REPS:
        own = [row for row in rows if row.method == method]
        # The worlds share their seeds, so each seed's share is one draw.
        alarms = np.mean([row.findings != 0 for row in own if is_sound(row)], axis=0)
        misses = np.mean([row.unwarned_misses for row in own], axis=0)
        bold = sum(row.unwarned_misses.max() > 0.1 for row in own)
        overall.append([method, REPS[method], ratio(alarms), *(f"{x:.3f}" for x in misses), bold])
        exact, *nearly = soft[method].result()
        cost = exact.length[:, 0].mean() / found[exact.world, method].length[:, 0].mean()
        softened.append(
            [method, *(ratio(x.covered[:, 0]) for x in (exact, *nearly)), f"{cost:.2f}"]
        )
    header = ["method", "runs", "warned if the model holds"]
    header += [*(f"unwarned misses: {x}" for x in ("entries", "along M", "value")), "bold rows"]
    write_text(
        RESULTS / "gauntlet.md",
        f"""# The gauntlet

`python -m experiments.gauntlet`. Unless a world says otherwise, it has two arms of 8 x 6 with
singular values 1 and 1, normal contexts, noise of 0.5, epsilon-greedy at 0.1 and 2,000 rounds.
`paper` starts near the truth and the others cold; `streaming` has intercepts. `analyze` reads
`streaming`'s log, and its value is that of always playing arm 1. *Along M* is the target M / |M|.
Under drift the truth is the average over time, and under a curve it is the M inside the curve.
The checks' thresholds were set on other runs of these same worlds.

## Overall

The model holds in the first {sum(x.holds for x in WORLDS.values())} worlds. With ten arms
`paper`'s value does read low, so that row is left out of its false alarms. A miss is *unwarned* if
the answer has no status, and its share is averaged over all {len(WORLDS)}. Monte Carlo standard
errors are in brackets.

{markdown(header, overall)}
## `rank="soft"`

The entries' coverage, and their length at exactly low rank over that of the usual answer.

{markdown(["method", *SOFT, "length"], softened)}
## Every world

Per cent of 95% intervals that cover / of runs in which that answer is warned / that cover when it
is not. Bold marks more than 10% of unwarned misses. In 100 runs, chance alone does that to
about one sound cell in a hundred. The last
column is the share of runs in which any answer has the finding that names the cause; a method that
is not harmed need not raise it.

{table(rows)}""",
    )
