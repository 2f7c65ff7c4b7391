"""Kill a service at random moments, and check that nothing that it was told was safe is lost."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._core.progress import progress_bar

from . import serving
from .tables import markdown, page_of

KILLS, SERVER_KILLS, SHAPE = 200, 100, (8, 6)
HEADER = ["decisions returned", "rewards accepted", "lost", "kept, but not yet announced"]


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
        *compared(told, kept),
        float(np.max(np.abs(resumed.value - replayed.value) / replayed.stderr)),
    )


class Served(NamedTuple):
    decisions: int
    rewards: int
    lost: int
    unannounced: int
    unlearnt: int
    """Decisions from the first click on that the learner lacks or has had twice, in the end."""


async def load_until_killed(server: Any, port: int, seed: int, told: dict[str, set]) -> None:
    """Each client rewards every other decision. The kill is timed from the first reward."""
    bodies, generator = serving.rank_bodies(10), np.random.default_rng(seed)
    timers = []

    async def work(client: serving.Client, number: int) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            for turn in count(number):
                answer = json.loads(await client.post("rank", bodies[turn % len(bodies)]))
                name, chosen = answer["eventId"], answer["ranking"][0]
                told["decisions"].add((name, chosen["id"], chosen["probability"]))
                if turn % 2:
                    value = generator.random()
                    await client.post(f"events/{name}/reward", b'{"value": %r}' % value)
                    told["rewards"].add((name, value))
                    if not timers:
                        delay = generator.uniform(0, 0.6)
                        timers.append(asyncio.get_running_loop().call_later(delay, server.kill))

    await serving.with_clients(port, work)
    if server.wait() != -signal.SIGKILL:
        raise RuntimeError("The server stopped by itself.")


def serve_through(folder: Path, kills: int) -> Served:
    """Windows are short, so that kills also fall while rewards are settled and learnt."""
    told: dict[str, set] = {"decisions": set(), "rewards": set()}
    with progress_bar("Kills of the server", kills) as advance:
        for seed in range(kills):
            command = "jaxbandit", "serve", folder, "--port", 0, "--wait", 0.25
            with serving.started(*command) as (server, port):
                asyncio.run(load_until_killed(server, port, seed, told))
            advance(1)
    with jb.Recommender(folder, wait=1e-6) as shop:
        learnt = int(shop._latest().state.round)
    with closing(sqlite3.connect(folder / "experiment.sqlite")) as database:
        decisions = database.execute(
            "SELECT name, action, propensity, items FROM requests JOIN decisions USING (id) "
            "JOIN catalogues ON digest = catalogue"
        )
        kept = {
            "decisions": {
                (x, json.loads(items.splitlines()[at])[0], p) for x, at, p, items in decisions
            }
        }
        # A reward that came in time must be the one that counts, and a late one must be on record.
        rewards = database.execute(
            "SELECT name, n.reward FROM requests JOIN notices n USING (id) JOIN rewards r "
            "USING (id) WHERE kind = 'late' OR (kind = 'reward' AND n.reward = r.reward)"
        )
        kept["rewards"] = set(rewards)
        learnt += database.execute("SELECT min(id) FROM rewards WHERE reward").fetchone()[0] or 0
    return Served(*compared(told, kept), abs(len(kept["decisions"]) - learnt))


def compared(told: dict[str, set], kept: dict[str, set]) -> tuple[int, int, int, int]:
    lost, unannounced = (
        sum(len(a[x] - b[x]) for x in told) for a, b in ((told, kept), (kept, told))
    )
    return len(told["decisions"]), len(told["rewards"]), lost, unannounced


def of_an_experiment(folder: Path) -> str:
    *counts, difference = survive(folder, KILLS)
    return f"""# Killing a live experiment

`python -m experiments.kills`. A service decides in batches of 4 and takes rewards late and out of
order. It is killed {KILLS} times with SIGKILL, up to 0.6 s after it has begun to serve, and resumes
from the same folder. A kill leaves the system's cache intact, so this does not test a power cut.

{markdown(HEADER, [[f"{x:,}" for x in counts]])}
The resumed state's entries differ from those of one `replay` of the folder's log by at most
{difference:.1g} standard errors.
"""


def of_the_server(folder: Path) -> str:
    counts = serve_through(folder, SERVER_KILLS)
    return f"""# Killing the server

`python -m experiments.kills server`. {serving.CLIENTS} clients at once ask `jaxbandit serve` to
rank 20 items, and reward every other decision. A window lasts 0.25 s, so the server learns as it
serves. It is killed {SERVER_KILLS} times with SIGKILL, up to 0.6 s after its first reward, and
resumes from the same folder. This does not test a power cut.

{markdown([*HEADER, "not learnt exactly once"], [[f"{x:,}" for x in counts]])}"""


def main(of_server: bool) -> None:
    page = page_of(__file__).with_stem("server_kills" if of_server else "kills")
    with tempfile.TemporaryDirectory() as folder:
        write_text(page, (of_the_server if of_server else of_an_experiment)(Path(folder)))


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2])) if sys.argv[2:] else main(sys.argv[1:] == ["server"])
