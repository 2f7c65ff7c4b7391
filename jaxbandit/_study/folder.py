"""A study's folder: its settings, and its replications as they finish."""

import dataclasses
import hashlib
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.files import atomically, json_text, write_text
from .._inference.estimate import Estimate
from .results import Study

FORMAT = 2

ROUNDING = 1e-3
"""The share of its standard error by which a number may differ and still be the same."""


class Replications(NamedTuple):
    """Some replications' indices, and their results shaped (replications, rows)."""

    indices: np.ndarray
    value: np.ndarray
    stderr: np.ndarray
    status: np.ndarray
    regret: np.ndarray


def join(parts: Sequence[Replications]) -> Replications:
    """The parts, one after another."""
    return Replications(*map(np.concatenate, zip(*parts, strict=True)))


def assemble(parts: Sequence[Replications], indices: np.ndarray | None, **details: Any) -> Study:
    """The study of these replications, or of all that the parts hold."""
    joined = join(parts)
    held, first = np.unique(joined.indices, return_index=True)
    order = first if indices is None else first[np.searchsorted(held, indices)]
    value, stderr, status, regret = (column[order].T for column in joined[1:])
    return Study(estimates=Estimate(value, stderr, status), regret=regret, **details)  # pyright: ignore[reportArgumentType]


def describe(setting: Any) -> Any:
    """A setting as JSON that changes when it does. A function is known only by its name."""
    if setting is None or isinstance(setting, str | bool | int | float):
        return setting
    if isinstance(setting, Mapping):
        return {str(key): describe(value) for key, value in setting.items()}
    if isinstance(setting, list | tuple):
        return [describe(value) for value in setting]
    if isinstance(setting, partial):
        bound = [*setting.args, *([setting.keywords] if setting.keywords else [])]
        return describe([setting.func, *bound] if bound else setting.func)
    if dataclasses.is_dataclass(setting):
        # Leaving out what is unset lets a class gain optional fields, and old studies resume.
        fields = {name: value for name, value in vars(setting).items() if value is not None}
        return {"type": type(setting).__name__, **describe(fields)}
    if isinstance(setting, np.dtype):
        return setting.name
    if callable(setting):
        return getattr(setting, "__name__", type(setting).__name__)
    if jax.numpy.issubdtype(setting.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(setting).tolist()
    array = np.asarray(setting, np.float32)
    if array.size <= 16:
        return array.astype(str).astype(float).tolist()
    return {"shape": list(array.shape), "sha256": hashlib.sha256(array.tobytes()).hexdigest()}


def resume(folder: Path, settings: dict[str, Any]) -> list[Replications]:
    """The replications that a folder holds, provided that they are of these settings."""
    if not (folder / "settings.json").exists():
        if any(folder.glob("replications/*.npz")):
            raise ValueError(
                f"{folder} holds replications but no settings.json. Use another folder."
            )
        return []
    header = _read_header(folder)
    changed = _differences(header["settings"], json.loads(json_text(settings)), "")
    if changed:
        raise ValueError(
            f"{folder} holds a study that jaxbandit {header['version']} wrote with other settings: "
            f"{'; '.join(changed[:3])}. Use another folder, or the same settings: only the number "
            "of replications may change. load_study opens the folder as it is."
        )
    return _read_replications(folder)


def by_other_code(folder: Path) -> bool:
    """Whether the package or JAX has changed at all since the folder was written."""
    return _read_header(folder)["code"] != _writer()["code"]


def check_repeated(folder: Path, stored: Replications, again: Replications) -> None:
    """Refuse to add to a folder whose first replications come out differently now."""
    old = Replications(*(column[: len(again.indices)] for column in stored))
    margin = ROUNDING * np.where(np.isfinite(old.stderr), old.stderr, 1)
    same = np.array_equal(again.status, old.status) and all(
        np.allclose(now, then, rtol=1e-5, atol=margin, equal_nan=True)
        for now, then in ((again.value, old.value), (again.stderr, old.stderr))
    )
    if not same:
        raise ValueError(
            f"{folder} was written by jaxbandit {_read_header(folder)['version']}, and the code "
            "that is installed now gives other numbers for the same replications, so it adds none. "
            "Use another folder, or install the version that wrote this one. load_study opens "
            "the folder as it is."
        )


@cache
def _writer() -> dict[str, str]:
    """The package's version, and a digest that changes with its source and with JAX's version."""
    digest = hashlib.sha256(jax.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    try:
        version = metadata.version("jaxbandit")
    except metadata.PackageNotFoundError:
        version = "(a copy that was not installed)"
    return {"version": version, "code": digest.hexdigest()}


def begin(
    folder: Path, settings: dict[str, Any], cells: list[dict[str, Any]], level: float
) -> None:
    """Make the folder and record what it is for."""
    (folder / "replications").mkdir(parents=True, exist_ok=True)
    header = {"format": FORMAT, **_writer(), "settings": settings, "level": level, "cells": cells}
    write_text(folder / "settings.json", json_text(header, indent=1) + "\n")


def store(folder: Path, part: Replications) -> None:
    """Write finished replications, in a file named after the first of them."""
    with atomically(folder / "replications" / f"{part.indices[0]:010d}.npz") as file:
        np.savez_compressed(file, **part._asdict())


def merge(folder: Path) -> None:
    """Join a folder's replications into one file. A kill midway leaves only harmless repeats."""
    paths = sorted(folder.glob("replications/*.npz"))
    if len(paths) > 1:
        store(folder, join(_read_replications(folder)))  # which takes the first file's name
        for path in paths[1:]:
            path.unlink()


def load_study(folder: str | os.PathLike[str]) -> Study:
    """The study in a folder that `study(out=...)` wrote, with every replication that finished.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> result = jb.study(world, "streaming", steps=2000, reps=2, out="study")
        >>> jb.load_study("study").rows == result.rows
        True
    """
    folder = Path(folder)
    header, parts = _read_header(folder), _read_replications(folder)
    if not parts:
        raise ValueError(f"{folder} holds no finished replication. Run the study again.")
    return assemble(parts, None, **{key: header[key] for key in ("cells", "settings", "level")})


def _read_header(folder: Path) -> dict[str, Any]:
    path = folder / "settings.json"
    try:
        header = json.loads(path.read_bytes())
        version = int(header["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a study's settings. Use another folder.") from error
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, newer than {FORMAT}. Upgrade jaxbandit.")
    return {"version": "0.1.0 or 0.2.0", "code": None} | header  # Format 1 recorded neither.


def _read_replications(folder: Path) -> list[Replications]:
    def read(path: Path) -> Replications:
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                return Replications(**arrays)
        except (zipfile.BadZipFile, EOFError, ValueError, TypeError) as error:
            raise ValueError(f"{path} is damaged. Delete it and run the study again.") from error

    return [read(path) for path in sorted(folder.glob("replications/*.npz"))]


def _differences(old: Any, new: Any, path: str) -> list[str]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{path[1:]} was {old} and is now {new}"]
    return [
        difference
        for key in old | new
        # A new state's sums and memory are all zero, and later versions keep more of them.
        if not (key in ("sums", "memory") and new.get("type") == "State")
        for difference in _differences(old.get(key), new.get(key), f"{path}.{key}")
    ]
