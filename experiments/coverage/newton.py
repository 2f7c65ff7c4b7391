"""Coverage, length and regret of `newton` as it acts on its own estimate from a cold start."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._numerics.spectral import tangent_dimension

from .. import kinds
from ..tables import markdown, page_of
from ._real_data import CREDIT, all_entries, ratio

SMALL, LARGE, LOGS, FLOOR = (8, 6), (20, 20), 5, 0.01
STEPS = {"identity": 2000, "logit": 8000, "log": 4000}
HORIZONS, REGRET_REPS = (2000, 5000, 20_000), 20


class Case(NamedTuple):
    kind: str
    link: str = "identity"
    shape: tuple[int, int] = SMALL
    posterior: bool = False

    @property
    def world(self) -> jb.Environment:
        return kinds.world(self.kind, self.link, self.shape)

    @property
    def steps(self) -> int:
        return 8000 if self.shape == LARGE else STEPS[self.link]

    def state(self) -> jb.State:
        policy = jb.policies.PosteriorSampling(FLOOR) if self.posterior else None
        shape = self.world.matrices.shape[1:]
        return jb.init(shape, 2, method="newton", link=self.link, policy=policy)

    def names(self) -> list[str]:
        rows, columns = self.world.matrices.shape[1:]
        kind = self.kind + ", `PosteriorSampling`" * self.posterior
        return [kind, self.link, f"{rows} x {columns}"]


FOUR = [Case(kind, link) for link in STEPS for kind in ("normal", "serology", "sparse", "one-hot")]
CASES = [
    *FOUR,
    *(Case(kind) for kind in ("noise by activity", "noise by entry", "equal arms")),
    *(Case(kind, posterior=True) for kind in ("normal", "equal arms")),
    *(Case(kind, shape=LARGE) for kind in ("normal", "images", "sparse", "one-hot")),
    Case("normal", "logit", LARGE),
    Case("images", "log", LARGE),
]


def answers(state: jb.State) -> tuple[jb.Estimate, jb.Estimate]:
    return all_entries(state), jb.optimal_value(state)


def covers(value: np.ndarray, stderr: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """An infinite interval counts as a miss."""
    return np.isfinite(stderr) & (np.abs(value - truth) <= 1.959964 * stderr)


def coverage(case: Case) -> list[object]:
    reps, truth = 300 if case.shape == LARGE else 1000, np.asarray(case.world.matrices)
    outcome = jb.simulate(case.world, case.state(), answers, steps=case.steps, reps=reps)
    entries, value = jax.tree.map(lambda leaf: leaf[:, 0], outcome.measurements)
    hits = covers(entries.value, entries.stderr, truth)
    # No round informs two arms, so their variances add.
    gaps = np.diff(entries.value, axis=1), np.hypot(*np.moveaxis(entries.stderr, 1, 0))[:, None]
    shares = [
        hits,
        covers(*gaps, np.diff(truth, axis=0)),
        hits[:, :, 0, 0],
        covers(value.value, value.stderr, np.asarray(case.world.optimal_value())),
        value.status != 0,
        (hits.mean(axis=(2, 3)).min(axis=1) < 0.5) & (value.status == 0),
    ]
    failed = np.isnan(entries.value).any(axis=(1, 2, 3)) | np.isnan(value.value)
    return [*case.names(), f"{case.steps:,}", *map(ratio, shares), failed.sum()]


def lengths(case: Case) -> list[object]:
    """Against `analyze` on the same logs, and on normal contexts against `streaming`."""
    shape = case.world.matrices.shape[1:]
    cells = []
    for steps in (2 * 20 * tangent_dimension(shape, 2), 2 * 20_000):
        ratios = []
        for index in range(LOGS):
            Xs, ys, key = jb.replication(case.world, index=index, steps=steps)
            state, info = jb.rollout(case.state(), Xs, ys, key)
            own = np.mean([jb.entries(state, arm=arm).stderr for arm in (0, 1)])
            log = {"context": Xs, "action": info.action, "reward": info.reward}
            log["propensity"] = info.propensity
            others = [jb.analyze(log, link=case.link, rank=2, progress=False).entries.stderr]
            if (case.kind, case.link) == ("normal", "identity"):
                state, _ = jb.rollout(jb.init(shape, 2, method="streaming"), Xs, ys, key)
                others.append([jb.entries(state, arm=arm).stderr for arm in (0, 1)])
            ratios.append([own / np.mean(stderr) for stderr in others])
        cells.append([*(f"{x:.2f}" for x in np.median(ratios, axis=0)), ""][:2])
    return [*case.names(), *np.ravel(cells, "F")]


def linear_thompson(world: jb.Environment, index: int) -> np.ndarray:
    """The regret of Thompson sampling at full rank, with a unit ridge and the true noise level."""
    Xs, ys, _ = jb.replication(world, index=index, steps=HORIZONS[-1])
    Xs, ys = np.asarray(Xs, float).reshape(len(Xs), -1), np.asarray(ys)
    means, generator = Xs @ np.reshape(world.matrices, (2, -1)).T, np.random.default_rng(index)
    grams, crosses = np.stack([np.eye(Xs.shape[1])] * 2), np.zeros((2, Xs.shape[1]))
    actions = np.zeros(0, int)
    while (done := len(actions)) < len(Xs):
        rounds = slice(done, done + max(25, done // 50))
        X, inverses = Xs[rounds], np.linalg.inv(grams)
        scores = np.einsum("aij,aj->ai", inverses, crosses) @ X.T
        deviation = kinds.SIGMA * np.sqrt(np.sum(X @ inverses * X, axis=(0, 2)))
        chance = np.clip(ndtr((scores[1] - scores[0]) / deviation), FLOOR, 1 - FLOOR)
        played = generator.random(len(X)) < chance
        for arm, own in enumerate((~played, played)):
            grams[arm] += X[own].T @ X[own]
            crosses[arm] += X[own].T @ ys[rounds][own, arm]
        actions = np.append(actions, played)
    lost = means.max(axis=1) - means[np.arange(len(means)), actions]
    return np.cumsum(lost)[np.array(HORIZONS) - 1]


def regrets() -> list[list[object]]:
    world = kinds.world("normal", shape=LARGE)
    states = {
        "`newton`, `PosteriorSampling`": Case("normal", shape=LARGE, posterior=True).state(),
        "`newton`, epsilon-greedy": Case("normal", shape=LARGE).state(),
        "`streaming`, epsilon-greedy": jb.init(LARGE, 2, method="streaming"),
    }
    outcomes = jb.simulate(world, [*states.values()], lambda _: 0, steps=HORIZONS, reps=REGRET_REPS)
    found = {name: outcome.regret for name, outcome in zip(states, outcomes, strict=True)}
    found["Thompson sampling at full rank"] = [
        linear_thompson(world, i) for i in range(REGRET_REPS)
    ]
    return [
        [name, *(f"{x.mean():.0f} ({x.std(ddof=1) / len(x) ** 0.5:.0f})" for x in np.transpose(r))]
        for name, r in found.items()
    ]


def main() -> None:
    jb.cache_compilations()

    def shown(row: list[object]) -> list[object]:
        print(*row, sep=" | ", flush=True)
        return row

    names = ["contexts", "link", "shape"]
    shares = ["entries", "differences", "first entry", "value", "warned", "lost, unwarned", "NaN"]
    covered = markdown([*names, "rounds", *shares], [shown(coverage(case)) for case in CASES])
    against = [f"{x}, {n} pulls" for x in ("`analyze`", "`streaming`") for n in ("20 k", "20,000")]
    compared = [*FOUR, Case("normal", shape=LARGE), Case("images", shape=LARGE)]
    length = markdown([*names, *against], [shown(lengths(case)) for case in compared])
    regret = markdown(["", *(f"{n:,} rounds" for n in HORIZONS)], map(shown, regrets()))
    write_text(
        page_of(__file__),
        f"""# `newton` from a cold start

`python -m experiments.coverage.newton`. The worlds are those of `experiments/kinds.py`: two arms of
rank 2. The policy is epsilon-greedy at 0.1 unless another is named. Monte Carlo standard errors
are in brackets.

## Coverage

95% intervals in 1,000 replications, or 300 at 20 x 20. Replications with a warning are counted like
the rest. One is *lost* if under half of an arm's entries are covered. In "noise by entry", the
first entry is the one that drives the noise.

{covered}
## Length

The mean standard error of the entries, over that of another method: the median of {LOGS} runs,
after 20 k pulls of each arm, for k = r (d1 + d2 - r), and after 20,000. `analyze` reads `newton`'s
own log, with its default weights. `streaming` acts for itself on the same contexts.

{length}
## Regret

Normal contexts of 20 x 20, in {REGRET_REPS} replications. Both kinds of Thompson sampling give
each arm at least {FLOOR}. The one at full rank has a unit ridge and is told the noise level.

{regret}
{CREDIT.split(" The digits")[0]}
""",
    )


if __name__ == "__main__":
    main()
