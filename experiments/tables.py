"""Markdown tables for the studies' results, and where they are kept."""

from collections.abc import Iterable, Sequence
from pathlib import Path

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
