"""Figure 9: coverage over the noise level and the number of rounds, beside `diagnose`'s verdict."""

from dataclasses import dataclass

import jaxbandit as jb

from .common import Row, where, world

METHODS = ("paper", "streaming")


@dataclass(frozen=True)
class Settings:
    side: int = 20
    rank: int = 3
    reps: int = 200
    sigmas: tuple[float, ...] = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
    steps: tuple[int, ...] = (250, 500, 1000, 2000, 4000)


QUICK = Settings(reps=20, sigmas=(0.1, 0.4, 1.6), steps=(250, 1000, 4000))


def run(settings: Settings) -> list[Row]:
    """Arm 1 and the value. `paper` has a nuclear start at each noise level, `streaming` none."""
    rows = jb.study(
        world(settings.side, settings.rank),
        METHODS,
        grid={"sigma": settings.sigmas},
        steps=settings.steps,
        reps=settings.reps,
    ).rows
    kept = ("method", "sigma", "steps", "target", "coverage", "coverage_se", "failed", "reps")
    return [
        # The value inherits every arm's findings, so its status is the one that `diagnose` gives.
        {key: row[key] for key in kept} | {"flagged": value["flagged"]}
        for value in where(rows, target="value")
        for row in where(rows, method=value["method"], sigma=value["sigma"], steps=value["steps"])
        if row["arm"] != 0 and row["target"] in ("T1", "T3", "value")
    ]
