"""Do the three methods' intervals cover when the contexts are real?"""

from collections.abc import Iterator

import numpy as np

import jaxbandit as jb
from jaxbandit.environments import from_contexts, low_rank

from ._real_data import STEPS, all_entries, covered, data_sets, ratio, write

SETTINGS = [("serology", 2), ("serology", 5), ("digits", 2), ("digits", 5), ("isotropic", 2)]
GRAM_REPS = {"serology": 1000, "digits": 300, "isotropic": 100}
OTHER_REPS = 100

ABOUT = f"""
Planted matrices of rank 2 with singular values 1, normal noise of 0.1, float32, and {STEPS:,}
rounds collected by each method's own epsilon-greedy policy at 0.1. `isotropic` is 438 normal
contexts of 6 x 11, whitened to have mean 0 and identity covariance exactly. `paper` begins at
`explored_start`; its small step is a tenth of the default.

The columns are about the 95% intervals of every entry of every arm: the share that is finite; the
coverage of those, with its Monte Carlo standard error; the coverage of the worst entry, for which
no interval counts as a miss; their median length; and the share that comes with a warning.
"""


def environment(name: str, arms: int) -> jb.Environment:
    """Planted matrices over one set of contexts."""
    if name == "isotropic":
        sample = np.random.default_rng(0).normal(size=(438, 66))
        contexts = np.linalg.qr(sample - sample.mean(axis=0)).Q.reshape(-1, 6, 11) * 438**0.5
    else:
        contexts, _ = data_sets()[name]
    return from_contexts(contexts, low_rank(contexts.shape[1:], (1, 1), arms=arms).matrices)


def methods(world: jb.Environment, gram: bool) -> dict[str, dict[str, object]]:
    """The settings of `gram`, or of the methods that are put beside it."""
    if gram:
        return {"gram": {"method": "gram"}}
    paper = {"method": "paper", "start": jb.explored_start(world)}
    small = paper | {"step_size": jb.schedules.Power(0.01)}
    return {"streaming": {}, "paper": paper, "paper, small step": small}


def rows(name: str, arms: int, gram: bool) -> Iterator[dict[str, object]]:
    """One row for each method."""
    world, reps = environment(name, arms), GRAM_REPS[name] if gram else OTHER_REPS
    named = methods(world, gram)
    states = [jb.init(world.matrices.shape[1:], 2, arms=arms, **given) for given in named.values()]
    outcomes = jb.simulate(world, states, all_entries, steps=STEPS, reps=reps, chunk=2)
    for method, (estimate, _) in zip(named, outcomes, strict=True):
        hits, finite = np.asarray(covered(estimate, world)), np.isfinite(estimate.stderr)
        low, high = map(np.asarray, estimate.conf_int())
        yield {
            "contexts": name,
            "arms": arms,
            "replications": reps,
            "method": method,
            "finite": f"{finite.mean():.3f}",
            "coverage": ratio(hits, finite),
            "worst entry": f"{hits.mean(axis=0).min():.3f}",
            "length": f"{np.median((high - low)[finite]):.3g}" if finite.any() else "none",
            "warned": f"{np.mean(estimate.status != 0):.3f}",
        }


if __name__ == "__main__":
    table = [row for setting in SETTINGS for gram in (True, False) for row in rows(*setting, gram)]
    write(__file__, "Coverage on real contexts", ABOUT, table)
