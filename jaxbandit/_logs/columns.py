"""What a log's columns mean, and in which order labels go."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .labels import Label, listed, order, tidy, typed

MOST_ENTRIES = 16_384

USUAL_NAMES = {
    "action": ("action", "arm"),
    "reward": ("reward",),
    "propensity": ("propensity", "pscore", "probability", "propensity_score"),
}
"""The first name of each role wins over the others, which may then be columns of another kind."""


class Names(NamedTuple):
    """The columns that the user named. A propensity may be one number for every round."""

    action: str | None
    reward: str | None
    propensity: str | float | None
    context: str | None

    def candidates(self, role: str) -> tuple[str, ...]:
        """The names under which to look for a role's column."""
        given = getattr(self, role)
        return USUAL_NAMES[role] if given is None else (plain(str(given)),)

    def roles(self) -> list[str]:
        """The roles that need a column."""
        return ["action", "reward"] + ([] if isinstance(self.propensity, float) else ["propensity"])

    def found_in(self, header: Sequence[str | None]) -> int:
        """How many roles a line of a table names."""
        cells = {plain(cell) for cell in header if cell}
        return sum(not cells.isdisjoint(self.candidates(role)) for role in self.roles())


def plain(name: str) -> str:
    """A name without its case and spacing."""
    return "_".join(re.findall(r"[^ _-]+", tidy(name).casefold()))


def find_roles(header: Sequence[str], names: Names) -> dict[str, int]:
    """The position of each role's column."""
    found = {role: _find(header, role, names.candidates(role)) for role in names.roles()}
    if len(set(found.values())) < len(found):
        raise ValueError(
            "The action, the reward and the propensity each need a column of their own."
        )
    return found


def _find(header: Sequence[str], role: str, candidates: tuple[str, ...]) -> int:
    cells = [plain(cell) for cell in header]
    wanted = candidates[:1] if candidates[0] in cells else candidates
    matches = [position for position, cell in enumerate(cells) if cell in wanted]
    if len(matches) == 1:
        return matches[0]
    if matches:
        places = " and ".join(f"{header[match]!r} (column {match + 1})" for match in matches)
        raise ValueError(
            f"Both {places} could be the {role}. Remove one, or name one with --{role}."
        )
    constant = ", or give one number for every round" if role == "propensity" else ""
    raise ValueError(
        f"There is no column {candidates[0]!r}, only {listed(filter(None, header))}. "
        f"Name the {role}'s column with --{role}{constant}."
    )


def find_entries(header: Sequence[str], prefix: str) -> tuple[list[Label], list[Label], list[int]]:
    """The labels of the contexts' rows and columns, and their entries' positions, row by row."""
    places: dict[tuple[str, str], int] = {}
    for position, name in enumerate(header):
        match = re.fullmatch(rf"\s*{re.escape(prefix)}\s*\.(.*?)\.(.*)", name, re.I | re.S)
        if not match:
            continue
        row, column = map(tidy, match.groups())
        if "." in column or not (row and column):
            raise ValueError(
                f"Column {name!r} does not split into {prefix}.<row>.<column> in just one way. "
                "Rename it so that it has two labels, neither of which holds a dot."
            )
        if places.setdefault((row, column), position) != position:
            raise ValueError(
                f"Column {name!r} is doubled: it is column {places[row, column] + 1} and "
                f"column {position + 1}. Remove one."
            )
    check_entries(len(places))
    rows, columns = (sorted({key[side] for key in places}, key=order) for side in (0, 1))
    wanted = ((row, column) for row in rows for column in columns)
    if absent := next((key for key in wanted if key not in places), None):
        raise ValueError(
            f"Column '{prefix}.{absent[0]}.{absent[1]}' is missing: {len(rows)} rows by "
            f"{len(columns)} columns need {len(rows) * len(columns)} entries, and there are "
            f"{len(places)}. Add what is missing, or correct the name that is misspelt."
        )
    return typed(rows), typed(columns), [places[row, column] for row in rows for column in columns]


def check_entries(count: int) -> None:
    """Refuse contexts past the limit."""
    if count > MOST_ENTRIES:
        raise ValueError(
            f"The contexts have {count:,} entries, and the limit is {MOST_ENTRIES:,}. "
            "Pool or drop some of their rows or columns."
        )
