"""An experiment for each method, and the files that it saves.

`python -m tests.storage.saved_states` writes those of the current format. Run it once for each new
version. The files of a released version are never written again.
"""

from pathlib import Path

import jax
import numpy as np
import optax

import jaxbandit as jb
from jaxbandit._storage.migrations import VERSION
from jaxbandit.schedules import Power

FOLDER = Path(__file__).with_name("states")
SHAPE, METHODS = (8, 6), ("paper", "streaming", "gram", "newton")


def new_state(method):
    """Between them, the settings hold every kind of thing that a file has to describe."""
    settings = {
        "paper": {
            "start": 0.9 * jb.environments.low_rank(SHAPE, (1.0, 1.0)).matrices,
            "epsilon": Power(0.5, 0.3, 1.0, 0.1),
            "optimizer": optax.adam,
            "step_size": Power(0.5),
            "targets": np.eye(*SHAPE)[None],
        },
        "streaming": {"policy": jb.policies.Softmax(Power(2.0, 0.2, 1.0)), "context_mean": 0.0},
        "gram": {},
        "newton": {"policy": jb.policies.PosteriorSampling()},
    }
    return jb.init(SHAPE, 2, method=method, **settings[method])


def advanced(state, seed):
    """The state 2,000 rounds later. One of them is skipped."""
    generator = np.random.default_rng(seed)
    Xs = generator.normal(size=(2000, *SHAPE)).astype(np.float32)
    ys = np.einsum("tij,aij->ta", Xs, jb.environments.low_rank(SHAPE, (1.0, 1.0)).matrices)
    ys[7] = np.nan
    return jb.rollout(state, Xs, ys + 0.1 * generator.normal(size=ys.shape), jax.random.key(1))[0]


if __name__ == "__main__":
    for method in METHODS:
        state = advanced(new_state(method), 0)
        entries = jb.entries(state, arm=1)
        expected = {"value": entries.value, "stderr": entries.stderr}
        expected |= {"learner": jb.learner_estimate(state), "counts": (2000 - 1, 1)}
        jb.save(state, FOLDER / f"{method}-{VERSION}.npz", extra=expected)
