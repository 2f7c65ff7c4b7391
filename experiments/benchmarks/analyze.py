"""Time and memory of `analyze`, next to a plain read of the same Parquet file."""

import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from ..tables import markdown, page_of

CASES = ((8, 2, 100_000), (8, 2, 1_000_000), (28, 10, 50_000))
"""A context's side, the arms and the rounds."""

ROW_GROUP = 50_000


def write_log(path: Path, side: int, arms: int, rounds: int) -> None:
    """Correlated contexts, matrices of rank 2, and an epsilon-greedy logger that knows them."""
    generator = np.random.default_rng(0)
    left, right = np.linalg.qr(generator.normal(size=(2, arms, side, 2))).Q
    matrices = (left @ right.mT).reshape(arms, -1)
    names = ["action", "reward", "propensity", *(f"x.{i}.{j}" for i, j in np.ndindex(side, side))]

    def table(length: int) -> pyarrow.Table:
        contexts = generator.standard_normal((side * side + 1, length), np.float32)
        contexts = contexts[1:] + contexts[0] / 2
        means = matrices @ contexts
        best, exploring = means.argmax(axis=0), generator.random(length) < 0.3
        actions = np.where(exploring, generator.integers(arms, size=length), best)
        rewards = means[actions, np.arange(length)] + generator.normal(size=length)
        return pyarrow.table(
            [actions, rewards, 0.3 / arms + 0.7 * (actions == best), *contexts], names
        )

    first = table(ROW_GROUP)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for _ in range(rounds // ROW_GROUP - 1):
            writer.write_table(table(ROW_GROUP))


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    clock, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - cpu


def measure(task: str, path: str) -> dict[str, object]:
    """Runs in a process of its own, so that the peak of memory is this task's."""
    if task == "read":
        return {"seconds": min(timed(lambda: pyarrow.parquet.read_table(path)) for _ in range(3))}
    import jaxbandit as jb

    results = []
    runs = [
        timed(lambda: results.append(jb.analyze(path, progress=True))) for _ in range(int(task))
    ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 1e9 if sys.platform == "darwin" else 1e9 / 1024
    return {"seconds": runs, "peak": peak, "rank": results[0].rank}


def in_a_process(task: object, path: Path) -> dict:
    command = [sys.executable, "-m", __spec__.name, str(task), str(path)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    rows, measured = [], []
    for side, arms, rounds in CASES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.parquet"
            write_log(path, side, arms, rounds)
            read, read_cpu = in_a_process("read", path)["seconds"]
            found = in_a_process(2 if side == 8 else 1, path)
        (first, _), (last, cpu) = found["seconds"][0], found["seconds"][-1]
        again = [f"{last:.1f}", f"{last / read:.1f}"] if side == 8 else ["", ""]
        ranks = ", ".join(map(str, sorted(set(found["rank"]))))
        rows.append(
            [
                f"{side} x {side}",
                arms,
                f"{rounds:,}",
                f"{read:.2f}",
                f"{first:.1f}",
                *again,
                f"{found['peak']:.2f}",
                ranks,
            ]
        )
        measured.append((last, found["peak"]))
        print(rows[-1], f"CPU seconds: read {read_cpu:.2f}, last analyze {cpu:.1f}")
    header = [
        "contexts",
        "arms",
        "rounds",
        "read (s)",
        "first call (s)",
        "second call (s)",
        "second / read",
        "peak (GB)",
        "ranks found",
    ]
    slower, larger = np.divide(measured[1], measured[0])
    page_of(__file__).write_text(
        f"""# Speed of `analyze`

`python -m experiments.benchmarks.analyze`, on {os.cpu_count()} {platform.machine()} cores.
The logs are Parquet files of float32 contexts, with matrices of rank 2.
"Read" is `pyarrow.parquet.read_table`, the best of three.
A first call includes compilation; the peak is of the whole process.

{markdown(header, rows)}
Ten times the rounds took {slower:.1f} times the time and {larger:.2f} times the memory.
"""
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main()
