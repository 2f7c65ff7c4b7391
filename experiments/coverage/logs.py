"""Coverage of `analyze` and `policy_value`, on adaptively collected logs."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

import jaxbandit as jb
from jaxbandit._core.progress import progress_bar
from jaxbandit._links import LINKS
from jaxbandit._logs.example import play
from jaxbandit._offline.reward_model import learnt_before
from jaxbandit._offline.rounds import by_arm

from ..tables import markdown, page_of

LOGS = 300
Z = norm.ppf(0.975)


class World(NamedTuple):
    """Contexts are drawn from a finite population, so that every truth is an exact mean."""

    population: np.ndarray
    means: np.ndarray
    noise: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
    epsilon: Callable[[np.ndarray], Any]
    rounds: int
    matrices: np.ndarray

    def log(self, seed: int) -> dict[str, np.ndarray]:
        generator = np.random.default_rng(seed)
        drawn = generator.integers(len(self.population), size=self.rounds)
        contexts, means = self.population[drawn], self.means[drawn]
        return play(contexts, self.noise(contexts, means, generator), self.epsilon, generator)


def planted(shape: tuple[int, int], rank: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(2, side, rank))).Q for side in shape)
    return left @ right.mT


def unequal(contexts: np.ndarray, means: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    spread = 0.25 + 0.25 * np.abs(contexts[:, 0, :1])
    return means + spread * generator.normal(size=means.shape)


def clicks(contexts: np.ndarray, means: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return 1.0 * (generator.random(means.shape) < means)


def best_rank_one(population: np.ndarray, means: np.ndarray) -> np.ndarray:
    """For contexts with identity covariance, the regression's leading singular direction."""
    left, values, right = np.linalg.svd(np.einsum("na,nij->aij", means, population) / len(means))
    return values[:, :1, None] * left[:, :, :1] @ right[:, :1]


def worlds() -> dict[str, World]:
    serology = np.load(Path(os.environ["JAXBANDIT_DATA"]) / "serology.npz")["X"].astype(float)
    draws = np.random.default_rng(0).normal(size=(20_000, 12))
    normal = np.linalg.qr(draws - draws.mean(axis=0)).Q.reshape(-1, 4, 3) * len(draws) ** 0.5

    def linear(contexts: np.ndarray, matrices: np.ndarray, epsilon: Any, rounds: int) -> World:
        means = np.einsum("aij,nij->na", matrices, contexts)
        return World(contexts, means, unequal, epsilon, rounds, matrices)

    small = planted((4, 3), 1)
    chances = norm.cdf(np.einsum("aij,nij->na", small, normal) - 0.5)
    return {
        "serology": linear(serology, planted((6, 11), 2), lambda t: 0.1, 5000),
        "fading exploration": linear(normal, small, lambda t: t**-0.4, 3000),
        "equal arms": linear(normal, small[[0, 0]], lambda t: t**-0.4, 3000),
        "0/1 rewards": World(
            normal, chances, clicks, lambda t: 0.2, 3000, best_rank_one(normal, chances)
        ),
    }


def learnt_value(world: World, arrays: dict[str, np.ndarray]) -> float:
    """The true value of the policy that is learnt from the log's first half."""
    log = jb.read_log(arrays)
    link = LINKS["logit" if np.isin(log.rewards, (0, 1)).all() else "identity"]
    model = learnt_before(log.rounds // 2, log, by_arm(log), link)
    scores = np.einsum("aij,nij->na", model.matrices[0], world.population)
    choices = model.means(scores + model.coefficients[0, :, 0]).argmax(axis=1)
    return world.means[np.arange(len(choices)), choices].mean()


def measure(world: World, seeds: range) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    with progress_bar("Logs", len(seeds)) as advance:
        for seed in seeds:
            arrays = world.log(seed)
            result = jb.analyze(arrays)
            gap = world.matrices[1:] - world.matrices[0]
            found["entries"].append(np.mean(covers(result.entries, world.matrices)))
            found["differences"].append(np.mean(covers(result.differences, gap)))
            found["right rank"].append(
                np.mean(result.rank == np.linalg.matrix_rank(world.matrices))
            )
            found["switched"].append(result.weight_power == 1)
            found["warned"].append(bool(result.warnings))
            truths = {"uniform": world.means.mean(), "always 1": world.means[:, 1].mean()}
            for policy, truth in (truths | {"learnt": learnt_value(world, arrays)}).items():
                value = result.policy_values[policy]
                estimates = value.doubly_robust, value.self_normalised, value.ipw
                lengths = [2 * Z * estimate.stderr for estimate in estimates]
                hits = [covers(estimate, truth) for estimate in estimates]
                found[policy].append([*hits, *lengths, bool(value.warnings)])
            advance(1)
    return found


def covers(estimate: jb.Estimate, truth: Any) -> np.ndarray:
    """An infinite interval counts as a miss."""
    return np.isfinite(estimate.stderr) & (np.abs(estimate.value - truth) <= Z * estimate.stderr)


def with_error(values: Any) -> str:
    return f"{np.mean(values):.3f} ({np.std(values, ddof=1) / len(values) ** 0.5:.3f})"


def main() -> None:
    entries, policies = [], []
    for name, world in worlds().items():
        found = measure(world, range(LOGS))
        shares = [f"{np.mean(found[key]):.3f}" for key in ("right rank", "switched", "warned")]
        covered = with_error(found["entries"]), with_error(found["differences"])
        entries.append([name, world.rounds, *covered, *shares])
        for policy in ("uniform", "always 1", "learnt"):
            columns = np.array(found[policy], float).T
            lengths = [f"{np.median(column):.3f}" for column in columns[3:6]]
            policies.append(
                [name, policy, *map(with_error, columns[:3]), *lengths, f"{columns[6].mean():.3f}"]
            )
        write(entries, policies)  # after each world, so that a run that is cut short leaves a table


def write(entries: list[list[Any]], policies: list[list[Any]]) -> None:
    entry_header = ["logs", "rounds", "entries", "differences", "right rank", "power 1", "warned"]
    policy_header = [
        "logs",
        "policy",
        "DR",
        "SNIPW",
        "IPW",
        "DR length",
        "SNIPW length",
        "IPW length",
        "warned",
    ]
    page_of(__file__).write_text(
        f"""# Coverage on logs

`python -m experiments.coverage.logs`, with `JAXBANDIT_DATA` naming a folder that holds
`serology.npz`. Each row is {LOGS} logs of two arms, given to `analyze` with its defaults. The
logger is an epsilon-greedy ridge regression. Intervals are 95%, with Monte Carlo standard errors
in brackets.
Logs that got a warning are counted like the rest.

- **serology**: 6 x 11 contexts drawn from the 438 sera of Zohar et al. (Cell, 2020), as arranged by
  Tan et al. (Molecular Systems Biology, 2021). Planted matrices with singular values 1 and 1,
  normal noise of standard deviation (1 + |X_00|) / 4, epsilon 0.1.
- **fading exploration**: 4 x 3 normal contexts, rank 1, the same noise, epsilon t^-0.4.
- **equal arms**: the same with one matrix for both arms, so that the logger never settles.
- **0/1 rewards**: a click has probability Phi(<M, X> - 0.5), and epsilon is 0.2. The truth is the
  best linear fit of rank 1.

## Entries

"Power 1" is the share of logs in which the fit test rejected the model.

{markdown(entry_header, entries)}
## Policy values

Coverage and median length of the doubly robust (DR), self-normalised (SNIPW) and IPW intervals.

{markdown(policy_header, policies)}"""
    )


if __name__ == "__main__":
    main()
