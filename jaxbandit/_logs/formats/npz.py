"""Logs in an .npz file. Its arrays are read a slice at a time, and never unpacked or mapped."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..columns import Options
from ..source import Table
from .arrays import Arrays, Sliced


@contextmanager
def open_table(path: Path, options: Options) -> Iterator[Table]:
    if not zipfile.is_zipfile(path):
        raise ValueError("This is not an .npz file. Write it with numpy.savez.")
    with ExitStack() as files:
        yield Arrays(Archive(files.enter_context(zipfile.ZipFile(path)), files), options)


class Archive(Mapping[str, Any]):
    """The arrays of an .npz file. `files` closes those that have been opened."""

    def __init__(self, archive: zipfile.ZipFile, files: ExitStack) -> None:
        self._archive, self._files = archive, files
        self._names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Any:
        with _damage_named(name):
            member = self._files.enter_context(self._archive.open(f"{name}.npy"))
            return Packed(name, member)


class Packed(Sliced):
    """One array of an .npz file."""

    def __init__(self, name: str, member: IO[bytes]) -> None:
        self.name, self.member = name, member
        formats = np.lib.format
        old = formats.read_magic(member) == (1, 0)
        header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
        self.shape, by_columns, self.dtype = header(member)
        if self.dtype.hasobject:
            raise ValueError("pickled")
        self._start = member.tell()
        # In Fortran order a round's values lie all over the file, so the array is read at once.
        self._whole = np.asarray(self) if by_columns else None

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with _damage_named(self.name):
            self.member.seek(0)
            return np.asarray(np.lib.format.read_array(self.member), dtype)

    def __getitem__(self, rounds: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole[rounds]
        start, stop, _ = rounds.indices(self.shape[0])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with _damage_named(self.name):
            self.member.seek(self._start + start * size)
            values = np.frombuffer(self.member.read((stop - start) * size), self.dtype)
            return values.reshape(stop - start, *self.shape[1:])


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile):
        raise ValueError(
            f"The array {name!r} is pickled or damaged, and pickles are never loaded. "
            "Save it again as numbers or text, after .astype(float) or .astype(str)."
        ) from None
