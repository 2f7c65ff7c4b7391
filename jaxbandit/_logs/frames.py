"""Values in memory, whichever library holds them. None of those libraries is imported here."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np
from jaxtyping import Float

from .numerals import number

FOREIGN_TYPES = ("int128", "uint128", "timedelta", "duration", "extension", "dictionary")
"""NumPy lacks these, or would spell their values in another way than their own library does."""


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def is_frame(value: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow table."""
    return not isinstance(value, Mapping) and hasattr(type(value), "columns")


def type_of(column: Any) -> str:
    """The name of a column's type in its own library. A list has none."""
    return str(getattr(column, "dtype", getattr(column, "type", ""))).lower()


def header_of(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_of(frame: Any, position: int) -> Any:
    """A column, in the frame's own library."""
    if is_pandas(frame):
        return frame.iloc[:, position]
    return frame.to_series(position) if hasattr(frame, "to_series") else frame.column(position)


def rows_of(column: Any, start: int, stop: int) -> Any:
    return (column.iloc if is_pandas(column) else column)[start:stop]


def labelled(value: Any) -> list[tuple[Any, Any]] | None:
    """The labels and items of a mapping, a frame, a pandas Series or a record; otherwise None."""
    if is_frame(value):
        return [(name, column_of(value, place)) for place, name in enumerate(header_of(value))]
    if isinstance(value, Mapping) or is_pandas(value):
        return list(value.items())
    names = getattr(getattr(value, "dtype", None), "names", None)
    return [(name, value[name]) for name in names] if names else None


def as_vector(values: Any) -> np.ndarray:
    """A NumPy array in which every missing value can still be seen, and every digit is kept."""
    kind = type_of(values)
    if not isinstance(values, np.ndarray) and kind.startswith(FOREIGN_TYPES):
        return _objects(values)
    array = np.asanyarray(values)
    if np.ma.is_masked(array):
        mask, data = np.ma.getmaskarray(array), np.ma.getdata(array)
        return np.where(mask, np.nan if data.dtype.kind == "f" else np.array(None), data)
    # Whole numbers become floats if there is a gap among them, or no one type holds them all.
    became_floats = array.dtype.kind == "f" and not kind.startswith(("float", "double", "half"))
    if became_floats and array.ndim == 1 and not np.all(np.abs(array) < np.float64(2**53)):
        return _objects(values)
    return np.asarray(array)


def _objects(column: Any) -> np.ndarray:
    items = column.astype(object) if is_pandas(column) else column
    return np.fromiter(items.to_pylist() if hasattr(items, "to_pylist") else items, object)


def as_numbers(values: np.ndarray, mark: str | None = None) -> Float[np.ndarray, "..."]:
    """Each value as a float: NaN if it is missing, and infinite if it is no number."""
    if np.can_cast(values.dtype, np.float64, "same_kind"):
        return values.astype(np.float64, copy=False)
    numbers = map(number, values.flat, repeat(mark))
    return np.fromiter(numbers, np.float64, values.size).reshape(values.shape)
