"""Which moment a cell of text means."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from jaxtyping import Float

DAY_AND_MONTH = re.compile(r"([0-9]{1,2})[./-]([0-9]{1,2})[./-]([0-9]{4}|[0-9]{2})\b,?(.*)")

MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
CLEAR = re.compile(rf"^[0-9]{{4}}|{MONTH}.*[0-9]{{4}}|[0-9]\W{MONTH}\W[0-9]{{2}}(?![0-9:])", re.I)
"""The year comes first, or with the month's name. In any other date pandas would have to guess."""


def readings(texts: Sequence[str]) -> Float[np.ndarray, "n 2"]:
    """Each moment in seconds, if days come before months and if they come after; NaN for none."""
    import pandas as pd  # which is slow to import

    seconds = []
    for day_first in (True, False):
        dates = [_year_first(text, day_first) for text in texts]
        moments: Any = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce")
        seconds.append((moments - pd.Timestamp(0, unit="s", tz="UTC")).total_seconds())
    counts = np.array([[float(text) if text.isdecimal() else np.nan] for text in texts])
    return np.where(np.isnan(counts), np.column_stack(seconds), counts)


def _year_first(text: str, day_first: bool) -> str:
    """Left to itself, pandas swaps day and month wherever the order asked for does not fit."""
    if match := DAY_AND_MONTH.fullmatch(text):
        first, second, year, clock = match.groups()
        day, month = (first, second) if day_first else (second, first)
        year = datetime.strptime(year, "%y").year if len(year) == 2 else year
        text = f"{year}-{month:0>2}-{day:0>2}{clock}" if int(month) <= 12 else ""
    return text.removesuffix(" UTC") if CLEAR.search(text) else ""


def settled(times: Float[np.ndarray, "n readings"], name: str) -> Float[np.ndarray, " n"]:
    """The one reading of a column's dates that fits every round."""
    fitting = times.T[~np.isnan(times).any(axis=0)]
    if not len(fitting) or np.any(fitting != fitting[0]):
        cause = (
            "is ambiguous: no cell shows whether days or months come first"
            if len(fitting)
            else "has days before months in some cells, and after them in others"
        )
        raise ValueError(f"Column {name!r} {cause}. Write its dates as 2024-01-31.")
    return fitting[0]
