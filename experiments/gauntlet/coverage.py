"""Every method in every world. Delete build/gauntlet to measure afresh, or else a run goes on."""

import pickle
import re
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import jaxbandit as jb

from ..tables import markdown, ratio
from . import Row, run, table
from .worlds import UNSEEN, WEAK, WORLDS

METHODS = "newton", "analyze", "streaming", "paper", "gram"
KEPT = Path(__file__).parents[2] / "build" / "gauntlet"


def row_of(method: str, world: str) -> Row:
    path = KEPT / re.sub(r"[^\w.]+", "-", f"{method} {world}.pickle")
    if not path.exists():
        jb.cache_compilations()
        KEPT.mkdir(parents=True, exist_ok=True)
        # A log costs as much as ten online runs, so there are half as many, but for weak signals.
        halved = method == "analyze" and world not in WEAK
        reps = min(WORLDS[world].runs, 100) // 2 if halved else None
        path.write_bytes(pickle.dumps(*run(method, {world: WORLDS[world]}, reps)))
    return pickle.loads(path.read_bytes())


def overall(rows: list[Row]) -> list[object]:
    groups = [x for x in rows if WORLDS[x.world].holds], [x for x in rows if x.world in UNSEEN]
    warned = (ratio(np.concatenate([x.warned for x in own])) if own else "" for own in groups)
    misses = (np.mean([x.unwarned_misses(y) for x in rows]) for y in ("entries", "value"))
    weak = [x for x in rows if x.world in WEAK and len(x.warned) >= 1000]
    worst = f"{min(x.covered['entries'].mean(axis=0).min() for x in weak):.3f}" if weak else ""
    false = max((x.false_discoveries for x in rows if x.world in WEAK), key=np.mean, default=None)
    rate = "" if false is None else ratio(false)
    return [f"`{rows[0].method}`", *warned, *(f"{x:.3f}" for x in misses), worst, rate]


def page() -> str:
    jobs = [(x, name) for x in METHODS for name, world in WORLDS.items() if x in world.methods]
    # Compiled programs are kept, and one process cannot hold those of all the worlds.
    # A `ProcessPoolExecutor` hangs when it has to replace its workers.
    with get_context("spawn").Pool(2, maxtasksperchild=15) as pool:
        found = pool.starmap(row_of, jobs, chunksize=1)
    rows = {method: [row for row in found if row.method == method] for method in METHODS}
    header = ["", "warned, model holds", "warned, worlds drawn at random"]
    header += ["unwarned misses: entries", "value", "worst entry", "false discoveries"]
    tables = "\n".join(f"## `{method}`\n\n{table(own)}" for method, own in rows.items())
    return f"""# Coverage, world by world

`python -m experiments.gauntlet coverage`. Unless `experiments/gauntlet/worlds.py` says otherwise, a
world has two arms of 8 x 6 with singular values 1 and 1, normal contexts, noise of 0.5, epsilon 0.1
and 2,000 rounds. `paper` starts near the truth and the others cold, at the rank 2; `streaming` has
intercepts. `analyze` is told no rank, and reads the log of an epsilon-greedy ridge regression.
Nothing was tuned on the worlds that are drawn at random.

Answers are about arm 1. *Along M* is the target M / |M|, and *pattern* the largest singular value.
The value is the optimal one, or for a log that of arm 1. Under drift the truth is the average over
time, and under a curve it is the M inside the curve.

Misses are averaged over all worlds. The worst entry is taken over the worlds of weak signal that
have 1,000 runs, and false discoveries at the rate 0.05 are those of the worst such world.

{markdown(header, map(overall, rows.values()))}
Below are the per cent of 95% intervals that cover, warned or not; a missing interval is a miss.
After a slash stands the worst entry, which by chance alone is about 93 in 1,000 runs, 89 in 100 and
87 in 50. Bold marks more than 10% of unwarned misses. Last is the per cent of runs with any
warning, and after a slash with the one that names the cause.

{tables}
The serology tensor comes with tensorly: measured by Zohar et al. (Cell 183(6), 2020), arranged by
Tan et al. (Molecular Systems Biology 17(9), 2021). The digits come with scikit-learn.
"""
