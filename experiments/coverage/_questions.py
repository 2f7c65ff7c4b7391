"""What the studies of discoveries, tests, sequences and plans share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import page_of

SHAPE, RANK = (20, 20), 3
SETTINGS = (
    "Two arms, 20 x 20, rank 3, singular values 1, sigma 0.1, epsilon 0.1, float32. `streaming` "
    "starts cold and `paper` from `explored_start`. Monte Carlo standard errors are in brackets."
)


def states(world: jb.Environment) -> dict[str, jb.State]:
    """Each method's new state."""
    return {
        "streaming": jb.init(SHAPE, RANK, method="streaming"),
        "paper": jb.init(SHAPE, RANK, method="paper", start=jb.explored_start(world)),
    }


def share(sample: np.ndarray) -> str:
    """A mean over replications, with its standard error."""
    return f"{np.mean(sample):.3f} ({np.std(sample) / len(sample) ** 0.5:.3f})"


def table(title: str, about: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A section of Markdown."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", about, "", *lines])


def write(script: str, title: str, reps: int, sections: Sequence[str]) -> None:
    """Write the page of a script's tables."""
    path = page_of(script)
    head = f"# {title}\n\n`python -m experiments.coverage.{path.stem} {reps}`: {reps} replications."
    write_text(path, "\n\n".join([f"{head}\n{SETTINGS}", *sections]) + "\n")
