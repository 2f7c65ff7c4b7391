"""Which moment a cell of text means."""

import contextlib
import re
from datetime import datetime

import numpy as np
from jaxtyping import Float

from .labels import spelt

EPOCH = datetime(1970, 1, 1)

DAY_AND_MONTH = re.compile(r"([0-9]{1,2})[./-]([0-9]{1,2})[./-]([0-9]{4}|[0-9]{2})\b,?(.*)")
YEAR_FIRST = re.compile(r"([0-9]{4})[./-]([0-9]{1,2})(?:[./-]([0-9]{1,2}))?\b,?(.*)")
CLOCK = re.compile(r"(?:([0-9]{1,2})(:[0-9:.,]+) ?([ap]m)? ?(z|[+-][0-9:]+)?)?")
WITH_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def readings(cell: object) -> tuple[float, float]:
    """A moment in seconds, if days come before months and if they come after; NaN for none."""
    text = str(cell).strip().removesuffix(" UTC")
    try:
        seconds = float(text) if text.isdigit() else _seconds(datetime.fromisoformat(text))
    except ValueError:
        return _loose_readings(spelt(cell).removesuffix(" UTC"))
    return seconds, seconds


def _loose_readings(text: str) -> tuple[float, float]:
    if match := DAY_AND_MONTH.fullmatch(text):
        first, second, year, clock = match.groups()
        if len(year) == 2:
            year = datetime.strptime(year, "%y").year
        return _moment(year, second, first, clock), _moment(year, first, second, clock)
    if match := YEAR_FIRST.fullmatch(text):
        seconds = _moment(match[1], match[2], match[3] or 1, match[4])
        return seconds, seconds
    words = re.split(r"[ ,.-]+", text, maxsplit=3)
    for spelling in WITH_MONTH_NAMES:
        with contextlib.suppress(ValueError):
            day = datetime.strptime(" ".join(words[:3]), spelling)
            seconds = _moment(day.year, day.month, day.day, "".join(words[3:]))
            return seconds, seconds
    return np.nan, np.nan


def _moment(year: int | str, month: int | str, day: int | str, clock: str) -> float:
    if not (match := CLOCK.fullmatch(clock.strip().lower())):
        return np.nan
    hour, rest, half, zone = int(match[1] or 0), match[2] or ":00", match[3], match[4] or ""
    hour = hour % 12 + 12 * (half == "pm") if half else hour
    text = f"{year}-{int(month):02}-{int(day):02} {hour:02}{rest}{zone.upper()}"
    try:
        return _seconds(datetime.fromisoformat(text))
    except ValueError:
        return np.nan


def _seconds(moment: datetime) -> float:
    return moment.timestamp() if moment.tzinfo else (moment - EPOCH).total_seconds()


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
