"""The names of arms, rows, columns and levels: their spelling, their order and their meaning."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import takewhile

import numpy as np
from jaxtyping import Int

from .._core.files import printable

Label = int | str

MISSING_MARKS = frozenset(
    ["", "nan", "-nan", "nat", "<na>", "#n/a", "na_character_", "na_integer_", "na_real_"]
)
"""What libraries write for a missing value, in lower case. Nobody names an arm so."""

DOUBTFUL_MARKS = frozenset(["na", "n/a", "none", "null", "\\n", "-", "--", ".", "?", "-2147483648"])
"""These are missing values among numbers, but could be honest names among labels.

The last is what R's missing integer becomes when its memory is handed to NumPy.
"""

WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,17})([.,]0+)?")

ROUNDED_ID = re.compile(r"-?([0-9][.,][0-9]+[eE]\+(1[1-9]|[2-9][0-9])|9[0-9]{15}\.0)")
"""Spreadsheets round from 1e11 on, and double precision from 9e15."""


def tidy(label: str) -> str:
    """A label without the differences that no reader can see, and safe to print."""
    if label.isascii() and label.isalnum():  # as most ids are, of which there may be millions
        return label
    return printable(unicodedata.normalize("NFC", " ".join(label.split())))


def spelt(value: object) -> str:
    """Any value as a tidy label, which is empty if the value is missing."""
    if value is None or value is np.ma.masked:
        return ""
    if isinstance(value, np.datetime64) and value == value:  # as pandas and Python write it
        value = re.sub(r"\.0+$", "", str(value).replace("T", " "))
    text = tidy(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))
    return "" if text.lower() in MISSING_MARKS else text


def order(label: Label) -> tuple[object, ...]:
    """A sort key: numbers by value, then names, with "dose 2" before "dose 10"."""
    text = str(label)
    if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]+)?", text):
        return 0, float(text.replace(",", ".")), text
    parts = re.split(r"([0-9]+)", text.casefold())
    return 1, [float(part) if index % 2 else part for index, part in enumerate(parts)], text


def typed(labels: Sequence[str]) -> list[Label]:
    """Whole numbers if every label is one, however its zeros are written; otherwise the text."""
    wholes = takewhile(bool, map(WHOLE.fullmatch, labels))
    numbers: list[Label] = [int(whole[1]) for whole in wholes if whole]
    return numbers if len(numbers) == len(labels) else list(labels)


def sorted_labels(texts: Sequence[str]) -> tuple[list[Label], Int[np.ndarray, " texts"]]:
    """The different labels in their order, and each text's position among them."""
    labels = typed(texts)
    positions = {label: position for position, label in enumerate(sorted(set(labels), key=order))}
    return list(positions), np.array([positions[label] for label in labels], int)


def check_ids(column: str, labels: Iterable[Label]) -> None:
    """Refuse ids that a spreadsheet or a float has rounded before they got here."""
    for label in filter(ROUNDED_ID.fullmatch, map(str, labels)):
        raise ValueError(
            f"Column {column!r} holds {label}, which looks like an id that has lost its last "
            "digits, so different ids may have become one. Export it as text or as integers."
        )


def about_labels(where: str, labels: Sequence[Label], doubted: bool = True) -> list[str]:
    """Warnings of labels that look alike; and if `doubted`, of those that may mark a gap."""
    warnings = []
    marks = [label for label in labels if str(label).lower() in DOUBTFUL_MARKS]
    if doubted and marks:
        warnings.append(
            f"{where}, {listed(marks)} is read as a label, but may mark a missing value. If it "
            "does, empty those cells. If it is a name, renaming it ends this warning."
        )
    names = [label for label in labels if isinstance(label, str)]
    keys = [unicodedata.normalize("NFKC", name).casefold().strip(".\0") for name in names]
    uses = Counter(keys)
    if twins := [name for name, key in zip(names, keys, strict=True) if uses[key] > 1]:
        warnings.append(f"{where}, {listed(twins)} look like one name, and are kept apart.")
    return warnings


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, for a message."""
    shown = [repr(item)[:60] for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def find_label(labels: Sequence[Label], value: object) -> int | None:
    """The position of the label that is spelt like `value` or, failing that, means the same."""
    text, texts = spelt(value), [str(label) for label in labels]
    if text in texts:
        return texts.index(text)
    meant = _meaning(text)
    # Polars and Arrow hand out a float32 with the digits of a float64.
    if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
        candidates = meant, _meaning(str(np.float32(value)))
    else:
        candidates = (meant,)
    matches = [place for place, label in enumerate(texts) if _meaning(label) in candidates]
    if len(matches) > 1:
        raise ValueError(
            f"{value!r} could be any of {listed(labels[match] for match in matches)}. "
            "Spell it as the log does."
        )
    return matches[0] if matches else None


def arm_position(log_arms: Sequence[Label], label: object, name: str = "arm") -> int:
    """Which of a log's arms a value from its action column names. `name` is for the message."""
    position = find_label(log_arms, label)
    if position is None:
        raise ValueError(f"{name} must be one of {listed(log_arms)}, but is {label!r}.")
    return position


def _meaning(text: str) -> object:
    """The number or the moment that a label spells, or else the label."""
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    if re.fullmatch(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?", text):
        return Decimal(text.replace(",", "."))
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text)
    # pandas leaves this out when it writes durations of whole days.
    return text.removesuffix(" 00:00:00")
