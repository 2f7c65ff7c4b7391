"""Contexts with three or more sides: coverage, length and gradients. See docs/tensors.md."""

import os
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit

import jaxbandit as jb
from jaxbandit._inference.sources import source_of
from jaxbandit._numerics.sides import folded, multiplied, unfolded

from ..tables import covers, markdown, ratio

SIGMA, METHODS = 0.5, ("streaming", "newton", "analyze")


class Case(NamedTuple):
    shape: tuple[int, ...]
    rank: tuple[int, ...]
    values: tuple[float, ...]
    rounds: int
    reps: int

    def world(self) -> jb.Environment:
        return jb.environments.low_rank(self.shape, self.values, rank=self.rank, sigma=SIGMA)


CASES = {
    "small, strong": Case((6, 5, 4), (2, 2, 2), (1.0, 1.0), 2000, 50),
    "small, in between": Case((6, 5, 4), (2, 2, 2), (1.0, 0.18), 2000, 15),
    "small, weak": Case((6, 5, 4), (2, 2, 2), (1.0, 0.07), 2000, 15),
    "unequal ranks": Case((6, 5, 4), (3, 2, 2), (1.0, 1.0, 1.0), 2000, 30),
    "large, strong": Case((12, 12, 12), (2, 2, 2), (1.0, 1.0), 6000, 14),
    "large, in between": Case((12, 12, 12), (2, 2, 2), (1.0, 0.22), 6000, 4),
    "large, weak": Case((12, 12, 12), (2, 2, 2), (1.0, 0.07), 6000, 3),
    "four sides": Case((5, 4, 4, 3), (2, 2, 2, 2), (1.0, 1.0), 3000, 18),
    "four sides, large": Case((6, 6, 5, 5), (2, 2, 2, 2), (1.0, 1.0), 4000, 14),
}


def sources(Xs: Any, ys: Any, rank: Any, seed: int, methods: Iterable[str], **model: Any) -> Any:
    """Each method after these rounds. The online ones start cold, and `analyze` reads the log of
    the one before it."""
    log = {}
    for method in methods:
        if method == "analyze":
            yield jb.analyze(log, rank=rank, **model)
            continue
        state = jb.init(Xs.shape[1:], rank, method=method, **model)
        state, info = jb.rollout(state, Xs, ys, jax.random.key(seed + 10**6))
        log = {"context": Xs} | {x: getattr(info, x) for x in ("action", "reward", "propensity")}
        yield state


def judged(source: Any, truth: np.ndarray) -> list[float]:
    """Over both arms: how many entries cover, whether <M, M> does, the length, the share that is
    kept beyond the rank, and whether an entry is warned."""
    # Each public question would fit the arms again.
    found, (fit, arms) = [], source_of(source).fitted(0, 1, None)
    for arm, own in zip(arms[:, None], np.asarray(truth, float), strict=True):
        entries, along = fit.entries(arm), fit.target(arm, own)
        covered = covers(entries, own).mean(), covers(along, np.sum(own**2))
        found.append([*covered, 2 * 1.96 * np.mean(entries.stderr), np.any(entries.status)])
    checks = fit.fits.evidence if isinstance(source, jb.State) else jb.diagnose(source)
    return [*np.mean(found, axis=0), np.mean(checks.share)]


def _rows(name: str, methods: Iterable[str], runs: Any) -> list[list[str]]:
    return [
        [
            name,
            method,
            str(len(runs)),
            ratio(entries),
            ratio(along, 2),
            *(f"{x.mean():.3g}" for x in rest),
        ]
        for method, (entries, along, *rest) in zip(methods, np.moveaxis(runs, 0, -1), strict=True)
    ]


HEADER = ["world", "method", "runs", "entries cover", "along M", "length", "warned", "share"]


def coverage(names: Iterable[str] = CASES, methods: Any = METHODS, scale: float = 1) -> str:
    """Normal contexts, noise of 0.5 and epsilon-greedy at 0.1. `scale` multiplies the runs."""
    rows = []
    for name in names:
        case, runs = CASES[name], []
        world = case.world()
        for seed in range(round(scale * case.reps)):
            Xs, _, ys = jax.device_get(world.sample(jax.random.key(seed), case.rounds))
            runs.append(
                [judged(x, world.matrices) for x in sources(Xs, ys, case.rank, seed, methods)]
            )
        rows += _rows(name, methods, runs)
    return markdown(HEADER, rows)


def real_contexts(path: str, rounds: int = 6000, reps: int = 30) -> str:
    """Clicks from planted tensors, at contexts that are drawn from the array `X` of an .npz file.

    The contexts are not centred or scaled. The scores have the mean 0 and the deviation 1.5. The
    tensors are planted in the contexts' own units, or after each side is whitened, which makes
    their second direction as strong as the first.
    """
    contexts, rows, methods = np.load(path)["X"].astype(np.float32), [], METHODS[1:]
    centred, shape = contexts - contexts.mean(axis=0), contexts.shape[1:]
    lines = (unfolded(centred, side + 1) for side in range(len(shape)))
    whiteners = [np.linalg.inv(np.linalg.cholesky(x @ x.T / x.shape[1])).T for x in lines]
    planted = np.asarray(jb.environments.low_rank(shape, rank=2).matrices, float)
    for name, truth in {"own units": planted, "whitened": multiplied(planted, whiteners)}.items():
        scores = unfolded(centred, 0) @ unfolded(truth, 0).T
        scales, runs = 1.5 / scores.std(axis=0), []
        truth = np.stack([x * scale for x, scale in zip(truth, scales, strict=True)])
        for seed in range(reps):
            generator = np.random.default_rng(seed)
            drawn = generator.integers(len(contexts), size=rounds)
            clicks = 1.0 * (generator.random((rounds, 2)) < expit(scales * scores[drawn]))
            found = sources(contexts[drawn], clicks, 2, seed, methods, link="logit")
            runs.append([judged(x, truth) for x in found])
        rows += _rows(name, methods, runs)
    return markdown(HEADER, rows)


