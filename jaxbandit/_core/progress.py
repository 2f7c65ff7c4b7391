"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_bar(
    label: str, total: int | None, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount of work that gets done."""
    # Imported here so that importing the package loads no command-line library.
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True, quiet=not shown)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = not (shown and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task(label, total=total)
        last_line = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal last_line
            bar.advance(task, amount)
            if hidden and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line, status = time.monotonic(), bar.tasks[0]
                left = timedelta(seconds=status.time_remaining or 0)
                rest = "" if total is None else f"/{total}, {left} left"
                console.print(f"{label}: {status.completed:.0f}{rest}", markup=False)

        yield advance
