"""Writing files so that a crash leaves the old one whole, and text stays text."""

import csv
import io
import json
import math
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""What ends a line, commands a terminal, turns the text that follows round, or has no UTF-8."""

BEFORE_A_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+@-])')
"""In many countries a spreadsheet starts a new cell at each semicolon."""


@contextmanager
def atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8, atomically."""
    write_texts({Path(path): text})


def write_texts(texts: Mapping[Path, str]) -> None:
    """Write several files, of which none takes its place before all are on disk."""
    with ExitStack() as drafts:
        for path, text in texts.items():
            file = drafts.enter_context(atomically(path))
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())


def printable(text: str) -> str:
    """Text with each control character spelt out, as Python would write it."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """CSV with one line a row. An apostrophe keeps a spreadsheet from running text as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [BEFORE_A_FORMULA.sub(r"\1'", printable(x)) if isinstance(x, str) else x for x in row]
        for row in rows
    )
    return buffer.getvalue()


def json_text(value: Any, indent: int | None = None) -> str:
    """Strict JSON: arrays become lists, and what is not finite becomes null."""

    def plain(item: Any) -> Any:
        item = item.tolist() if hasattr(item, "tolist") else item
        if isinstance(item, dict):
            return {key: plain(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [plain(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(plain(value), indent=indent, allow_nan=False)
