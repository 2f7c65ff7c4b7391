"""`jaxbandit study` as a user runs it: alone, on several devices, in two processes, and killed."""

import inspect
import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit._cli import app
from jaxbandit._cli.study_settings import resolve

pytestmark = pytest.mark.slow

SMALL = ["study", "--shape", "8x6", "--rank", "2", "--start", "cold", "--steps", "5,100"]
SMALL += ["--method", "streaming"]


def invoke(*arguments):
    return CliRunner().invoke(app, [*SMALL, *map(str, arguments)])


ON_CORES = """
import os
os.cpu_count = lambda: {0}
os.sched_getaffinity = lambda process: range({0})
from jaxbandit._cli import app
app()
"""


def launch(*arguments, cores=None, **variables):
    program = ["-c", ON_CORES.format(cores)] if cores else ["-m", "jaxbandit"]
    command = [sys.executable, *program, *SMALL, "--json", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0
    return output


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return folder, invoke("--reps", 64, "--json", "--out", folder)


def assert_same(folder, expected):
    found, expected = (jb.load_study(path).estimates for path in (folder, expected))
    np.testing.assert_allclose(found.value[:, :64], expected.value, atol=1e-3)


def test_json_and_the_folder(alone):
    folder, result = alone
    report = json.loads(result.stdout)
    assert set(report) == {"seconds_setup", "seconds_run", "devices", "rows"}
    assert {row["target"] for row in report["rows"]} == {"T1", "T2", "T3", "difference", "value"}
    first = report["rows"][0]
    expected = {"method": "streaming", "steps": 5, "epsilon": 0.1, "sigma": 0.1, "arm": 0}
    assert first | expected | {"failed": 64, "coverage": 0, "length": None} == first
    assert "No information" in result.stderr
    assert len((folder / "table.csv").read_text().splitlines()) == 1 + len(report["rows"])
    assert (folder / "standardised.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_method_is_that_of_init():
    default = type(jb.init((8, 6), 2).estimator).__name__.lower()
    assert inspect.signature(jb.study).parameters["methods"].default == default
    assert resolve({}, None)[1]["methods"] == [default]


def test_a_file_as_windows_saves_it_gives_the_same_study_and_options_override_it(alone, tmp_path):
    config = tmp_path / "study.toml"
    config.write_bytes(b"\xef\xbb\xbfreps = 64\r\nshape = [9, 9]\r\n[grid]\r\nepsilon = [0.1]\r\n")
    result = invoke("--config", config, "--out", alone[0])
    assert result.exit_code == 0
    assert "64 replications" in result.stdout and "difference" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epsilon", "0"], "epsilon must be in (0, 1], but is 0"),
        (["--rank", "7"], "rank is 7"),
        (["--shape", "8"], "shape must be like 50x50"),
        (["--shape", "2000x2000"], "at most a million"),
        (["--steps", "1e3"], "steps must be whole numbers"),
        (["--reps", "0"], "reps must be at least 1"),
        (["--sigma", "nan"], "sigma must be"),
        (["--method", "best"], "method must be one of"),
        (["--method", "paper"], "needs a start"),
        (["--config", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_input_exits_with_a_message(arguments, message):
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_several_devices_give_the_same_results(alone, tmp_path):
    output = finish(launch("--reps", 64, "--out", tmp_path, JAX_NUM_CPU_DEVICES="2"))
    assert json.loads(output)["devices"] == 2
    assert_same(tmp_path, alone[0])


def test_hosts_with_unequal_cores_and_devices_give_the_same_results(alone, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    hosts = [
        {"JAX_PROCESS_ID": "0", "cores": 8},
        {"JAX_PROCESS_ID": "1", "cores": 1, "JAX_NUM_CPU_DEVICES": "3"},
    ]
    processes = [launch("--reps", 64, "--out", tmp_path, **shared, **host) for host in hosts]
    try:
        first, second = map(finish, processes)
    finally:
        processes[1].kill()
    assert (json.loads(first)["devices"], second) == (4, "")
    assert_same(tmp_path, alone[0])


def test_a_killed_study_goes_on_to_the_same_results(alone, tmp_path):
    process, deadline = launch("--reps", 64 * 10**4, "--out", tmp_path), time.monotonic() + 300
    while process.poll() is None and time.monotonic() < deadline:
        if any(tmp_path.glob("replications/*.npz")):
            break
        time.sleep(0.05)
    process.kill()
    process.communicate()
    finished = jb.load_study(tmp_path).regret.shape[1]
    assert 0 < finished < 64 * 10**4
    assert invoke("--reps", finished + 64, "--out", tmp_path).exit_code == 0
    assert jb.load_study(tmp_path).regret.shape[1] == finished + 64
    assert_same(tmp_path, alone[0])


def test_a_link_gives_a_study_of_newton_on_clicks(tmp_path):
    options = ["--shape", "8x6", "--rank", "2", "--steps", "4000", "--reps", "64"]
    done = CliRunner().invoke(app, ["study", *options, "--link", "logit", "--out", str(tmp_path)])
    assert done.exit_code == 0, done.output
    rows = [row for row in jb.load_study(tmp_path).rows if row["target"] == "T1"]
    assert {row["method"] for row in rows} == {"newton"}
    assert min(row["coverage"] for row in rows) > 0.95 - 4 * (0.95 * 0.05 / 64) ** 0.5


def test_an_error_in_printing_the_table_is_one_line(alone, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr("jaxbandit._study.results.by_run", fail)
    result = invoke("--reps", 64, "--out", alone[0])
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: Out of memory")
