"""What the tests of an `Experiment` share."""

import shutil

import jax
import numpy as np
from numpy.testing import assert_array_equal

from ..problems import rounds

XS, YS = rounds()


def serve(live, start, stop):
    """A batch whose rewards come in reverse."""
    made = live.act(XS[start:stop])
    live.observe(made.id[::-1], YS[np.arange(start, stop), made.action][::-1])
    return made


def assert_same(first, second):
    jax.tree.map(assert_array_equal, jax.tree.leaves(first), jax.tree.leaves(second))


def crashed(live, folder):
    """What a kill would leave at this moment."""
    return shutil.copytree(live.folder, folder)


class Clock:
    """Stands still until it is moved."""

    now = 0.0

    def __call__(self):
        return self.now
