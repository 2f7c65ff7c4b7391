"""Figure 12: a tensor's entries at its Tucker rank, at an unfolding's rank, and at none."""

from dataclasses import dataclass

import numpy as np

from ..gauntlet.tensors import Case, by_assumption
from ..tables import covers
from .common import Row, summary

ASSUMPTIONS = ("Tucker rank", "best unfolding", "no rank")


@dataclass(frozen=True)
class Settings:
    shape: tuple[int, ...] = (6, 5, 4)
    rounds: int = 2000
    reps: int = 8
    seconds: tuple[float, ...] = (0.05, 0.1, 0.2, 0.4, 1.0)
    """The second singular value of every unfolding. The first is 1."""


QUICK = Settings((5, 4, 3), 1000, 3, (0.05, 1.0))


def run(settings: Settings) -> list[Row]:
    """`analyze` on logs of coin flips. The best unfolding is the shortest over all of them."""
    rows, rank = [], (2,) * len(settings.shape)
    for second in settings.seconds:
        case = Case(tuple(settings.shape), rank, (1.0, second), settings.rounds, settings.reps)
        truth = np.asarray(case.world().matrices[1])
        runs = [by_assumption(case, "analyze", seed) for seed in range(case.reps)]
        lengths = {x: [2 * 1.96 * run[x].stderr.mean() for run in runs] for x in runs[0]}
        best = min((x for x in lengths if "unfolding" in x), key=lambda x: np.mean(lengths[x]))
        for name, key in zip(ASSUMPTIONS, (ASSUMPTIONS[0], best, ASSUMPTIONS[2]), strict=True):
            covered = np.array([covers(run[key], truth).mean() for run in runs])
            row = {"assumed": name, "second": second} | summary("coverage", covered)
            rows.append(row | summary("length", np.array(lengths[key])))
    return rows
