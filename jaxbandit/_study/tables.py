"""A study's rows, laid out for a paper or a terminal."""

import re
import shutil
import textwrap
from itertools import zip_longest
from typing import NamedTuple

from .._core.files import printable
from .labels import Row, grouped, heading, settings_text, summary_text, target_text

LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}"}  # The \\ that ends a line would take these for its arguments.
)


class Table(NamedTuple):
    """A header and its lines, whose first few columns are labels."""

    lines: list[list[str]]
    labels: int


def by_method(rows: list[Row], keys: list[str], names: list[str], digits: int) -> Table:
    """A column for each method and a line for each summary; or for one method, the other way."""

    def cell(row: Row | None, name: str) -> str:
        if row and name in ("flagged", "failed"):
            return f"{row[name]}/{row['reps']}"
        return summary_text(row, name, digits) if row else ""

    if len(methods := list(grouped(rows, "method"))) == 1:
        names = ["method", *keys, *names]
        lines = [[cell(row, name) for name in names] for row in rows]
        return Table([list(map(_heading, names)), *lines], 1 + len(keys))
    lines = [[*map(heading, keys), "", *(method for (method,) in methods)]]
    for labels, group in grouped(rows, *keys).items():
        own = grouped(group, "method")
        # Two settings, such as two lambdas, may have one label, and neither may be lost.
        for alike in zip_longest(*(own.get(method, []) for method in methods)):
            for name in names:
                start = labels if name == names[0] else [""] * len(keys)
                lines.append([*start, _heading(name), *(cell(row, name) for row in alike)])
    return Table(lines, len(keys) + 1)


def latex(table: Table) -> str:
    def cell(text: str) -> str:
        return re.sub(r"^-(?=\d)", "$-$", printable(text).translate(LATEX_ESCAPES))

    header, *body = (" & ".join(map(cell, line)) + r" \\" for line in table.lines)
    begin = rf"\begin{{tabular}}{{{('l' * table.labels).ljust(len(table.lines[0]), 'r')}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])


def markdown(table: Table) -> str:
    header, *body = (
        [re.sub(r"[\\`*_\[\]<>|~$&]", r"\\\g<0>", printable(text)) for text in line]
        for line in table.lines
    )
    rule = [":--" if place < table.labels else "--:" for place in range(len(header))]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *body])


def by_run(rows: list[Row], keys: list[str], names: list[str]) -> str:
    """Each run's targets under a title. Columns that the terminal has no room for follow below."""
    from rich.cells import cell_len  # so that importing the package loads no table library

    width = shutil.get_terminal_size().columns
    # A heading of two words takes two lines.
    header = list(zip(*(_heading(x).rpartition(" ")[::2] for x in ["target", *names]), strict=True))
    runs = [
        (_title(run[0], keys), [_line(row, names) for row in run])
        for run in grouped(rows, "method", *keys).values()
    ]
    every = [*header, *(line for _, lines in runs for line in lines)]
    sizes, shown = [max(map(cell_len, column)) for column in zip(*every, strict=True)], []
    gap = 2 if sum(sizes) + 2 * len(names) <= width else 1
    for part in _side_by_side([size + gap for size in sizes], width + gap):
        for title, lines in runs:
            shown += textwrap.wrap(title, width)
            for line in [*(x for x in header if any(x[i] for i in part)), *lines]:
                cells = (" " * (sizes[i] - cell_len(line[i])) + line[i] for i in part)
                shown.append((" " * gap).join(cells).rstrip())
            shown.append("")
    caption = f"{rows[0]['reps']:,} replications; Monte Carlo standard errors in brackets."
    return "\n".join(shown + textwrap.wrap(caption, width))


def _title(row: Row, keys: list[str]) -> str:
    about = ", ".join([row["method"], *settings_text(row, keys)])
    return printable(f"{about}: regret {summary_text(row, 'regret', 3)}")


def _line(row: Row, names: list[str]) -> list[str]:
    texts = (f"{row[x]:.3f}" if x == "power" else summary_text(row, x, 3) for x in names)
    return [printable(target_text(row)), *texts]


def _side_by_side(sizes: list[int], width: int) -> list[list[int]]:
    """The columns in groups that fit a width, each led by the first."""
    parts = [[0, 1]]
    for column in range(2, len(sizes)):
        if sum(sizes[i] for i in [*parts[-1], column]) > width:
            parts.append([0])
        parts[-1].append(column)
    return parts


def _heading(name: str) -> str:
    return "warned" if name == "flagged" else heading(name)
