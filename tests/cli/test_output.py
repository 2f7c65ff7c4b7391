"""Labels stay text in every output, and a lack of memory or disk is one line with nothing left."""

import csv
import errno
import io
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit._cli import analyze, app
from jaxbandit._core.files import csv_text

from ..logs.samples import cells, simulate, text

ARRAYS = simulate(rounds=400)
CONTROLS = "\x1b\x07\x08\x9b\r\u202e"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, color=True)


@given(st.lists(st.sampled_from(["\r", "\n", "\t", ";", " ", '"', "=", "@", "a"]), max_size=4))
def test_no_label_splits_a_row_or_starts_a_formula(start):
    written = csv_text([["arm", "value"], ["".join(start) + "=1+1", -1.5]])
    assert len(written.splitlines()) == 2
    assert list(csv.reader(io.StringIO(written)))[1][1] == "-1.5"
    for separator in ",;\t":
        for row in csv.reader(written.splitlines(), delimiter=separator):
            assert not any(cell.strip().startswith(("=", "@")) for cell in row)


def test_control_characters_are_spelt_out_wherever_a_label_shows(tmp_path):
    arms = np.array(["a", f"b{CONTROLS}"])
    arrays = ARRAYS | {"action": arms[ARRAYS["action"]], f"age{CONTROLS}": np.arange(400) % 7}
    arrays["row_labels"] = [f"{row}{CONTROLS}=1" for row in range(4)]
    np.savez(path := tmp_path / "log\x1b[2J.npz", **arrays)
    options = ["--covariates", f"age{CONTROLS}", "--baseline", arms[1]]
    done, refused = (
        run("analyze", path, *options, "--out", tmp_path),
        run("analyze", path, "--unit", "x"),
    )
    assert (done.exit_code, refused.exit_code) == (0, 2)
    assert r"b\x1b\x07" in done.stdout and r"log\x1b[2J.npz" in refused.stderr
    files = [file.read_bytes().decode() for file in tmp_path.glob("*.csv")]
    for shown in (done.output, refused.output, jb.analyze(path).summary(), *files):
        assert not set(shown) & set(CONTROLS)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.\nMore"),
    ],
)
def test_out_of_memory_is_one_line(monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(analyze, "analyze", fail)
    result = run("analyze", "log.csv")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and line.startswith("Error: Out of memory")


def test_a_disk_that_fills_leaves_the_earlier_report_whole(tmp_path, monkeypatch):
    def sync(file):
        if os.fstat(file).st_size > 10_000:  # which only the page is
            raise OSError(errno.ENOSPC, "No space left on device")

    np.savez(tmp_path / "log.npz", **{name: ARRAYS[name] for name in ("action", "reward")})
    (out := tmp_path / "out").mkdir()
    (out / "effects.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", sync)
    result = run("analyze", tmp_path / "log.npz", "--propensity", 0.5, "--out", out)
    assert {file.name: file.read_text() for file in out.iterdir()} == {"effects.csv": "earlier"}
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and line.startswith("Error: Out of disk space")


@pytest.mark.parametrize("name", ["log.csv", "log.npz"])
def test_no_room_for_the_rounds_is_one_line_and_leaves_no_copy(tmp_path, name):
    pytest.importorskip("resource")
    (tmp_path / "log.csv").write_text(text(cells(ARRAYS)))
    np.savez(tmp_path / "log.npz", **ARRAYS)
    (temporary := tmp_path / "temporary").mkdir()
    program = (
        "import resource; from jaxbandit._cli import app;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); app()"
    )
    command = [
        sys.executable,
        "-c",
        program,
        "analyze",
        tmp_path / name,
        "--out",
        temporary / "out",
    ]
    # Under the limit, Python would cache bytecode that is cut short.
    variables = os.environ | {"TMPDIR": str(temporary), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("Error: Out of disk space")
    assert list(temporary.iterdir()) == []
