"""Time and memory of `analyze`, each from a new process with an empty cache."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet

from ..tables import markdown, page_of

ANALYZE = """
import sys, time, jaxbandit as jb
began = time.perf_counter()
analysis = jb.analyze(sys.argv[1])
print([time.perf_counter() - began, sorted(set(analysis.rank))])
"""


class Run(NamedTuple):
    seconds: float
    peak_gigabytes: float
    output: str


def rounds(side: int, arms: int, count: int) -> Iterator[list[np.ndarray]]:
    """Batches of correlated contexts, under matrices of rank 2 and a logger that knows them."""
    generator = np.random.default_rng(0)
    left, right = np.linalg.qr(generator.normal(size=(2, arms, side, 2))).Q
    matrices = (left @ right.mT).reshape(arms, -1).astype(np.float32)
    length = 50_000 if side < 100 else 1000
    for _ in range(count // length):
        contexts = generator.standard_normal((side * side + 1, length), np.float32)
        contexts = contexts[1:] + contexts[0] / 2
        means = matrices @ contexts
        best, exploring = means.argmax(axis=0), generator.random(length) < 0.3
        actions = np.where(exploring, generator.integers(arms, size=length), best)
        rewards = means[actions, np.arange(length)] + generator.normal(size=length)
        yield [actions, rewards, 0.3 / arms + 0.7 * (actions == best), contexts]


def write_log(path: Path, side: int, arms: int, count: int) -> Path:
    """As Parquet or as .npz, by the path's suffix."""
    names = ["action", "reward", "propensity"]
    if path.suffix == ".npz":
        *columns, contexts = (np.hstack(x) for x in zip(*rounds(side, arms, count), strict=True))
        contexts = np.ascontiguousarray(contexts.T).reshape(count, side, side)
        np.savez(path, context=contexts, **dict(zip(names, columns, strict=True)))
        return path
    names += [f"x.{i}.{j}" for i, j in np.ndindex(side, side)]
    tables = [pyarrow.table([*batch[:3], *batch[3]], names) for batch in rounds(side, arms, count)]
    pyarrow.parquet.write_table(pyarrow.concat_tables(tables), path, row_group_size=50_000)
    return path


def run(*arguments: object) -> Run:
    """A new Python. GNU time measures that process's peak alone."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        peak = Path(cache) / "peak"
        command = ["time", "-f", "%M", "-o", peak, sys.executable, *map(str, arguments)]
        began = time.perf_counter()
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True)
        return Run(
            time.perf_counter() - began, int(peak.read_text()) * 1024 / 1e9, done.stdout.decode()
        )


def example_report(folder: Path) -> float:
    """The second time, so that Python has its bytecode and Matplotlib its fonts."""
    run("-m", "jaxbandit", "example", example := folder / "example.csv")
    return [run("-m", "jaxbandit", "analyze", example, "--out", folder) for _ in range(2)][
        1
    ].seconds


def sizes(folder: Path) -> tuple[list[list[object]], float]:
    """The rows of the table, and the cost of ten times the rounds."""
    rows, times = [], []
    for side, count, suffix in (
        (8, 100_000, "parquet"),
        (8, 1_000_000, "parquet"),
        (128, 20_000, "npz"),
    ):
        path = write_log(folder / f"log.{suffix}", side, 2, count)
        done = run("-c", ANALYZE, path)
        seconds, ranks = json.loads(done.output)
        rows.append(
            [
                f"{side} x {side}",
                f"{count:,}",
                f"{seconds:.1f}",
                f"{done.peak_gigabytes:.2f}",
                *ranks[-1:],
            ]
        )
        times.append(seconds)
    return rows, times[1] / times[0]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        first, (scaling, tenfold) = example_report(Path(folder)), sizes(Path(folder))
    page_of(__file__).write_text(
        f"""# Speed of `analyze`

`python -m experiments.benchmarks.analyze`, on {os.cpu_count()} {platform.machine()} cores. Each
figure is from a new process with an empty compilation cache. But for the example, the logs hold
float32 contexts and matrices of rank 2.

The example log takes {first:.1f} seconds to its report, imports included.

Two arms. Seconds for the call, which reads the file, and the peak of the whole process.

{markdown(["contexts", "rounds", "seconds", "peak (GB)", "highest rank found"], scaling)}
Ten times the rounds took {tenfold:.1f} times the time.
"""
    )


if __name__ == "__main__":
    main()
