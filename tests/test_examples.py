import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

from .logs.samples import public_data

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def run(name, folder, *options):
    """What the example printed. It must also have drawn a picture."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *options]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert imread(folder / f"{name}.png").std() > 0
    return done.stdout


def number(pattern, text):
    return float(re.search(pattern + r" ([\d.]+)", text)[1])


def test_a_designed_schedule_costs_less_than_the_default(tmp_path):
    text = run("design_experiment", tmp_path, "--steps=6", "--reps=8")
    assert number("learnt.*cost", text) < number("epsilon 0.1.*cost", text)


def test_a_learnt_step_size_beats_the_default_on_fresh_seeds(tmp_path):
    text = run("learn_step_size", tmp_path, "--steps=6", "--reps=2")
    assert number("learnt / default:", text) < 1 - 2 * number("standard error", text)


def test_influence_predicts_what_a_changed_reward_does(tmp_path):
    text = run("influence", tmp_path, "--rounds=500", "--checks=6")
    assert number("one reward changed:", text) < 0.05


def test_a_rank_shortens_the_intervals_on_patches_of_a_real_image(tmp_path):
    assert number("over that at none:", run("crops", tmp_path)) < 1


def test_one_matrix_gives_finite_intervals_on_the_open_bandit_log(tmp_path):
    files = map(public_data, ("obd_random_all.csv.gz", "obd_random_all_item_context.csv"))
    text = run("open_bandit", tmp_path, *files)
    assert number("Finite intervals:", text) == 100 and "Rows repeat" not in text
