"""The formats of logs. Each module has an `open_table`, a context manager that yields a `Table`.

A module is imported when its format is first read, since some load a heavy library.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any

from ..columns import Options
from ..frames import is_frame
from ..source import Table

MODULES = {
    ".npz": "npz",
    ".parquet": "parquet",
    ".pq": "parquet",
}
"""By a file's suffix. Any other file is text."""


def open_table(source: Any, options: Options) -> AbstractContextManager[Table]:
    if isinstance(source, Path):
        source.stat()
        module = "experiment" if source.is_dir() else MODULES.get(source.suffix.lower(), "text")
    elif isinstance(source, Mapping):
        module = "arrays"
    elif is_frame(source):
        module = "frame"
    else:
        raise ValueError("A log must be a path, a data frame or a mapping of arrays.")
    return import_module(f".{module}", __name__).open_table(source, options)
