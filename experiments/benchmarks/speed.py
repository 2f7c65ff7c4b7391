"""Time the reference study every way, in one run on the same cores, and write `speed.md`."""

import platform
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from ..tables import markdown, page_of
from . import contenders
from .contenders import CORES, Work, engine
from .timing import Timing, measure

EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)

REFERENCE: dict[str, Callable[[], Work]] = {
    "Draw time": contenders.draws,
    "Engine, paper": partial(engine, "paper", reps=24 * CORES),
    "Engine, streaming": partial(engine, reps=24 * CORES),
    "NumPy": contenders.numpy_version,
    "Numba": contenders.numba_version,
    "vmap of scan of update": contenders.plain_vmap,
    "rollout on stored contexts": contenders.rollout,
    "Vowpal Wabbit, from arrays": partial(contenders.vowpal_wabbit, prepared=False),
    "Live round": contenders.live,
    "Grid of 8 epsilons": partial(engine, reps=6 * CORES, epsilons=EPSILONS),
    "8 separate studies": partial(engine, reps=6 * CORES, epsilons=EPSILONS, as_grid=False),
}
RATIOS = [
    ("Numba", "Engine, paper"),
    ("NumPy", "Engine, paper"),
    ("vmap of scan of update", "Engine, paper"),
    ("Vowpal Wabbit, from arrays", "Live round"),
    ("8 separate studies", "Grid of 8 epsilons"),
]
SCALING: dict[str, Callable[[], Work]] = {
    "Reference": engine,
    "10 x 10": partial(engine, side=10, reps=32 * CORES),
    "150 x 150": partial(engine, side=150, reps=CORES),
    "500 x 500": partial(engine, side=500, reps=CORES),
    "Rank 7": partial(engine, rank=7, reps=4 * CORES),
    "5 arms": partial(engine, arms=5, reps=4 * CORES),
    "Ten times the rounds": partial(engine, steps=30_000),
    "Ten times the replications": partial(engine, reps=60 * CORES),
}


def _table(timings: dict[str, Timing], baseline: str) -> str:
    return markdown(
        ["", "Microseconds a round", f"Against {baseline.lower()}", "Compiling, s", "Peak MB"],
        [
            [
                name,
                f"{micro:.1f}",
                f"{micro / timings[baseline].microseconds:.2f}",
                f"{first:.1f}",
                f"{peak:.0f}",
            ]
            for name, (micro, first, peak) in timings.items()
        ],
    )


def main() -> None:
    """Write the tables."""
    reference, scaling = measure(REFERENCE, turns=4), measure(SCALING, turns=2)
    ratios = [
        [f"{slow} / {fast}", f"{reference[slow].microseconds / reference[fast].microseconds:.2f}"]
        for slow, fast in RATIOS
    ]
    page_of(__file__).write_text(
        "# Speed\n\n"
        f"`python -m experiments.benchmarks.speed` on {CORES} {platform.machine()} cores, "
        f"jax {version('jax')}, float32. The reference setting: 50 x 50, rank 3, two arms.\n\n"
        + _table(reference, "Draw time")
        + "\n"
        + markdown(["Ratio of times", ""], ratios)
        + "\n## Scaling of the engine with `streaming`\n\n"
        + _table(scaling, "Reference")
    )


if __name__ == "__main__":
    main()
