"""Kill a service at random moments, and check that nothing that it was told was safe is lost."""

import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._core.progress import progress_bar

from .tables import markdown, page_of

KILLS, SHAPE = 200, (8, 6)


class Outcome(NamedTuple):
    decisions: int
    rewards: int
    lost: int
    """Decisions returned, or rewards accepted, that the folder lacks or holds differently."""
    unannounced: int
    """Those in the folder whose call was killed before it could return."""
    difference: float
    """The largest, between the resumed state's entries and a replay's, in standard errors."""


def serve(folder: str, seed: int) -> None:
    """Decide and learn for ever, with late rewards. Each call that returns prints a line."""
    jb.cache_compilations()
    generator = np.random.default_rng(seed)
    matrices = np.asarray(jb.environments.low_rank(SHAPE, (1.0, 1.0)).matrices)
    live, waiting = jb.Experiment(folder, jb.init(SHAPE, 2)), {}
    while True:
        Xs = generator.normal(size=(4, *SHAPE))
        made = live.act(Xs)
        print(json.dumps(["decisions", np.transpose(made).tolist()]), flush=True)
        rewards = np.sum(Xs * matrices[made.action], axis=(1, 2)) + generator.normal(size=4)
        waiting |= zip(made.id.tolist(), rewards.tolist(), strict=True)
        due = generator.permutation([*waiting])[: len(waiting) // 2].tolist()
        told = [(number, waiting.pop(number)) for number in due]
        live.observe(*zip(*told, strict=True))
        print(json.dumps(["rewards", told]), flush=True)


def killed(folder: Path, seed: int) -> list[str]:
    """The whole lines that one life of the service printed."""
    command = [sys.executable, "-m", "experiments.kills", str(folder), str(seed)]
    with tempfile.TemporaryFile("w+") as said, subprocess.Popen(command, stdout=said) as service:
        # Its first two calls compile, so a kill timed from the start would mostly hit those.
        while service.poll() is None and said.tell() < 500:
            time.sleep(0.002)
        time.sleep(np.random.default_rng([seed, 1]).uniform(0, 0.6))
        if service.poll() is not None:
            raise RuntimeError("The service stopped by itself.")
        service.kill()
        service.wait()
        said.seek(0)
        return said.read().split("\n")[:-1]


def survive(folder: Path, kills: int) -> Outcome:
    told: dict[str, set] = {"decisions": set(), "rewards": set()}
    with progress_bar("Kills", kills) as advance:
        for seed in range(kills):
            for table, rows in map(json.loads, killed(folder, seed)):
                told[table].update(map(tuple, rows))
            advance(1)
    with closing(sqlite3.connect(folder / "experiment.sqlite")) as database:
        kept = {
            "decisions": set(database.execute("SELECT id, action, propensity FROM decisions")),
            "rewards": set(database.execute("SELECT id, reward FROM rewards")),
        }
        arrived = np.ravel(database.execute("SELECT id FROM rewards ORDER BY turn").fetchall())
    with jb.Experiment(folder) as live:
        state = live.state
        live.observe(live.pending, 0.0)  # Then the log has every decision, in the place of its id.
    log = jb.read_log(folder)
    columns = [x[arrived] for x in (log.contexts, log.actions, log.rewards, log.propensities)]
    states = state, jb.replay(jb.init(SHAPE, 2), *columns)[0]
    resumed, replayed = (jax.device_get(jb.entries(x, arm=1, baseline=0)) for x in states)
    return Outcome(
        *map(len, told.values()),
        sum(len(told[table] - kept[table]) for table in told),
        sum(len(kept[table] - told[table]) for table in told),
        float(np.max(np.abs(resumed.value - replayed.value) / replayed.stderr)),
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        *counts, difference = survive(Path(folder), KILLS)
    header = ["decisions returned", "rewards accepted", "lost", "kept, but not yet announced"]
    write_text(
        page_of(__file__),
        f"""# Killing a live experiment

`python -m experiments.kills`. A service decides in batches of 4 and takes rewards late and out of
order. It is killed {KILLS} times with SIGKILL, up to 0.6 s after it has begun to serve, and resumes
from the same folder. A kill leaves the system's cache intact, so this does not test a power cut.

{markdown(header, [[f"{count:,}" for count in counts]])}
The resumed state's entries differ from those of one `replay` of the folder's log by at most
{difference:.1g} standard errors.
""",
    )


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
