"""How often `diagnose` finds a planted fault, and how far float32 drifts in a million rounds."""

from dataclasses import replace

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

import jaxbandit as jb
from jaxbandit import Status

from ..tables import markdown, page_of
from .streaming_cases import SEED, replay_logs

SIDE, STEPS, REPS = 20, 3000, 300
METHODS = ("streaming", "paper")


def distorted(mixing: Array, shift: float, key: PRNGKeyArray) -> Array:
    return mixing @ jax.random.normal(key, (SIDE, SIDE)) @ mixing.T + shift


def status(state: jb.State) -> Array:
    return jb.diagnose(state).status


def faults() -> list[list[object]]:
    """For each fault, the share of runs with the finding that names it."""
    plain = jb.environments.low_rank((SIDE, SIDE))
    start, lags = jb.explored_start(plain), np.subtract.outer(range(SIDE), range(SIDE))

    def states(rank: int) -> list[jb.State]:
        return [
            jb.init((SIDE, SIDE), rank, method="streaming"),
            jb.init((SIDE, SIDE), rank, method="paper", start=start),
        ]

    def simulate(rank: int, contexts: Partial | None = None) -> list[np.ndarray]:
        world = replace(plain, contexts=contexts)
        outcomes = jb.simulate(world, states(rank), status, steps=STEPS, reps=REPS, seed=SEED)
        return [outcome.measurements for outcome in outcomes]

    correlated = Partial(distorted, np.linalg.cholesky(0.5 ** np.abs(lags)), 0.0)
    results = {
        "Rows and columns AR(0.5)": (Status.NOT_ISOTROPIC, simulate(3, correlated)),
        "Contexts shifted by 0.3": (
            Status.NOT_ISOTROPIC,
            simulate(3, Partial(distorted, np.eye(SIDE), 0.3)),
        ),
        "Rank 1 fitted to rank 3": (Status.RANK_TOO_LOW, simulate(1)),
        "Another policy's log, replayed as the state's own": (
            Status.FOREIGN_PROPENSITIES,
            [replay_logs(plain, state, status, STEPS, REPS) for state in states(3)],
        ),
    }
    return [
        [
            fault,
            f"`{finding.name}`",
            *(f"{np.mean(found & int(finding) != 0):.3f}" for found in both),
        ]
        for fault, (finding, both) in results.items()
    ]


def drift(pieces: int = 100, piece: int = 10_000) -> float:
    """The largest gap between float32's and float64's entries on one log, in standard errors."""
    environment, key = jb.environments.low_rank((5, 5), (1.0, 1.0)), jax.random.key(SEED)
    with jax.enable_x64(True):
        double, single = (
            jb.init((5, 5), 2, method="streaming", dtype=dtype) for dtype in ("float64", "float32")
        )
        for piece_key in jax.random.split(key, pieces):
            Xs, _, ys = environment.sample(piece_key, piece)
            double, log = jb.rollout(double, Xs, ys, key)
            single, _ = jb.replay(single, Xs, log.action, log.reward, log.propensity)
        pairs = [(jb.entries(single, arm=arm), jb.entries(double, arm=arm)) for arm in (0, 1)]
        return max(float(np.max(np.abs(a.value - b.value) / b.stderr)) for a, b in pairs)


def main() -> None:
    """Write the table."""
    page_of(__file__).write_text(
        "# What `diagnose` finds\n\n"
        f"`python -m experiments.coverage.diagnostics`: 20 x 20, rank 3, {STEPS:,} rounds, "
        f"{REPS} replications; `streaming` from a cold start and `paper` from a nuclear one. "
        "False alarms are the *Flagged* "
        "columns of [streaming.md](streaming.md) and [article.md](article.md).\n\n"
        + markdown(["Fault", "Finding", *METHODS], faults())
        + "\nAfter a million rounds at 5 x 5, `streaming`'s entries in float32 are at most "
        f"{drift():.4f} standard errors from those in float64 on the same log.\n"
    )


if __name__ == "__main__":
    main()