def by_assumption(case: Case, method: str, seed: int) -> dict[str, jb.Estimate]:
    """Arm 1's entries from one log of coin flips: at the Tucker rank, at the rank of each
    unfolding, and at none."""
    Xs, _, ys = jax.device_get(case.world().sample(jax.random.key(seed), case.rounds))
    actions = np.random.default_rng(seed).integers(2, size=case.rounds)
    rounds = actions, ys[np.arange(case.rounds), actions], np.full(case.rounds, 0.5)

    def entries(contexts: np.ndarray, rank: Any) -> jb.Estimate:
        if method == "analyze":
            log = dict(zip(("action", "reward", "propensity"), rounds, strict=True))
            return jb.entries(jb.analyze(log | {"context": contexts}, rank=rank), arm=1)
        state = jb.init(contexts.shape[1:], rank, method=method, logged_by="other")
        return jb.entries(jb.replay(state, contexts, *rounds)[0], arm=1)

    found = {"Tucker rank": entries(Xs, case.rank)}
    for side, rank in enumerate(case.rank):
        flat = jax.device_get(entries(unfolded(Xs, side, 1), rank))
        found[f"unfolding {side + 1}"] = jax.tree.map(
            lambda x, s=side: folded(x, s, case.shape), flat
        )
    return found | ({"no rank": entries(Xs, None)} if method == "analyze" else {})


def lengths(name: str = "large, strong", methods: Iterable[str] = METHODS, reps: int = 3) -> str:
    """The entries' mean length, and that at the Tucker rank over the best unfolding's."""
    rows, case = [], CASES[name]
    for method in methods:
        runs = [by_assumption(case, method, seed) for seed in range(reps)]
        own, *others = (
            2 * 1.96 * np.array([[np.mean(run[x].stderr) for run in runs] for x in runs[0]])
        )
        best = min(others[: len(case.shape)], key=np.mean)
        plain = f"{others[-1].mean():.4f}" if method == "analyze" else ""
        rows.append([method, f"{own.mean():.4f}", f"{best.mean():.4f}", plain, ratio(own / best)])
    return markdown(["method", "Tucker rank", "best unfolding", "no rank", "ratio"], rows)


def gradient_error(method: str, second: float = 1.0, mode: Any = jax.grad) -> float:
    """The derivative of an estimate and its standard error, after a rollout from a cold start,
    against central differences: their relative gap along a change in all the data."""
    shape = 4, 3, 3
    with jax.enable_x64(True):
        world, generator = jb.environments.low_rank(shape, (1.0, second)), np.random.default_rng(0)
        Xs, change, noise, shift = (
            generator.normal(size=(600, *x)) for x in (shape, shape, (2,), (2,))
        )
        ys = unfolded(Xs, 0) @ unfolded(np.asarray(world.matrices), 0).T + 0.3 * noise
        state = jb.init(shape, 2, method=method, dtype="float64")

        def answer(step: jax.Array) -> tuple[jax.Array, jax.Array]:
            after, _ = jb.rollout(state, Xs + step * change, ys + step * shift, jax.random.key(0))
            found = jb.infer(after, change[0], arm=1)
            return (both := found.value + 10 * found.stderr), both

        derivative = jax.jit(mode(answer, has_aux=True))
        (_, up), (_, down), (slope, _) = (derivative(np.float64(x)) for x in (1e-6, -1e-6, 0))
        return abs(float((up - down) / 2e-6 / slope) - 1)


def gradients(methods: Iterable[str] = METHODS[:2]) -> str:
    """In reverse mode, with tied singular values, and with one so weak that a share is kept."""
    cases = product(methods, (1.0, 0.13))
    rows = [[x, second, f"{gradient_error(x, second=second):.1e}"] for x, second in cases]
    return markdown(["method", "second value", "relative error"], rows)


def page() -> str:
    real = real_contexts(path) if (path := os.environ.get("LANDSAT")) else "It was not given.\n"
    return f"""# Tensors

`python -m experiments.gauntlet tensors`. Small is 6 x 5 x 4, large is 12 x 12 x 12, and four sides
are 5 x 4 x 4 x 3 and 6 x 6 x 5 x 5. Monte Carlo standard errors are in brackets.

## Coverage

`streaming` and `newton` start cold, and `analyze` reads `newton`'s log. *Share* is what is kept
beyond the rank.

{coverage()}
Clicks at the 3 x 3 x 4 patches of the UCI Statlog (Landsat Satellite) data, which are not part of
this project. The variable `LANDSAT` names an .npz file that has them as `X`.

{real}
## Length

At 12 x 12 x 12 and the rank (2, 2, 2), with a strong signal.

{lengths()}
## Gradients

Reverse mode through 600 rounds at 4 x 3 x 3, against central differences.

{gradients()}"""
