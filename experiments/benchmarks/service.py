"""What a live service costs: a decision among many items, durable batches, and opening a folder."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text

from .. import shop
from ..tables import markdown, page_of
from .contenders import Work
from .methods import seconds
from .timing import measure

POLICIES = {
    "epsilon-greedy": jb.policies.EpsilonGreedy(0.1),
    "`PosteriorSampling`": jb.policies.PosteriorSampling(),
}
SINGLES, ROUNDS, HISTORIES = 300, 10 * shop.BATCH, (150, 1550)


def one_at_a_time(folder: Path | None, policy: str, items: int) -> Work:
    state, visits = shop.new_state(policy=POLICIES[policy], arms=items), shop.stream(0, 3000, items)
    state, key = shop.run(state, visits, 0)[0], jax.random.key(0)
    live = jb.Experiment(tempfile.mkdtemp(dir=folder), state) if folder else None

    def work() -> None:
        for user, offers in zip(visits.users[:SINGLES], visits.available, strict=False):
            X = jb.Outer(user, visits.items)
            int((live.act(X, offers) if live else jb.act(state, X, key, available=offers)).action)

    return work, SINGLES


def serve(live: jb.Experiment, visits: shop.Stream, learns: bool, batch: int = shop.BATCH) -> None:
    for rounds in np.arange(len(visits.users)).reshape(-1, batch):
        made = live.act(jb.Outer(visits.users[rounds], visits.items), visits.available[rounds])
        if learns:
            live.observe(made.id, visits.clicks[rounds, made.action])
    jax.block_until_ready(live.state)


def in_batches(folder: Path, policy: str, learns: bool) -> Work:
    live = jb.Experiment(tempfile.mkdtemp(dir=folder), shop.new_state(policy=POLICIES[policy]))
    return partial(serve, live, shop.stream(0, ROUNDS), learns), ROUNDS


def vowpal_wabbit(learns: bool) -> Work:
    """Its text is written beforehand, and it keeps nothing on disk."""
    visits, model = shop.stream(0, ROUNDS), shop.vowpal_wabbit("")
    texts = shop.as_text(visits)
    if learns:
        return partial(shop.run_vowpal_wabbit, model, visits, texts), ROUNDS
    return lambda: [model.predict(lines) for lines in texts], ROUNDS


def opening(folder: Path, calls: int) -> list[str]:
    """After a crash, 50 calls of `observe` past a checkpoint."""
    with jb.Experiment(tempfile.mkdtemp(dir=folder), shop.new_state()) as live:
        serve(live, shop.stream(0, 100 * calls), True, batch=100)
        copies = [shutil.copytree(live.folder, folder / f"{calls}-{i}") for i in range(3)]
    opened = []

    def reopen() -> object:
        opened.append(jb.Experiment(copies[len(opened)]))
        return opened[-1].state

    best = min(seconds(reopen, at_least=0) for _ in copies)
    size = sum(file.stat().st_size for file in live.folder.iterdir()) / (100 * calls)
    return [f"{100 * calls:,}", f"{best:.2f}", f"{size:.0f}"]


def main() -> None:
    with tempfile.TemporaryDirectory(dir=".") as name:  # The system's own may be held in memory.
        folder, singles = Path(name).resolve(), []
        for policy in POLICIES:
            for call, place in (("`jb.act`", None), ("`Experiment.act`", folder)):
                cases = {f"{n}": partial(one_at_a_time, place, policy, n) for n in (40, 1000)}
                few, many = (x.microseconds for x in measure(cases, 5).values())
                singles.append([policy, call, f"{few:.0f}", f"{many:.0f}", f"{many / few:.1f}"])
        rates = []
        for learns in (False, True):
            cases = {x: partial(in_batches, folder, x, learns) for x in POLICIES}
            cases["Vowpal Wabbit"] = partial(vowpal_wabbit, learns)
            speeds = [1e6 / x.microseconds for x in measure(cases, 4).values()]
            rates.append([f"{x:,.0f} ({x / speeds[-1]:.1f})" for x in speeds])
        openings = [opening(folder, calls) for calls in HISTORIES]
    batches = zip([*POLICIES, "Vowpal Wabbit"], *rates, strict=True)
    write_text(
        page_of(__file__),
        f"""# What a live service costs

`python -m experiments.benchmarks.service`, with JAX {jax.__version__}, in the shop of
`experiments/shop.py`: one matrix of 12 x 8, and half of the items on offer. Compilation is left
out. Every call of an `Experiment` waits for the disk, so its times depend on how quick that is.

## One decision, in microseconds

{markdown(["policy", "call", "40 items", "1,000 items", "ratio"], singles)}
## Decisions a second

Batches of {shop.BATCH} through an `Experiment`, with the ratio to Vowpal Wabbit in brackets. That
runs `--cb_explore_adf -q UI` from Python on text written beforehand, and keeps nothing on disk.

{markdown(["", "deciding", "deciding and learning"], batches)}
## Opening a folder

After a crash, 50 calls of `observe` past a checkpoint.

{markdown(["decisions", "seconds", "bytes for each decision"], openings)}""",
    )


if __name__ == "__main__":
    main()
