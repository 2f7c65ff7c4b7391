"""A study's folder resumes and grows, opens in every later version, and never mixes numbers."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import jaxbandit as jb

from ..problems import rounded_matrices, world
from .small import small_study

STORED = Path(__file__).with_name("stored")


def study_of_three(out):
    methods = {
        "paper": {"start": rounded_matrices(), "step_size": jb.schedules.Power(0.05)},
        "streaming": {"policy": jb.policies.Softmax(0.5)},
        "gram": {"epsilon": 0.5},
    }
    environment = jb.Environment(rounded_matrices(), sigma=0.25)
    return jb.study(environment, methods, steps=[300, 600], reps=2, seed=3, out=out)


def study_of_four(out):
    methods = {"paper": {}, "streaming": {}, "gram": {}}
    methods["newton"] = {"policy": jb.policies.Softmax(0.5)}
    return jb.study(world(), methods, steps=[300, 600], reps=2, seed=3, out=out)


CALLS = {
    "0.1.0": study_of_three,
    "0.1.0-small": lambda out: small_study(reps=4, out=out),
    "0.2.0": study_of_four,
}
"""The call with which each release wrote its folder. They are never written again."""


def change_header(folder, **changes):
    path = folder / "settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_last_replication(folder, column, change):
    (path,) = folder.glob("replications/*.npz")
    arrays = dict(np.load(path))
    arrays[column][-1, -1] = change(arrays[column][-1, -1])
    np.savez(path, **arrays)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}


def test_a_folder_resumes_grows_and_refuses_other_settings(tmp_path):
    small_study(reps=[0, 3], out=tmp_path)
    grown = small_study(out=tmp_path)
    np.testing.assert_array_equal(grown.estimates.value, small_study().estimates.value)
    assert jb.load_study(tmp_path).rows == grown.rows
    assert small_study(out=tmp_path).devices == 0
    assert len(list(tmp_path.glob("replications/*"))) == 1
    for change, message in [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"environment": world(sigma=0.2)}, "environment.sigma was 0.1 and is now 0.2"),
        ({"environment": world(seed=1)}, "environment.matrices"),
        ({"epsilon": jb.schedules.Power()}, "shared.epsilon"),
    ]:
        with pytest.raises(ValueError, match=message):
            small_study(out=tmp_path, **change)
    part = next(tmp_path.glob("replications/*.npz"))
    part.write_bytes(part.read_bytes()[:200])
    with pytest.raises(ValueError, match="damaged"):
        jb.load_study(tmp_path)
    change_header(tmp_path, format=99)
    with pytest.raises(ValueError, match="Upgrade jaxbandit"):
        jb.load_study(tmp_path)


@pytest.mark.parametrize("name", CALLS)
def test_a_releases_folder_opens_whole_and_answers_the_call_that_wrote_it(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "study")
    table = (folder / "table.csv").read_text()
    assert jb.load_study(folder).to_csv() == table
    again = CALLS[name](folder)
    assert (again.devices, again.to_csv()) == (0, table)


def test_a_releases_folder_with_other_numbers_is_not_added_to(tmp_path):
    folder = shutil.copytree(STORED / "0.1.0-small", tmp_path / "study")
    change_last_replication(folder, "stderr", lambda x: 1.01 * x)
    before = contents(folder)
    with pytest.raises(ValueError, match=r"written by jaxbandit 0\.1\.0 .* other numbers"):
        small_study(out=folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("column", "change"),
    [("value", lambda x: x + 0.01), ("stderr", lambda x: np.inf), ("status", lambda x: x ^ 1)],
)
def test_other_code_is_refused_if_one_number_differs_though_the_version_is_the_same(
    column, change, tmp_path
):
    small_study(reps=3, out=tmp_path)
    change_header(tmp_path, code="other")
    change_last_replication(tmp_path, column, change)
    with pytest.raises(ValueError, match=f"written by jaxbandit {version('jaxbandit')},"):
        small_study(out=tmp_path)


def test_other_code_goes_on_if_it_gives_the_same_numbers(tmp_path):
    small_study(reps=[4, 1], out=tmp_path)
    change_header(tmp_path, code="other", version="0.0.1")
    grown = small_study(out=tmp_path)
    np.testing.assert_array_equal(grown.estimates.value, small_study().estimates.value)
    assert json.loads((tmp_path / "settings.json").read_text())["version"] == version("jaxbandit")


def test_the_same_code_goes_on_although_rounding_took_a_replication_elsewhere(tmp_path):
    small_study(reps=3, out=tmp_path)
    change_last_replication(tmp_path, "value", lambda x: x + 0.01)
    assert small_study(out=tmp_path).regret.shape[1] == 6
