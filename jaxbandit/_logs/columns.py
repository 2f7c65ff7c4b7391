"""What the user asked for, and where that is among a table's columns."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from .labels import Label, listed, order, tidy, typed

MAX_ENTRIES = 16_384

USUAL_NAMES = {
    "action": ("action", "arm"),
    "reward": ("reward",),
    "propensity": ("propensity", "pscore", "probability", "propensity_score"),
}
"""The first name of each role wins over the others, which may then be columns of another kind."""

GROUPS = ("rows", "columns", "covariates")
"""The roles that any number of columns may have."""

ID = re.compile(r"(?i:(^|[ _.-])id)$|[a-z]I[dD]$")
"""The end of a name such as user_id or itemId."""


class Options(NamedTuple):
    """The keywords of `read_log`."""

    action: str | None
    reward: str | None
    propensity: str | float | None
    context: str | None
    covariates: tuple[str, ...]
    unit: str | None
    time: str | None
    available: str | None
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    long: tuple[str, ...]
    fill: bool
    encoding: str | None
    skip_bad_rows: bool
    any_arms: bool = False
    """Not a keyword: it lifts the limit on arms, where the action cannot be the wrong column."""

    @property
    def wide(self) -> bool:
        """Whether the contexts, if there are any, stand in the table entry by entry."""
        return not (self.rows or self.columns or self.long)

    def candidates(self, role: str) -> tuple[str, ...]:
        """The names under which to look for a role's column."""
        given = getattr(self, role)
        return USUAL_NAMES[role] if given is None else (plain(str(given)),)

    def roles_named(self, line: Sequence[str | None]) -> int:
        """How many of the action, the reward and the propensity a line of a table names."""
        cells = {plain(cell) for cell in line if cell}
        roles = [role for role in USUAL_NAMES if not isinstance(getattr(self, role), float)]
        return sum(not cells.isdisjoint(self.candidates(role)) for role in roles)


class Field(NamedTuple):
    """A column in one role, which is a keyword of `read_log`."""

    role: str
    name: str
    position: int
    text: bool = False
    """Whether it is read as labels."""
    declared: bool = False
    """Whether the user said so, with :label or :number."""

    @property
    def key(self) -> str:
        return f"{self.role} {self.position} {self.text}"


def lay_out(
    header: Sequence[str], options: Options, hold_text: Callable[[list[int]], dict[int, bool]]
) -> list[Field]:
    """The fields to read. The propensity has none if it is one number, or to be estimated."""
    estimated = options.propensity == "estimate" and not has_column(header, "estimate")
    roles = ["action", "reward"]
    roles += [] if estimated or isinstance(options.propensity, float) else ["propensity"]
    roles += [role for role in ("available", "unit", "time") if getattr(options, role) is not None]
    fields = []
    for role in roles:
        position = find_role(header, role, options)
        fields.append(
            Field(role, header[position], position, role in ("action", "available", "unit"))
        )
    fields += [_feature(header, role, name) for role in GROUPS for name in getattr(options, role)]
    for own, field in product(fields[:2], fields):
        if field.position == own.position and field.role != own.role:
            raise ValueError(
                f"Column {field.name!r} is given as both `{own.role}` and `{field.role}`. "
                f"The {own.role} needs a column of its own."
            )
    unsure = [f for f in fields if f.role in ("time", *GROUPS) and not (f.text or f.declared)]
    texts = hold_text([field.position for field in unsure])
    fields = [f._replace(text=texts[f.position]) if f in unsure else f for f in fields]
    return list({field.key: field for field in fields}.values())


def _feature(header: Sequence[str], role: str, name: str) -> Field:
    declared = not has_column(header, name) and re.fullmatch(r"(.*):\s*(label|number)", name)
    position = find_column(header, role, declared[1] if declared else name)
    text = declared[2] == "label" if declared else bool(ID.search(header[position]))
    return Field(role, header[position], position, text, bool(declared))


def plain(name: str) -> str:
    """A name without its case and spacing."""
    return "_".join(re.findall(r"[^ _-]+", tidy(name).casefold()))


