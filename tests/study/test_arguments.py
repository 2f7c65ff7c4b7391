"""A study takes what a researcher would pass."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit._study.design import checked_grid, design
from jaxbandit._study.methods import named_methods, spelt_out
from jaxbandit.estimators import Streaming, pytree
from jaxbandit.policies import Softmax

from ..problems import KEY, SHAPE, assert_mean, new_state, rounds, world


@pytree
class Mine(Streaming):
    power: float = 0.5

    def weight(self, propensity):
        return propensity**-self.power


def planned(methods, environment=None, grid=None, **settings):
    environment = world(value=1.0) if environment is None else environment
    return design(
        environment, named_methods(methods), None, checked_grid(grid or {}), settings, [9], 0
    )


@pytest.mark.parametrize(
    ("methods", "labels"),
    [
        (Mine(), ["Mine"]),
        (["streaming", Mine(), "uncorrected"], ["streaming", "Mine", "uncorrected"]),
        ({"mine": Mine(), "theirs": "streaming"}, ["mine", "theirs"]),
        ({"method": "streaming", "epsilon": 0.2}, ["streaming (epsilon = 0.2)"]),
        ({"streaming": {"epsilon": 0.2}}, ["streaming"]),
    ],
)
def test_methods_go_by_their_labels_or_their_own_names(methods, labels):
    assert list(dict.fromkeys(cell["method"] for cell in planned(methods).cells)) == labels


def test_a_grid_reaches_the_world_the_estimator_and_the_policy_and_others_ignore_it():
    methods = {"mine": Mine(), "warm": {"method": "streaming", "policy": Softmax()}}
    methods["ready"] = new_state("streaming")
    grid = {"singular_values": {"weak": (0.5, 0.5)}, "power": [0.25], "temperature": [2.0, 3.0]}
    plan = planned(methods, lambda singular_values: world(singular_values, value=1.0), grid)
    mine, _, warm, warmer, *_ = (run.state for run in plan.runs)
    assert (mine.estimator.power, warm.policy.temperature, warmer.policy.temperature) == (
        0.25,
        2,
        3,
    )
    assert_allclose(np.linalg.norm(plan.environments[0].matrices[0]), 0.5**0.5, rtol=1e-5)
    assert plan.cells[0]["singular_values"] == "weak" and len(plan.runs) == 6


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"methods": Mine}, r"Write Mine\(\)"),
        ({"methods": "papr"}, "one of 'paper'"),
        ({"methods": [Mine(), Mine(power=1.0)]}, "Label them, as in"),
        ({"methods": 3}, 'as in "streaming"'),
        ({"methods": {}}, 'as in "streaming"'),
        ({"environment": np.ones((2, 8, 6))}, r"as in environments.low_rank\("),
        ({"environment": lambda: 3}, r"as in environments.low_rank\("),
        ({"grid": ["sigma"]}, "as in grid={"),
        ({"grid": {"sigma": 0.1}}, "as in grid={"),
        ({"grid": {"shape": [(4, 3)]}}, "give a function"),
        ({"grid": {"powr": [1]}}, "epsilon"),
        ({"targets": "T1"}, r"np.eye\(8, 6\)"),
        ({"steps": "many"}, r"steps=\[1000, 3000\]"),
        ({"reps": 0}, "reps=1000"),
        ({"level": "high"}, "level=0.95"),
        ({"seed": -1}, "seed=0"),
        ({"chunk": 0}, "chunk=50"),
        ({"out": 3}, 'out="results"'),
    ],
)
def test_a_wrong_argument_is_shown_a_right_one(change, shown):
    arguments = {"environment": world(), "methods": "streaming", "steps": 100, "reps": 2}
    with pytest.raises(ValueError, match=shown):
        jb.study(**arguments | change)


def test_least_squares_has_the_textbooks_estimate_and_intervals():
    (Xs, ys), settings = rounds(), spelt_out({"method": "least_squares"}, SHAPE)
    state, info = jb.rollout(jb.init(SHAPE, **settings), Xs, ys, KEY)
    played = np.asarray(info.action) == 1
    features = np.column_stack([Xs.reshape(len(Xs), -1), np.ones(len(Xs))])[played]
    slopes, (squares,), *_ = np.linalg.lstsq(features, ys[played, 1])
    variances = np.diag(np.linalg.inv(features.T @ features)) * squares / (played.sum() - 49)
    found = jb.entries(state, arm=1)
    assert_allclose(np.ravel(found.value), slopes[:-1], atol=1e-4)
    # Each of the sandwich's variances has the relative error sqrt(8 / n).
    ratios = np.ravel(found.stderr) ** 2 / variances[:-1]
    assert_allclose(ratios, 1, atol=4 * (8 / played.sum()) ** 0.5)
    assert_mean(ratios, 1)


@cache
def across_shapes(*shapes, chunk=None):
    grid = {"shape": list(shapes), "sigma": [0.1, 0.5]}
    methods = {"ours": "streaming", "bold & 50%": {"method": "streaming", "epsilon": 0.5}}
    settings = {"singular_values": (1.0,), "steps": 1000, "reps": 6, "chunk": chunk}
    return jb.study(jb.environments.low_rank, methods, grid=grid, **settings)


def test_each_shape_gives_what_it_would_alone():
    both, alone = across_shapes((3, 2), (4, 3)), across_shapes((4, 3))
    assert both.cells[32:] == alone.cells
    assert_allclose(both.estimates.value[32:], alone.estimates.value, atol=1e-5)


def test_a_comparison_is_paired():
    result = across_shapes((3, 2), (4, 3))
    row = result.compare("bold & 50%", "ours").iloc[-1]
    gaps = result.regret[-1] - result.regret[-9]
    assert (row["shape"], row["sigma"], row["target"]) == ("4 x 3", 0.5, "value")
    assert_allclose([row.regret, row.regret_se], [gaps.mean(), gaps.std(ddof=1) / 6**0.5], 1e-5)
    assert result.to_frame()["coverage"].tolist() == [x["coverage"] for x in result.rows]
