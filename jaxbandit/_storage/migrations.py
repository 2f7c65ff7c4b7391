"""Bring what an older version saved up to date, before it is matched to a blank state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .older_sums import converted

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


def _learn_by_blocks(saved: Saved) -> Saved:
    """`streaming` has gained what it keeps between two steps, and a method may have a half-life."""
    header, settings = saved.header, saved.header["settings"]
    if (estimator := settings["estimator"]).get("type") in ("Streaming", "Gram", "Newton"):
        estimator = estimator | {"fields": estimator["fields"] | {"half_life": None}}
        saved = saved._replace(header=header | {"settings": settings | {"estimator": estimator}})
    trackers = "learner/trackers/rest", "learner/trackers/settled"
    return saved.restarted(*trackers, "sums/estimator/lessons", "sums/estimator/time")


def _one_likelihood(saved: Saved) -> Saved:
    """`gram` has become `newton` with all the entries kept, and the sums of both have changed."""
    (header, arrays, afresh), settings = saved, saved.header["settings"]
    if not arrays.keys() & {"learner/origins", "learner/arms/model/core"}:
        return saved
    own = {x: y for x, y in arrays.items() if x.startswith(("learner/", "sums/estimator/"))}
    batch, old = tuple(header["batch"]), own | {"memory/counts": arrays["memory/counts"]}
    each = [converted(settings, {x: y[at] for x, y in old.items()}) for at in np.ndindex(batch)]
    whole, first = each[0]
    new = {x: np.reshape([one[x] for _, one in each], batch + y.shape) for x, y in first.items()}
    estimator = settings["estimator"]
    if "fields" in estimator:
        added = {"link": "identity", "covariates": 0, "shared": False, "keeps_posterior": False}
        estimator = estimator | {"fields": added | estimator["fields"] | {"whole": whole}}
    header = header | {"settings": settings | {"estimator": estimator}}
    return Saved(header, {x: y for x, y in arrays.items() if x not in own} | new, afresh)


MIGRATIONS: list[tuple[int, Callable[[Saved], Saved]]] = [
    (2, _add_the_first_checks),
    (3, _watch_by_stretch),
    (3, _learn_by_blocks),
    (3, _one_likelihood),
]
"""In order: the version that each leads to, and the step."""


def migrated(saved: Saved) -> Saved:
    """The file's content as today's version would have written it."""
    written_as = saved.header["version"]
    for version, step in MIGRATIONS:
        if written_as < version:
            saved = step(saved)
    return saved