def has_column(header: Sequence[str], name: str) -> bool:
    return plain(name) in map(plain, header)


def find_role(header: Sequence[str], role: str, options: Options) -> int:
    """The position of the one column that has a role."""
    return find_column(header, role, *options.candidates(role))


def find_column(header: Sequence[str], flag: str, *names: str) -> int:
    """The position of the column with the first of `names`, or else with any of the others."""
    cells, candidates = [plain(cell) for cell in header], [plain(name) for name in names]
    wanted = candidates[:1] if candidates[0] in cells else candidates
    matches = [position for position, cell in enumerate(cells) if cell in wanted]
    if len(matches) == 1:
        return matches[0]
    if matches:
        places = " and ".join(f"{header[match]!r} (column {match + 1})" for match in matches)
        raise ValueError(
            f"Both {places} could be the {flag}. Remove one, or name one with `{flag}`."
        )
    cure = f"Name the {flag}'s column with `{flag}`" if flag in USUAL_NAMES else f"Check `{flag}`"
    if flag == "propensity":
        cure += ', or give one number for every round, or fit them with propensity="estimate"'
    raise ValueError(
        f"There is no column {names[0]!r}, only {listed(filter(None, header), 20)}. {cure}."
    )


def side_names(count: int) -> list[str]:
    """What tables and arrays call the sides of a context."""
    return ["row", "column", *(f"side{number + 1}" for number in range(2, count))]


def find_entries(header: Sequence[str], options: Options) -> tuple[list[list[Label]], list[int]]:
    """The labels of each side of the contexts, and their entries' positions, row by row."""
    prefix, places = options.context or "x", dict[tuple[str, ...], int]()
    for position, name in enumerate(header if options.wide else ()):
        match = re.fullmatch(rf"\s*{re.escape(prefix)}\s*\.(.*\..*)", name, re.I | re.S)
        if not match:
            continue
        key = tuple(map(tidy, match[1].split(".")))
        if not all(key) or len(key) != len(next(iter(places), key)):
            other = f", as {header[min(places.values())]!r} has" if all(key) else ""
            raise ValueError(
                f"Column {name!r} does not split into {prefix}.<row>.<column> in just one way. "
                f"Rename it so that it has one label for each side{other}. No label may hold a dot."
            )
        if places.setdefault(key, position) != position:
            raise ValueError(
                f"Column {name!r} is doubled: it is column {places[key] + 1} and "
                f"column {position + 1}. Remove one."
            )
    if options.context and not places:
        raise ValueError(f"No column is named {prefix}.<row>.<column>. Check `context`.")
    check_entries(len(places))
    sides = [sorted(set(side), key=order) for side in zip(*places, strict=True)] or [[], []]
    sizes, dots = [len(side) for side in sides], " No label may hold a dot." * (len(sides) > 2)
    if absent := next((key for key in product(*sides) if key not in places), None):
        grid = " x ".join(map(str, sizes)) if dots else "{} rows by {} columns".format(*sizes)
        raise ValueError(
            f"Column '{prefix}.{'.'.join(absent)}' is missing: {grid}{' contexts' * bool(dots)} "
            f"need {math.prod(sizes)} entries, and there are {len(places)}. Add what is missing, "
            f"or correct the name that is misspelt.{dots}"
        )
    if dots and 1 in sizes:  # Such as the 5 in doses of 0.5 and 1.5.
        raise ValueError(
            f"Column {header[min(places.values())]!r} does not split into sides in just one way: "
            f"every entry has the label {sides[sizes.index(1)][0]!r}. Take that out.{dots}"
        )
    return list(map(typed, sides)), [places[key] for key in product(*sides)]


def check_entries(count: int, known: bool = True) -> None:
    """Refuse contexts past the limit. Unless their size is `known`, more entries may follow."""
    if count > MAX_ENTRIES:
        raise ValueError(
            f"The contexts have {'' if known else 'at least '}{count:,} entries, and the limit is "
            f"{MAX_ENTRIES:,}. Pool or drop some of their rows or columns."
        )
