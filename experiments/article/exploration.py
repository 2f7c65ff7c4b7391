"""Figure 7: interval length, regret and coverage against epsilon, constant and decaying."""

from dataclasses import dataclass

import numpy as np

import jaxbandit as jb

from .common import Row, nuclear_start, where, world


@dataclass(frozen=True)
class Settings:
    side: int = 20
    rank: int = 3
    steps: int = 2000
    reps: int = 1000
    epsilons: tuple[float, ...] = (0.03, 0.1, 0.3, 0.6)
    decay: float = 1 / 3
    """The decaying rate is epsilon + (1 - epsilon) t^-decay."""


QUICK = Settings(reps=40)


def run(settings: Settings) -> list[Row]:
    """T1 of arm 1, for both methods from the same start."""
    environment = world(settings.side, settings.rank)
    # A constant is written as a schedule too, so that one program serves them all.
    schedules = [
        jb.schedules.Power(decaying * (1 - epsilon), settings.decay, plateau=1, floor=epsilon)
        for decaying in (False, True)
        for epsilon in settings.epsilons
    ]
    study = jb.study(
        environment,
        ("paper", "streaming"),
        start=nuclear_start(settings.side, settings.rank),
        grid={"epsilon": schedules},
        steps=settings.steps,
        reps=settings.reps,
    )
    rounds = np.arange(1, settings.steps + 1)
    rows = []
    for row, schedule in zip(where(study.rows, arm=1, target="T1"), 2 * schedules, strict=True):
        mean = float(np.mean(schedule(rounds)))
        # An exploring round loses E|<M_1 - M_0, X>| / 2, which is V*.
        cost = settings.steps * mean * float(environment.optimal_value())
        about = {"epsilon": schedule.floor, "decaying": bool(schedule.scale), "mean_epsilon": mean}
        rows.append(row | about | {"regret_of_exploring": cost})
    return rows
