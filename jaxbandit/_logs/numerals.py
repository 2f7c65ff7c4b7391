"""Which number a cell of text means."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from .labels import DOUBTFUL_MARKS, spelt

EITHER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
"""Such as 1,234, whose mark could be a decimal one or group thousands."""

SURE = {
    mark: re.compile(rf"(?m)^(?!{EITHER}$)[+-]?[0-9{other}]*[{mark}][0-9]+([eE][+-]?[0-9]+)?$")
    for mark, other in (".,", ",.")
}
"""A line that holds a number whose decimal mark can only be this one."""

GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,' ][0-9]{3})+(\.[0-9]+)?(e[+-]?[0-9]+)?")

WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(["", *DOUBTFUL_MARKS], np.nan)


def number(cell: object, mark: str | None = None) -> float:
    """A cell with this decimal mark: NaN if it is missing, infinite if no number or in doubt."""
    if mark == "," and isinstance(cell, str) and cell.strip() != ".":
        cell = cell.replace(".", "\0").replace(",", ".").replace("\0", ",")
    try:
        if cell is not np.ma.masked and not isinstance(cell, complex):
            return float(cell)  # pyright: ignore[reportArgumentType]
    except (TypeError, ValueError, OverflowError):
        pass
    text = spelt(cell).lower().replace("\u2212", "-").replace("\u2019", "'")
    if GROUPED.fullmatch(text) and (mark or "," not in text):
        text = re.sub("[,' ]", "", text)
    try:
        return float(text)
    except ValueError:
        return WORDS.get(text, np.inf)


def are_labels(texts: Sequence[str], typed: bool) -> bool:
    """Whether most cells are no numbers. If `typed` as text, whole numbers are labels too."""
    if typed and all(text.isdigit() for text in texts):
        return True
    # Python would take a code such as 2024_01 for a number.
    words = ["_" in text or number(text, ".") == number(text, ",") == np.inf for text in texts]
    return 2 * sum(words) > len(texts)


def decimal_marks(columns: Sequence[Iterable[object]]) -> list[str | None]:
    """Each column's decimal mark: the one its cells leave no doubt of, or else the table's."""
    texts = ["\n".join([x.strip() for x in cells if isinstance(x, str)]) for cells in columns]
    leads = [len(SURE["."].findall(text)) - len(SURE[","].findall(text)) for text in texts]
    overall = sum(leads)
    return [{1: ".", -1: ","}.get(np.sign(lead or overall)) for lead in leads]
