"""Markdown tables for the studies' results, and where they are kept."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

RESULTS = Path(__file__).parent / "results"


def markdown(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A header and its rows as a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def page_of(script: str) -> Path:
    """The page that holds a script's results."""
    path = Path(script)
    folder = RESULTS / "benchmarks" if path.parent.name == "benchmarks" else RESULTS
    return folder / f"{path.stem}.md"


def ratio(sample: Any, digits: int = 3) -> str:
    """A mean, with its Monte Carlo standard error in brackets."""
    sample = np.asarray(sample, float)
    return f"{sample.mean():.{digits}f} ({sample.std(ddof=1) / len(sample) ** 0.5:.{digits}f})"


def covers(found: Any, truth: Any) -> np.ndarray:
    """Whether each 95% interval does. One that is not finite counts as a miss."""
    low, high = map(np.asarray, found.conf_int())
    return (low <= truth) & (truth <= high) & np.isfinite(found.stderr)
