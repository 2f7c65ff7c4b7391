"""Which columns of a table are read, what for, and whether as labels or as numbers."""

import re
from typing import NamedTuple

from .columns import Options, find_column, find_role, has_column
from .source import Table

GROUPS = ("rows", "columns", "covariates")
"""The roles that any number of columns may have."""

ID = re.compile(r"(?i:(^|[ _.-])id)$|[a-z]I[dD]$")
"""The end of a name such as user_id or itemId."""


class Field(NamedTuple):
    """A column in one role, which is a keyword of `read_log`."""

    role: str
    name: str
    position: int
    text: bool
    """Whether it is read as labels."""
    declared: bool = False
    """Whether the user said so, with :label or :number."""


def lay_out(table: Table, options: Options) -> list[Field]:
    """The fields to read. The propensity has none if it is one number, or to be estimated."""
    header = table.header
    roles = ["action", "reward", "propensity", "available", "unit", "time"]
    roles = roles[:3] + [role for role in roles[3:] if getattr(options, role) is not None]
    if isinstance(options.propensity, float) or (
        options.propensity == "estimate" and not has_column(header, "estimate")
    ):
        roles.remove("propensity")
    fields = []
    for role in roles:
        position = find_role(header, role, options)
        text = role not in ("reward", "propensity", "time")
        fields.append(Field(role, header[position], position, text))
    fields += [_feature(header, role, name) for role in GROUPS for name in getattr(options, role)]
    unsure = [f for f in fields if f.role in ("time", *GROUPS) and not (f.text or f.declared)]
    texts = table.hold_text([field.position for field in unsure])
    fields = [f._replace(text=texts[f.position]) if f in unsure else f for f in fields]

    for field in fields:
        for other in fields[:2]:
            if field.position == other.position and field.role != other.role:
                raise ValueError(
                    f"Column {field.name!r} is given as both --{other.role} and --{field.role}. "
                    f"The {other.role} needs a column of its own."
                )
    return fields


def _feature(header: list[str], role: str, name: str) -> Field:
    kind = None
    declared = re.fullmatch(r"(.*):\s*(label|number)", name)
    if declared and not has_column(header, name):
        name, kind = declared.groups()
    position = find_column(header, role, name)
    name = header[position]
    text = kind == "label" if kind else bool(ID.search(name))
    return Field(role, name, position, text, bool(kind))
