"""Messages are written for Python. The command line respells their keywords as its options."""

import ast
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from .._offline.analysis import Analysis

QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
VALUE = rf"{QUOTED}|True|\d+|\(\d+, None\)|\[\d+(?:, \d+)*\]"
KEYWORD = re.compile(
    rf"(?<![^\s(])(?:{QUOTED}|(`\w+`|\w+_\w+|\w+(?==))(?:=({VALUE}))?(?=[.,:;)]*(?:\s|$)))"
)
"""As in `unit` with its backticks, half_life or missing="fill". What is quoted is the user's own
text, and is matched only to be passed over."""


def respelt(message: str, options: Collection[str]) -> str:
    """The message, with an option in place of each keyword that has one."""

    def option(match: re.Match[str]) -> str:
        if (name := (match[1] or "").strip("`")) not in options:
            return match[0]
        flag, value = f"--{name.replace('_', '-')}", ast.literal_eval(match[2] or "True")
        if isinstance(value, list | tuple):
            value = f"{value[0]}:" if value[-1] is None else ",".join(map(str, value))
        return flag if value is True else f"{flag} {shlex.quote(str(value))}"

    return KEYWORD.sub(option, message)


def respelt_analysis(analysis: Analysis, options: Collection[str]) -> Analysis:
    """The analysis, with options in its reasons and warnings, and so in its report and its JSON."""
    reasons, warnings = (
        [respelt(x, options) for x in messages]
        for messages in (analysis.reasons, analysis.warnings)
    )
    return replace(analysis, reasons=reasons, warnings=warnings)


@contextmanager
def respelt_refusals(options: Collection[str]) -> Iterator[None]:
    """Respell the message of any refusal."""
    try:
        yield
    except ValueError as error:
        raise ValueError(respelt(str(error), options)) from error
