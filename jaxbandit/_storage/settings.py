"""Settings and a caller's extra values as JSON, with their arrays kept apart."""

import dataclasses
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._numerics.whitening import Whitening
from ..estimators._debiased.paper import Paper
from ..estimators._debiased.streaming import MOMENTS, Streaming
from ..estimators._newton.newton import Gram, Newton
from ..policies import BUILT_IN as POLICIES
from ..schedules import Power

BUILT_IN = {
    kind.__name__: kind for kind in (*(Paper, Streaming, Gram, Newton, Whitening), *POLICIES, Power)
}
"""The only classes that a file can name."""

LEAF, OWN = {"type": "array"}, {"type": "own"}


def describe_setting(setting: Any) -> Any:
    """An estimator's or a policy's structure. Its numbers are leaves, and are stored as such."""
    if setting is None or isinstance(setting, bool | int | str):
        return setting
    if type(setting) is tuple:  # A tensor's rank.
        return list(setting)
    if isinstance(setting, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic | float):
        return LEAF
    if type(setting) in BUILT_IN.values():
        fields = vars(setting) if dataclasses.is_dataclass(setting) else setting._asdict()
        # A state holds a Streaming's known moments in its whitening, so those fields are empty.
        parts = {
            name: describe_setting(value) for name, value in fields.items() if name not in MOMENTS
        }
        return {"type": type(setting).__name__, "fields": parts}
    name, optax = getattr(setting, "__name__", ""), import_module("optax")
    return {"type": "optax", "name": name} if getattr(optax, name, None) is setting else OWN


def build_setting(described: Any, name: str, leaves: Mapping[str, Any]) -> Any:
    """The setting that was described, whose leaves have names that begin with `name`."""
    match described:
        case {"type": "array"}:
            return leaves[name]
        case {"type": "optax", "name": optimizer}:
            return getattr(import_module("optax"), optimizer)
        case {"type": "own"}:
            raise ValueError(
                f"This state's {name.replace('/', '.')} is your own code, which a file cannot "
                "hold. Call init as you did at first, then load(path, like=that_state)."
            )
        case {"type": kind, "fields": fields}:
            parts = {key: build_setting(fields[key], f"{name}/{key}", leaves) for key in fields}
            return BUILT_IN[kind](**parts)
        case list():
            return tuple(described)
    return described


def is_key(value: Any) -> bool:
    """Whether an array holds random keys, which NumPy cannot store as they are."""
    return jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def pack_extra(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A value as JSON. Its arrays are added to `arrays`."""
    if is_key(value):
        words = pack_extra(jax.random.key_data(value), arrays)
        return {"key": words, "generator": str(jax.random.key_impl(value))}
    if isinstance(value, jax.Array | np.ndarray | np.generic) and not value.dtype.hasobject:
        name = f"extra/{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {"dict": [pack_extra(list(item), arrays) for item in value.items()]}
    if isinstance(value, list | tuple):
        items = [pack_extra(item, arrays) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    raise ValueError(
        "extra may hold numbers, text, arrays and keys, in lists, tuples and dicts, "
        f"but holds {type(value).__name__} objects. Convert them first."
    )


def unpack_extra(packed: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The value that was packed."""
    match packed:
        case {"key": words, "generator": generator}:
            return jax.random.wrap_key_data(unpack_extra(words, arrays), impl=generator)
        case {"array": name}:
            return arrays[name][()]
        case {"dict": items}:
            return dict(unpack_extra(items, arrays))
        case {"tuple": items}:
            return tuple(unpack_extra(items, arrays))
        case list():
            return [unpack_extra(item, arrays) for item in packed]
    return packed
