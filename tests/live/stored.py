"""An experiment that uses every table and column of its folder's format.

`python -m tests.live.stored` writes that of the current format. Run it as a format is released.
The folder of a released version is never written again.

`crashed-1` is what a kill left of version 0.2's service, whose calls were then in a write-ahead
log: three batches of 20 decisions, of which 15 each had their rewards.
"""

import json
from pathlib import Path

import numpy as np

import jaxbandit as jb
from jaxbandit._storage.journal import VERSION

FOLDER = Path(__file__).with_name("folders")
ITEMS = np.random.default_rng(0).normal(size=(6, 2))


def serve(live, generator, count=150):
    """A batch of decisions, of which ten get no reward."""
    arms = live.state.arms
    users, ages = generator.normal(size=(count, 3)), generator.normal(size=(count, 1))
    offers, units = generator.random((count, arms)) < 0.6, generator.integers(80, size=count)
    made = live.act(jb.Outer(users, ITEMS[:arms]), offers, covariates=ages, unit=units)
    rewards = users[:, 0] * ITEMS[made.action, 1] + ages[:, 0] + generator.normal(size=count)
    played = generator.permutation(np.flatnonzero(made.action >= 0))[10:]
    live.observe(made.id[played], rewards[played])


if __name__ == "__main__":
    folder, generator = FOLDER / f"experiment-{VERSION}", np.random.default_rng(0)
    state = jb.init((3, 2), 1, arms=5, method="newton", shared=True, covariates=1)
    with jb.Experiment(folder, state, seed=0) as live:
        for _ in range(3):
            serve(live, generator)
        live.add_arm()
        serve(live, generator)
        entries = jb.entries(live.state)
        expected = {"value": entries.value.tolist(), "stderr": entries.stderr.tolist()}
        expected |= {"rounds": int(live.state.round), "pending": live.pending.tolist()}
    (folder / "lock").unlink(missing_ok=True)
    folder.with_suffix(".json").write_text(json.dumps(expected) + "\n")
