"""What the checks for drift, dependence and curves add to a round."""

from functools import partial
from typing import Any

import jax

import jaxbandit as jb
from jaxbandit._core.files import write_text
from jaxbandit._online import observers

from ..tables import markdown, page_of
from .contenders import CORES, Work
from .timing import measure

STEPS, CASES = 3000, [(8, 400), (20, 200), (50, 40)]


def _unwatched(sums: Any, latest: Any, *_: Any) -> Any:
    return sums, latest


def study(side: int, reps: int, checked: bool) -> Work:
    """It runs in a process of its own, so the checks can be taken out there."""
    if not checked:
        observers.watch = _unwatched
    world = jb.environments.low_rank((side, side), (1.0, 1.0))
    settings = {"steps": STEPS, "reps": reps, "progress": False}
    return partial(jb.study, world, "streaming", **settings), STEPS * reps


def main() -> None:
    rows = []
    for side, reps in CASES:
        cases = {f"{checked}": partial(study, side, reps, checked) for checked in (False, True)}
        without, checked = (x.microseconds for x in measure(cases, 7).values())
        rows.append(
            [f"{side} x {side}", f"{without:.2f}", f"{checked:.2f}", f"{checked / without:.2f}"]
        )
    write_text(
        page_of(__file__),
        f"""# What the checks cost

`python -m experiments.benchmarks.checks`: microseconds for a round of a study of `streaming` at
rank 2, on {CORES} cores with JAX {jax.__version__}, without and with the running sums behind the
checks for drift, dependence and curves.

{markdown(["shape", "without", "with", "ratio"], rows)}""",
    )


if __name__ == "__main__":
    main()
