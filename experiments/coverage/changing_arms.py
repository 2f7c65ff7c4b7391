"""Whether each method covers or warns when an arm is withheld, or is added half way."""

from collections.abc import Callable

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import markdown, page_of
from ._real_data import ratio
from .newton import covers

SHAPE, ROUNDS, REPS, SIGMA = (8, 6), 6000, 200, 0.5
METHODS = ("paper", "streaming", "gram", "newton")
TRUTH = np.asarray(jb.environments.low_rank(SHAPE, (1.0, 1.0), arms=3).matrices)
ALONG = TRUTH[2] / np.linalg.norm(TRUTH[2])

Offers = Callable[[np.ndarray, np.random.Generator], np.ndarray]
OFFERS: dict[str, Offers | None] = {
    "at random": lambda Xs, generator: generator.random(len(Xs)) < 0.5,
    "where one entry is positive": lambda Xs, _: Xs[:, 0, 0] > 0,
    "where its score is positive": lambda Xs, _: np.tensordot(Xs, ALONG) > 0,
    "where its score is near 0": lambda Xs, _: np.abs(np.tensordot(Xs, ALONG)) < 0.67,
    "where its score is far from 0": lambda Xs, _: np.abs(np.tensordot(Xs, ALONG)) > 0.67,
    "added half way": None,
}


def replicate(method: str, offers: Offers | None, seed: int) -> tuple[np.ndarray, ...]:
    generator, key = np.random.default_rng(seed), jax.random.key(seed)
    Xs = generator.standard_normal((ROUNDS, *SHAPE), np.float32)
    ys = np.einsum("tij,aij->ta", Xs, TRUTH) + SIGMA * generator.normal(size=(ROUNDS, 3))
    start = TRUTH + 0.02 * generator.normal(size=TRUTH.shape)
    arms, warm, half = 3 if offers else 2, method == "paper", ROUNDS // 2
    settings = {"method": method, "epsilon": 0.3, "start": start[:arms] if warm else None}
    state = jb.init(SHAPE, 2, arms=arms, **settings)
    if offers:
        available = np.column_stack([np.ones((ROUNDS, 2), bool), offers(Xs, generator)])
        state, _ = jb.rollout(state, Xs, ys, key, available=available)
    else:
        state, _ = jb.rollout(state, Xs[:half], ys[:half, :2], key)
        state = jb.add_arm(state, start=start[2] if warm else None)
        state, _ = jb.rollout(state, Xs[half:], ys[half:], key)
    asked = [
        (jb.entries(state, arm=0), TRUTH[0]),
        (jb.entries(state, arm=2), TRUTH[2]),
        (jb.infer(state, ALONG, arm=2), np.sum(ALONG * TRUTH[2])),
    ]
    hits = [covers(found.value, found.stderr, truth) for found, truth in asked]
    warned = np.asarray(asked[2][0].status != 0)
    return *hits, warned, warned | hits[1], warned | hits[2]


def row(name: str, method: str) -> list[object]:
    found = [replicate(method, OFFERS[name], seed) for seed in range(REPS)]
    cells = [name, method, *(ratio(np.array(part)) for part in zip(*found, strict=True))]
    print(*cells, sep=" | ", flush=True)
    return cells


def main() -> None:
    jb.cache_compilations()
    header = ["on offer", "method", "first arm", "entries", "size", "warned"]
    header += ["entries, or warned", "size, or warned"]
    write_text(
        page_of(__file__),
        f"""# Arms that are withheld or added

`python -m experiments.coverage.changing_arms`: three arms of 8 x 6 and rank 2, normal contexts,
noise of {SIGMA}, epsilon-greedy at 0.3, {ROUNDS:,} rounds and {REPS} replications. `paper` starts
near the truth, and the others cold. The first two arms are always on offer, and the third in half
of the rounds. The table has the coverage of 95% intervals for the first arm's entries, for the
third's, and for the third's *size*, the target along its own matrix. Monte Carlo standard errors
are in brackets.

{markdown(header, [row(name, method) for name in OFFERS for method in METHODS])}""",
    )


if __name__ == "__main__":
    main()
