"""The study that most tests share, so that they share its compilation too."""

import jaxbandit as jb

from ..problems import DEBIASED, near, world


def small_study(**changes):
    settings = {"steps": [60, 200], "reps": 6, "chunk": 1, "start": near(world())} | changes
    return jb.study(settings.pop("environment", world()), DEBIASED, **settings)
