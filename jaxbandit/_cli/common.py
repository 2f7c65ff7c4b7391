"""What every command shares: errors, warnings, tables and the compilation cache."""

import errno
import io
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._core.compilation import cache_compilations
from .._core.files import printable

SHORTAGE, BAD_INPUT = 1, 2


def option(help: str, metavar: str, shown: str | bool = True) -> Any:
    """An option that takes a value. Its help shows its default, or `shown` if that is text."""
    return typer.Option(help=help, metavar=metavar, show_default=shown)


def prepare_process() -> None:
    # A label that the terminal cannot show is escaped, so that it does not end the command.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    cache_compilations()
    if jax.config.jax_logging_level in (None, "NOTSET"):  # pyright: ignore[reportAttributeAccessIssue]
        # On some CPUs, XLA's C++ logs pages of false alarms about each program found in the cache.
        # JAX's own warnings, such as that it has fallen back to the CPU, must still be seen.
        jax.config.update("jax_logging_level", "CRITICAL")
        for name in ("jax", "jaxlib"):
            logger = logging.getLogger(name)
            for part in (logger, *logger.handlers):
                part.setLevel(logging.WARNING)


@contextmanager
def bad_input_exits() -> Iterator[None]:
    """Turn a refusal, or a lack of memory or disk, into one line and an exit status."""
    try:
        yield
    except Exception as error:
        shortage = _shortage(error)
        if not (shortage or isinstance(error, ValueError | OSError)):
            raise
        line = shortage or str(error).replace("\n", " ")
        typer.echo(f"Error: {printable(line)}", err=True)
        raise typer.Exit(SHORTAGE if shortage else BAD_INPUT) from None


def _shortage(error: Exception) -> str | None:
    """What has run out, if that is the error's cause."""
    number = getattr(error, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"Out of disk space ({os.strerror(number)}). Make room where the output goes and in "
            "the temporary folder, or name another such folder with TMPDIR."
        )
    # XLA has no class for this error, and raises it as one of several.
    in_xla = re.match(r"RESOURCE_EXHAUSTED|INTERNAL:.*Out of memory", str(error), re.DOTALL)
    if isinstance(error, MemoryError) or number == errno.ENOMEM or in_xla:
        return "Out of memory. Use smaller contexts or fewer arms, or a machine with more memory."
    return None


def warn(warnings: Iterable[str]) -> None:
    """Print each warning on standard error."""
    for warning in warnings:
        typer.echo(f"Warning: {printable(warning)}", err=True)


def print_table(lines: Sequence[Sequence[str]], caption: str = "") -> None:
    """Print a header and its rows in full, however narrow the terminal, and never as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in lines[0]:
        table.add_column(Text(printable(name)), justify="right", no_wrap=True)
    for line in lines[1:]:
        table.add_row(*(Text(printable(cell)) for cell in line))
    console = Console(width=10_000)
    console.print(table)
    console.print(Text(caption))
