"""The report: one page that needs no other file, and CSV tables beside it."""

import os
from pathlib import Path

from .._core.files import csv_text, write_texts
from .._offline.analysis import Analysis
from .tables import TABLES

PAGE = "report.html"


def write_report(
    analysis: Analysis, folder: str | os.PathLike[str], *, progress: bool = False
) -> Path:
    """Write `report.html` and the CSV tables into a folder, and return the page's path.

    An earlier report there is replaced, but only once every file of the new one is ready.

    Examples:
        >>> log = {"action": ["a", "b"] * 100, "reward": [0, 1, 2, 4] * 50}
        >>> jb.write_report(jb.analyze(log, propensity=0.5), "report").name
        'report.html'
    """
    from .page import page  # so that importing the package loads no plotting library

    results = analysis.to_dict()
    tables = {name: csv_text(table(results)) for name, table in TABLES.items()}
    # Without a byte-order mark, spreadsheets garble labels that are not ASCII.
    files = {name: text if text.isascii() else f"\ufeff{text}" for name, text in tables.items()}
    files[PAGE] = page(analysis, results, progress)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_texts({folder / name: text for name, text in files.items()})
    return folder / PAGE
