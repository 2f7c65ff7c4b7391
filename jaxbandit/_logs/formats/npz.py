"""Logs in an .npz file. Its arrays are read a slice at a time, and never unpacked or mapped."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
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
    with zipfile.ZipFile(path) as archive, ExitStack() as files:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name[:-4]: Packed(files.enter_context(archive.open(name))) for name in names}
        yield Arrays(arrays, options)


class Packed(Sliced):
    """One array of an .npz file."""

    def __init__(self, member: IO[bytes]) -> None:
        self._member, self._name, formats = member, member.name[:-4], np.lib.format
        with _damage_named(self._name):
            old = formats.read_magic(member) == (1, 0)
            header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
            self.shape, self._by_columns, self.dtype = header(member)
        self._start = member.tell()

    @cached_property
    def _whole(self) -> np.ndarray:
        with _damage_named(self._name):
            self._member.seek(0)
            return np.lib.format.read_array(self._member)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._whole, dtype)

    def __getitem__(self, rounds: slice) -> np.ndarray:
        # In Fortran order a round's values lie all over the file.
        if self._by_columns:
            return self._whole[rounds]
        start, stop, _ = rounds.indices(self.shape[0])
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        with _damage_named(self._name):
            self._member.seek(self._start + start * size)
            values = np.frombuffer(self._member.read((stop - start) * size), self.dtype)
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
