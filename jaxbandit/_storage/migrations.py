"""Bring what an older version saved up to date, before it is matched to a blank state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

VERSION = 3
"""Leaves are stored by their names, so renaming or reshaping any leaf calls for a new version."""


class Saved(NamedTuple):
    """What a file holds. A batch's axes come first in every array."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    afresh: tuple[str, ...] = ()
    """The starts of the names of the leaves that are zeros, unless `arrays` has them."""

    def restarted(self, *starts: str) -> "Saved":
        """With the leaves whose names start so thrown away. Today's, if any, begin at zero."""
        kept = {name: x for name, x in self.arrays.items() if not name.startswith(starts)}
        return Saved(self.header, kept, self.afresh + starts)


def _add_the_first_checks(saved: Saved) -> Saved:
    return saved.restarted("sums/estimator/noise", "memory/offers")


def _watch_by_stretch(saved: Saved) -> Saved:
    """The checks' earlier sums cannot be split by stretch, so those checks begin again."""
    checks = "sums/watched", "memory/habits", "memory/latest", "memory/screens", "memory/wild"
    return saved.restarted(*checks, "sums/neighbours", "memory/fading")


MIGRATIONS: list[tuple[int, Callable[[Saved], Saved]]] = [
    (2, _add_the_first_checks),
    (3, _watch_by_stretch),
]
"""In order: the version that each leads to, and the step."""


def migrated(saved: Saved) -> Saved:
    """The file's content as today's version would have written it."""
    written_as = saved.header["version"]
    for version, step in MIGRATIONS:
        if written_as < version:
            saved = step(saved)
    return saved
