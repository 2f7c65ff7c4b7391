"""Which number a cell of text means."""

import re
from collections.abc import Iterable, Sequence

from ..labels import DOUBTFUL_MARKS, MISSING_MARKS, spelt

EITHER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
"""Such as 1,234, whose mark could be a decimal one or group thousands."""

NUMBER = re.compile(
    r"true|false|[+\u2212-]?(?=[.,]?[0-9])([0-9]*|[0-9]{1,3}([.,'\u2019 ][0-9]{3})+)"
    r"([.,][0-9]*)?(e[+-]?[0-9]+)?"
)

SAMPLED_ROWS = 2000
"""How much of a column's top shows whether it holds numbers."""


def are_labels(cells: Iterable[object], typed: bool) -> bool:
    """Whether most cells are no numbers. If `typed` as text, whole numbers are labels too."""
    texts = [text for cell in cells if (text := spelt(cell).lower()) and text not in DOUBTFUL_MARKS]
    if typed and all(text.isdigit() for text in texts):
        return True
    return 2 * sum(NUMBER.fullmatch(text) is None for text in texts) > len(texts)


def empty_sql(text: str) -> str:
    """An expression for whether a cell among numbers is empty, or marked as missing."""
    # One string is searched, since a list would be planned anew for each of a wide table's columns.
    marks = "|".join(sorted(MISSING_MARKS | DOUBTFUL_MARKS))
    return f"coalesce(contains('|{marks}|', '|' || lower(trim({text})) || '|'), true)"


def decimal_marks(columns: Sequence[Iterable[object]]) -> list[str | None]:
    """Each column's decimal mark: the one its cells leave no doubt of, or else the table's."""
    leads = [sum(map(_evidence, cells)) for cells in columns]
    return [_mark(lead or sum(leads)) for lead in leads]


def _evidence(cell: object) -> int:
    """1 for a cell that can only have a decimal point, -1 for a decimal comma."""
    text = cell.strip() if isinstance(cell, str) else ""
    match = re.fullmatch(r"[+-]?[0-9.,]*([.,])[0-9]+([eE][+-]?[0-9]+)?", text)
    if not match or text.count(match[1]) > 1 or re.fullmatch(EITHER, text):
        return 0
    return 1 if match[1] == "." else -1


def _mark(lead: int) -> str | None:
    return "." if lead > 0 else "," if lead < 0 else None


def number_sql(text: str, mark: str | None) -> str:
    """An expression for the number in `text`: NaN if empty, infinite if none or in doubt."""
    point, group = (",", ".") if mark == "," else (".", ",")
    direct = f"translate({text}, ',.', '.,')" if mark == "," else text
    # The rest is evaluated only for the cells that are not plain numbers.
    clean = f"replace(trim({text}), '\u2212', '-')"
    groups = f"[{group if mark else ''} ''\u2019\u00a0\u202f]"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+"
    spelt = f"regexp_full_match({clean}, '[+-]?({whole})([{point}][0-9]+)?([eE][+-]?[0-9]+)?')"
    digits = f"replace(regexp_replace({clean}, '{groups}', '', 'g'), '{point}', '.')"
    return (
        f"coalesce(TRY_CAST({direct} AS DOUBLE), "
        f"CASE WHEN {spelt} THEN TRY_CAST({digits} AS DOUBLE) "
        f"WHEN lower({clean}) IN ('true', 'false') THEN {clean}::BOOLEAN::DOUBLE "
        f"WHEN {empty_sql(text)} THEN 'nan'::DOUBLE ELSE 'inf'::DOUBLE END)"
    )
