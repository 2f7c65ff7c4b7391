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
    day_first, month_first = ([_year_first(text, day) for text in texts] for day in (True, False))
    first = _seconds(day_first)
    return np.column_stack([first, first if month_first == day_first else _seconds(month_first)])


def _seconds(dates: list[str]) -> Float[np.ndarray, " n"]:
    import pandas as pd  # which is slow to import

    moments: Any = pd.to_datetime(dates, format="mixed", utc=True, errors="coerce")
    seconds = (moments - pd.Timestamp(0, unit="s", tz="UTC")).total_seconds()
    return np.array([float(x) if x.isdecimal() else s for x, s in zip(dates, seconds, strict=True)])


def _year_first(text: str, day_first: bool) -> str:
    """Left to itself, pandas swaps day and month wherever the order asked for does not fit."""
    if match := DAY_AND_MONTH.fullmatch(text):
        first, second, year, clock = match.groups()
        day, month = (first, second) if day_first else (second, first)
        year = datetime.strptime(year, "%y").year if len(year) == 2 else year
        text = f"{year}-{month:0>2}-{day:0>2}{clock}" if int(month) <= 12 else ""
    return text.removesuffix(" UTC") if text.isdecimal() or CLEAR.search(text) else ""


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
