"""Time the reference study every way, in one run on the same cores, and the first answer."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax

from jaxbandit._core.files import write_text

from ..tables import markdown, page_of
from . import contenders
from .contenders import CORES, engine
from .timing import measure

EPSILONS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
STUDIES = {
    "The draw time": contenders.draws,
    "`streaming`": partial(engine, reps=128 * CORES),
    "`paper`": partial(engine, "paper", reps=64 * CORES),
    "`newton`": partial(engine, "newton", reps=32 * CORES),
    "`paper` in NumPy": contenders.numpy_version,
    "`paper` in Numba": contenders.numba_version,
    "`paper` by `vmap` of `scan` of `update`": contenders.plain_vmap,
    "`streaming`, a grid of 8 epsilons": partial(engine, epsilons=EPSILONS),
    "`streaming`, ten times the rounds": partial(engine, steps=30_000, reps=2 * CORES),
    "`streaming`, 150 x 150": partial(engine, side=150, reps=2 * CORES),
}
TENSOR = partial(engine, side=14, rank=2, sides=3)
TENSORS = {
    "The draw time": partial(contenders.draws, (14**3,)),  # It draws flat arrays fastest.
    "`streaming`": partial(TENSOR, reps=32 * CORES),
    "`streaming`, ten times the rounds": partial(TENSOR, steps=30_000, reps=4 * CORES),
}
LIVE = {
    "Vowpal Wabbit": contenders.vowpal_wabbit,
    "`streaming`": partial(contenders.live, "streaming"),
    "`newton`": partial(contenders.live, "newton"),
    "`newton`, in its first 1,000 rounds": partial(contenders.live, "newton", 1000),
    "A decision in a batch of 1,000": contenders.batch_of_decisions,
}


def table(named: dict) -> str:
    timings = measure(named, turns=5)
    unit = next(iter(timings.values())).microseconds
    rows = [
        [name, f"{micro:.1f}", f"{micro / unit:.2f}", f"{first:.1f}", f"{peak:.0f}"]
        for name, (micro, first, peak) in timings.items()
    ]
    return markdown(["", "microseconds", "ratio", "compiling, s", "peak MB"], rows)


def first_answers() -> list[float]:
    """The seconds of the README's example in a new process: cold, and with its programs cached."""
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example, seconds = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0], []
    variables = {name: x for name, x in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    with tempfile.TemporaryDirectory() as cache:
        script = f"import jaxbandit; jaxbandit.cache_compilations({cache!r})\n{example}"
        for _ in range(2):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", script], env=variables, check=True)
            seconds.append(time.perf_counter() - began)
    return seconds


def main(suffix: str = "") -> None:
    cold, cached = first_answers()
    write_text(
        page_of(__file__).with_stem(f"speed{suffix}"),
        f"""# Speed with JAX {jax.__version__}

`python -m experiments.benchmarks.speed` on {CORES} {platform.machine()} cores: 50 x 50, rank 3, two
arms and float32, the best of five turns. The README's example takes {cold:.1f} seconds from a new
process, and {cached:.1f} with its programs cached.

## A round of a study

{table(STUDIES)}
The same at 14 x 14 x 14 and the rank 2:

{table(TENSORS)}
## A live round

From Python: `act` and then `observe` for 10,000 rounds from a cold start, or Vowpal Wabbit's
`predict` and `learn` on prepared text.

{table(LIVE)}""",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
