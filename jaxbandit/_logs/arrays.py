"""Logs that are arrays: an .npz file, or a mapping like one."""

import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .columns import Names, check_entries, find_roles, listed, plain, typed
from .log import Label
from .source import Cells, Source, batch_length


class Archive(Mapping[str, np.ndarray]):
    """An .npz file whose arrays are unpacked into a folder and mapped, never held in memory."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder = path, folder
        if not zipfile.is_zipfile(path):
            raise ValueError("This is not an .npz file. Write it with numpy.savez.")

    def __iter__(self) -> Iterator[str]:
        with zipfile.ZipFile(self._path) as archive:
            return iter([name[:-4] for name in archive.namelist() if name.endswith(".npy")])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            with zipfile.ZipFile(self._path) as archive:
                return np.load(archive.extract(f"{name}.npy", self._folder), mmap_mode="r")
        except (ValueError, EOFError, zlib.error, zipfile.BadZipFile):
            raise ValueError(
                f"The array {name!r} is pickled or damaged, and pickles are never loaded. "
                "Save it again as numbers or text, after .astype(float) or .astype(str)."
            ) from None


def open_arrays(arrays: Mapping[str, Any], names: Names) -> Source:
    """Arrays named as a table's columns are, with all the contexts in one."""
    header = [str(name) for name in arrays]
    columns = [header[position] for position in find_roles(header, names).values()]
    action, *outcomes = vectors = [np.asarray(arrays[name]) for name in columns]
    rounds = len(action) if action.ndim else 0
    for name, vector in zip(columns, vectors, strict=True):
        if vector.shape not in ((rounds,), (rounds, 1)):
            raise ValueError(
                f"{name!r} has shape {vector.shape}, but must have one value a round: ({rounds},)."
            )
    wanted = plain(names.context or "context")
    key = next((name for name in header if plain(name) == wanted), None)
    if key is None and names.context:
        raise ValueError(f"There is no array {names.context!r}, only {listed(header)}.")
    contexts = np.empty((rounds, 0, 0)) if key is None else np.asarray(arrays[key])
    if contexts.ndim != 3 or len(contexts) != rounds:
        raise ValueError(
            f"{key!r} has shape {contexts.shape}, but must have one matrix a round: "
            f"({rounds}, rows, columns)."
        )
    _, height, width = contexts.shape
    check_entries(height * width)
    for name, values in zip([*columns[1:], key], [*outcomes, contexts], strict=True):
        if not np.can_cast(values.dtype, np.float64, "same_kind"):
            raise ValueError(f"{name!r} holds {values.dtype}. Convert it with .astype(float).")

    def cells() -> Generator[Cells]:
        length = batch_length(height * width)
        for start in range(0, rounds, length):
            rows = slice(start, start + length)
            played = action[rows].ravel()
            if played.dtype == object:
                played = np.array(["" if arm is None else str(arm) for arm in played])
            arms, codes = np.unique(played.astype(str), return_inverse=True)
            numbers = np.column_stack([values[rows] for values in outcomes]).astype(np.float64)
            entries = contexts[rows].reshape(len(codes), height * width)
            entries = entries.astype(np.result_type(entries, np.float32))
            yield Cells(arms.tolist(), codes, numbers, entries, np.zeros(len(codes), bool))

    def text(row: int, column: int) -> str:
        return str([*(vector.flat[row] for vector in vectors), *contexts[row].flat][column])

    labels = _labels(arrays, "row_labels", height), _labels(arrays, "column_labels", width)
    columns += [f"{key}[{row}, {column}]" for row in range(height) for column in range(width)]
    return Source(labels, columns, cells(), text)


def _labels(arrays: Mapping[str, Any], name: str, count: int) -> list[Label]:
    if name not in list(arrays):
        return list(range(count))
    labels = typed(np.ravel(arrays[name]).astype(str).tolist())
    if not len(set(labels)) == len(labels) == count:
        raise ValueError(
            f"{name!r} must hold {count} different labels, but holds {listed(labels)}."
        )
    return labels
