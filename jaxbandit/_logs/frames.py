"""Values in memory, whichever library holds them. None of those libraries is imported here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from .labels import DOUBTFUL_MARKS, spelt


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def is_frame(value: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow table."""
    return not isinstance(value, Mapping) and hasattr(type(value), "columns")


def is_categorical(column: Any) -> bool:
    kind = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    return kind.startswith(("categor", "enum", "dictionary"))


def header_of(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_of(frame: Any, position: int) -> Any:
    """A column, in the frame's own library."""
    if is_pandas(frame):
        return frame.iloc[:, position]
    return frame.to_series(position) if hasattr(frame, "to_series") else frame.column(position)


def labelled(value: Any) -> list[tuple[Any, Any]] | None:
    """The labels and items of a mapping, a frame, a pandas Series or a record; otherwise None."""
    if is_frame(value):
        return [(name, column_of(value, place)) for place, name in enumerate(header_of(value))]
    if isinstance(value, Mapping) or is_pandas(value):
        return list(value.items())
    names = getattr(getattr(value, "dtype", None), "names", None)
    return [(name, value[name]) for name in names] if names else None


def as_mapping(value: Any) -> dict[Any, Any] | None:
    items = labelled(value)
    return None if items is None else dict(items)


def as_vector(values: Any) -> np.ndarray:
    """A NumPy array in which every missing value can still be seen."""
    if getattr(values, "null_count", 0) and hasattr(values, "to_pylist"):
        return np.array(values.to_pylist(), object)
    if is_pandas(values) and getattr(values, "dtype", np.dtype(float)).kind == "m":
        # NumPy would spell a duration otherwise than pandas does.
        return values.to_numpy(object)
    array = np.asanyarray(values)
    if np.ma.is_masked(array):
        mask, data = np.ma.getmaskarray(array), np.ma.getdata(array)
        if data.dtype.kind == "f":
            return np.where(mask, np.nan, data)
        return np.where(mask, np.array(None), data)
    return np.asarray(array)


def as_numbers(values: np.ndarray) -> Float[np.ndarray, "..."]:
    """Each value as a float: NaN if it is missing, and infinite if it is no number."""
    if np.can_cast(values.dtype, np.float64, "same_kind"):
        return values.astype(np.float64, copy=False)
    return np.fromiter(map(_number, values.flat), np.float64, values.size).reshape(values.shape)


def _number(value: Any) -> float:
    if value is np.ma.masked:
        return np.nan
    try:
        return np.inf if isinstance(value, complex) else float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan if spelt(value).lower() in {"", *DOUBTFUL_MARKS} else np.inf
