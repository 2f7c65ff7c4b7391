"""A state in a file, and back again bit for bit. docs/saving.md describes the format."""

import json
import math
import os
import zipfile
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import is_traced
from .._core.files import atomically
from .._online.init import assemble
from .._online.state import State, is_shared
from ..estimators._newton.newton import Newton
from .migrations import VERSION, Saved, migrated
from .settings import build_setting, describe_setting, is_key, pack_extra, unpack_extra

FORMAT = "jaxbandit state"

Path = str | os.PathLike[str]


def save(state: State, path: Path, *, extra: Any = None) -> None:
    """Write a state to exactly `path`. A file already there stays whole until the new one is.

    Args:
        state: One state, or a batch of them from `vmap`.
        path: The file.
        extra: What else must survive a restart, such as a key and the decisions that still await
            their rewards: numbers, text and arrays, in lists, tuples and dicts. See `load_extra`.

    Examples:
        >>> jb.save(jb.init((8, 6), 2), "state.npz", extra={"week": 2})
    """
    if not isinstance(state, State):
        raise ValueError(f"state must be a State, but is a {type(state).__name__}.")
    if is_traced(state):
        raise ValueError("save needs a state's values: call it outside jit, scan and vmap.")
    with atomically(path) as file:
        write_state(state, file, extra)


def write_state(state: State, file: BinaryIO, extra: Any = None) -> None:
    arrays: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, "version": VERSION, "settings": _settings(state)}
    header |= {"batch": state.round.shape, "extra": pack_extra(extra, arrays)}
    for name, leaf in _named_leaves(state).items():
        arrays[name] = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    np.savez(file, header=np.bytes_(json.dumps(header)), **arrays)  # pyright: ignore[reportArgumentType]


def load(path: Path, *, like: State | None = None) -> State:
    """The state that `save` wrote.

    Args:
        path: The file.
        like: A state from the same call of `init`, if that call was given your own policy,
            schedule, optimiser or estimator. It supplies the code; every number is the file's.

    Examples:
        >>> jb.save(jb.init((8, 6), 2), "state.npz")
        >>> jb.load("state.npz")
        State(Newton, shape=(8, 6), rank=2, arms=2)
    """
    with open(path, "rb") as file:
        return read_state(file, path, like)


def read_state(file: BinaryIO, path: object, like: State | None, any_arms: bool = False) -> State:
    """`load`. With `any_arms`, the file may have more arms than `like`."""
    saved = _read(file, path)
    if like is not None:  # A file does not hold the fixed settings of a user's own estimator.
        saved.header["settings"]["intercept"] = bool(like.estimator.intercept)
    header, arrays, afresh = migrated(saved)
    settings, batch = header["settings"], tuple(header["batch"])
    if jax.dtypes.canonicalize_dtype(settings["dtype"]) != settings["dtype"]:
        raise ValueError(
            f'{path} holds a float64 state: first call jax.config.update("jax_enable_x64", True).'
        )
    if like is None:
        like = _blank_state(settings, *_stored_settings(settings, arrays, batch))
    else:
        arms = settings["arms"] if any_arms else like.arms
        estimator = _with_stored_sums(like.estimator, like.shape, arrays)
        if arms != like.arms or estimator is not like.estimator:
            like = _blank_state(_settings(like) | {"arms": arms}, estimator, like.policy)
    for name, given in _settings(like).items():
        if given != settings[name]:
            raise ValueError(
                f"like's {name} is {given}, but that in {path} is {settings[name]}. "
                "Build like with the call of init that began the experiment, and name its method."
            )

    expected, own_axes = _named_leaves(like), like.memory.origin.ndim
    for name, blank in expected.items():
        if name.startswith(afresh):
            arrays.setdefault(name, np.zeros(batch + blank.shape[own_axes:], blank.dtype))
    stored = {name for name in arrays if not name.startswith("extra/")}
    if unmatched := sorted(stored ^ expected.keys()):
        raise ValueError(f"{path} and the state to be filled differ in {', '.join(unmatched)}.")
    leaves = []
    for name, blank in expected.items():
        leaf, shape = jnp.asarray(arrays[name]), batch + blank.shape[own_axes:]
        if is_key(blank):
            generator = jax.random.key_impl(jnp.zeros((), blank.dtype))
            leaf = jax.random.wrap_key_data(leaf, impl=generator)
        leaves.append(leaf)
        if leaves[-1].shape != shape:
            raise ValueError(f"{name} in {path} has shape {leaf.shape}, but must have {shape}.")
    return jax.tree.structure(like).unflatten(leaves)


def _with_stored_sums(estimator: Any, shape: tuple[int, ...], arrays: dict[str, Any]) -> Any:
    """Which of its sums `newton` keeps was settled when the state began, so the file says."""
    if not isinstance(estimator, Newton) or "sums/estimator/every/skew" not in arrays:
        return estimator
    whole = (
        arrays["sums/estimator/every/skew"].shape[-1] == math.prod(shape) + 1 + estimator.covariates
    )
    return estimator if estimator.layout(shape).whole == whole else replace(estimator, whole=whole)


def load_extra(path: Path) -> Any:
    """The `extra` that `save` was given. Arrays come back as NumPy's, and tuples unnamed.

    Examples:
        >>> jb.save(jb.init((8, 6), 2), "state.npz", extra={"week": 2})
        >>> jb.load_extra("state.npz")
        {'week': 2}
    """
    with open(path, "rb") as file:
        header, arrays, _ = _read(file, path)
    return unpack_extra(header["extra"], arrays)


def _settings(state: State) -> dict[str, Any]:
    return {
        "shape": list(state.shape),
        "rank": describe_setting(state.rank),
        "arms": state.arms,
        "logged_by": state.logged_by,
        "dtype": state.dtype.name,
        "estimator": describe_setting(state.estimator),
        "policy": describe_setting(state.policy),
    }


def _named_leaves(state: State) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _stored_settings(
    settings: dict[str, Any], arrays: dict[str, np.ndarray], batch: tuple[int, ...]
) -> list[Any]:
    """The estimator and the policy of one state, with shapes in the place of their numbers."""
    leaves = {
        name: jax.ShapeDtypeStruct(array.shape[len(batch) :], array.dtype)
        for name, array in arrays.items()
    }
    return [build_setting(settings[name], name, leaves) for name in ("estimator", "policy")]


def _blank_state(settings: dict[str, Any], estimator: Any, policy: Any) -> State:
    """The structure and shapes of one state with these settings, with nothing allocated."""
    count = 1 if is_shared(estimator) else settings["arms"]
    start = jax.ShapeDtypeStruct((count, *settings["shape"]), settings["dtype"])
    fixed = {x: build_setting(settings[x], x, {}) for x in ("rank", "arms", "logged_by")}
    return jax.eval_shape(partial(assemble, **fixed), estimator, policy, start, jax.random.key(0))


def _read(file: BinaryIO, path: object) -> Saved:
    try:
        arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        header = json.loads(arrays.pop("header").item())
        version = {FORMAT: int(header["version"])}[header["format"]]
    except (
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(
            f"{path} is truncated or damaged, or is not a file that save wrote. "
            "Use an earlier copy."
        ) from error
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxbandit reads up to version "
            f"{VERSION}. Upgrade jaxbandit."
        )
    return Saved(header, arrays)
