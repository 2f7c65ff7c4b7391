"""Each message as its user sees it: in their own spelling, with a cure that they have, and once."""

import ast
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._cli.spelling import respelt
from jaxbandit._core.checks import check_shape
from jaxbandit._offline.judge import _message, _use_glm

from ..logs.samples import cells, simulate, text
from .test_output import run

ARRAYS = simulate(rounds=600)


def test_only_the_command_line_names_options():
    package = Path(jb.__file__).parent
    trees = [ast.parse(x.read_text()) for x in package.rglob("*.py") if x.parent.name != "_cli"]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [str(x.value) for x in nodes if isinstance(x, ast.Constant) and x not in docstrings]
    options = set(re.findall(r"--[a-z-]+(?![\w-])", run("analyze", "--help").stdout)) - {"--json"}
    assert "--unit" in options
    named = re.findall(r"--[a-z-]+| --$", "\n".join(texts), re.MULTILINE)
    assert not {*options, " --"} & set(named)


@pytest.mark.parametrize(
    ("python", "command_line"),
    [
        ("The arm's `unit`, or the rows' `unit`.", "The arm's --unit, or the rows' --unit."),
        ("Give half_life=40. Or period=(905, None).", "Give --half-life 40. Or --period 905:."),
        ('Use rank="auto", or shared=True.', "Use --rank auto, or --shared."),
        ("As in unit='a b' or steps=[10, 30].", "As in --unit 'a b' or --steps 10,30."),
        ("half_life must be a number", "--half-life must be a number"),
        ("Arm 'a rank=2 b' and \"it's `unit` \" in rank=2.csv, a/rank=2 or half_life.csv", None),
        ("The rank, the unit and step_size=3", None),
    ],
)
def test_keywords_become_options_and_the_users_text_stays(python, command_line):
    options = ("unit", "half_life", "period", "rank", "shared", "steps")
    assert respelt(python, options) == (command_line or python)


def test_drift_is_cured_in_the_users_own_spelling(tmp_path):
    path, step = tmp_path / "log.npz", 2 * (np.arange(600) >= 400)
    np.savez(path, **ARRAYS | {"reward": ARRAYS["reward"] + step})
    (warning,) = (found := jb.analyze(path)).warnings
    life, start = re.search(r"half_life=(\d+)\. .* period=\((\d+), None\) ", warning).groups()
    assert "--" not in found.summary()
    shown = json.loads(run("analyze", path, "--json").stdout)
    assert re.search(f"--half-life {life}. .* --period {start}: ", shown["warnings"][0])
    assert not re.search("[=`]", "".join(shown["reasons"] + shown["warnings"]))


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ([], "with --missing fill, or leave such rows out with --skip-bad-rows."),
        (["--unit", "person"], "Check --unit."),
        (["--weight-power", 2], "--weight-power must be in [0, 1]"),
        (["--skip-bad-rows", "--shared", "--baseline", 0], "With --shared all arms"),
        (["--skip-bad-rows", "--method", "paper", "--half-life", 99], "--method paper has no"),
    ],
)
def test_a_refusal_names_options(tmp_path, options, refusal):
    lines = cells(ARRAYS)
    lines[9][-1] = ""
    (tmp_path / "log.csv").write_text(text(lines))
    assert refusal in run("analyze", tmp_path / "log.csv", *options).stderr


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        (["--method", "best"], "uncorrected, least_squares, but is 'best'."),
        (["--method", "paper", "--link", "logit"], "and takes no --link."),
        (["--steps", "0"], "for example, --steps 1000,3000."),
    ],
)
def test_a_refused_study_shows_no_python(options, refusal):
    assert run("study", "--shape", "8x6", *options).stderr.strip().endswith(refusal)


@pytest.mark.parametrize(
    ("shape", "expected", "end"),
    [
        ((8, 8), (2, 8, 8), "An axis is missing."),
        ((6, 8), (..., 2, 8, 6), "An axis is missing."),
        ((3, 8, 8), (2, 8, 8), "must have (2, 8, 8)."),
        ((6, 8), (..., 8, 6), "swap its last two axes."),
    ],
)
def test_an_array_is_called_transposed_only_if_it_is(shape, expected, end):
    with pytest.raises(ValueError, match=re.escape(end) + "$"):
        check_shape("X", np.zeros(shape), expected)


@pytest.mark.parametrize(
    ("slip", "count"), [("treatd", 1), ("treatd", 12), ("Control", 3), ("Treated", 40), ("NA", 2)]
)
@pytest.mark.parametrize("options", [{}, {"covariates": "age", "unit": "person", "rank": 1}])
def test_a_mistyped_arm_gets_one_warning(slip, count, options):
    arms = np.array(["control", "treated"])[ARRAYS["action"]]
    arms[rows := np.flatnonzero(ARRAYS["action"])[20 : 20 + count]] = slip
    log = ARRAYS | {"action": arms, "age": np.arange(600) % 7, "person": np.arange(600) // 2}
    (warning,) = jb.analyze(log, **options).warnings
    assert f"arm {slip!r} has {count}." in warning and f"data row {rows[0] + 1}." in warning


def test_a_mistyped_arm_hides_no_warning_about_another():
    actions = np.where(np.arange(600) == 50, 2, ARRAYS["action"])
    found = jb.analyze(ARRAYS | {"action": actions, "reward": ARRAYS["reward"] * (actions == 0)})
    assert [x[:22] for x in found.warnings] == ["Too few rounds: arm 2 ", "Arm 1. Its rewards nev"]


def test_an_arm_that_is_rare_only_in_the_period_is_still_warned_of():
    assert "No information" in "".join(jb.analyze(ARRAYS, period=(0, 25)).warnings)


def test_a_mistyped_propensity_gets_one_warning():
    propensities = np.where(np.arange(600) == 300, 1e-5, ARRAYS["propensity"])
    (warning,) = jb.analyze(ARRAYS | {"propensity": propensities}).warnings
    assert warning.startswith("Data row 301 has a propensity of 1e-05")


@pytest.mark.parametrize("finding", jb.Status)
def test_a_replay_is_cured_only_by_what_analyze_has(finding):
    message = _message(finding, 'Use method="glm".')
    assert not re.search(r"newton|gram|streaming|analyze|info\.|state with|step.size", message)


@pytest.mark.parametrize(("shape", "cure"), [((4, 3), 'method="glm"'), ((9000, 3), "has room")])
def test_glm_is_advised_only_if_it_has_room(shape, cure):
    assert cure in _use_glm(SimpleNamespace(rank=None, log=SimpleNamespace(shape=shape)))


@pytest.mark.parametrize("name", ["DIVERGED", "NOT_CONVERGED", "RANK_TOO_LOW", "DRIFT"])
def test_a_finding_that_any_method_can_have_names_none(name):
    assert not re.search("paper|published|streaming|newton|gram", jb.Status[name].messages[0])


def test_contexts_that_are_not_isotropic_get_one_warning():
    symptom = jb.Status.NOT_CONVERGED
    status = np.array([jb.Status.NOT_ISOTROPIC | symptom, symptom])
    one, both = (jb.Estimate(np.ones(n), np.ones(n), status[:n]).summary() for n in (1, 2))
    assert one.count("Warning") == 1 and "not isotropic" in one and "not converged" in both
