"""What every command shares: errors, warnings, tables and the compilation cache."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jax
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

BAD_INPUT = 2


def cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # pyright: ignore[reportAttributeAccessIssue]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxbandit"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if jax.config.jax_logging_level in (None, "NOTSET"):  # pyright: ignore[reportAttributeAccessIssue]
        # On some CPUs, XLA logs pages of false alarms about each program found in the cache.
        jax.config.update("jax_logging_level", "CRITICAL")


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
