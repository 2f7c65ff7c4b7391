"""What every command shares: errors, warnings, tables and the compilation cache."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import jax
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._core.compilation import cache_compilations

BAD_INPUT = 2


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
    """Turn the library's refusals into a message and exit status 2."""
    try:
        yield
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None


def warn(warnings: Iterable[str]) -> None:
    """Print each warning on standard error."""
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)


def print_table(lines: Sequence[Sequence[str]], title: str = "", caption: str = "") -> None:
    """Print a header and its rows in full, however narrow the terminal, and never as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in lines[0]:
        table.add_column(Text(name), justify="right", no_wrap=True)
    for line in lines[1:]:
        table.add_row(*map(Text, line))
    console = Console(width=10_000)
    for part in (Text(title), table, Text(caption)):
        if part is table or part:
            console.print(part)
