"""Settings that cannot work are refused, with the cause and the cure."""

import jax
import numpy as np
import optax
import pytest

import jaxbandit as jb

from ..problems import RANK, SHAPE, near, new_state, world

PAPER = {"method": "paper", "start": np.ones((2, *SHAPE))}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 0}, r"epsilon must be in \(0, 1\], but is 0"),
        ({"epsilon": 1.5}, r"epsilon must be in \(0, 1\], but is 1.5"),
        ({"epsilon": lambda t: 2 / t}, r"epsilon must be in \(0, 1\], but is 2"),
        ({"rank": 7}, "rank is 7.*at most 6"),
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": 1.5}, "rank must be a whole number"),
        ({"shape": 8}, "shape must be"),
        ({"arms": 1}, "arms must be at least 2"),
        ({"method": "papre"}, "method must be one of paper, streaming"),
        ({"method": "paper"}, "nuclear_start"),
        ({"logged_by": "me"}, "logged_by must be one of self, other"),
        ({"start": np.ones((2, 6, 8))}, "start has shape.*transposed"),
        ({"start": np.full((2, *SHAPE), np.nan)}, "start must be finite"),
        ({"targets": np.ones(SHAPE)}, "targets has shape"),
        ({"method": "newton", "step_size": 0.1}, 'step_size is not a setting.*"paper"'),
        ({"weight_power": 2}, r"weight_power must be in \[0, 1\]"),
        ({"dtype": "float64"}, "jax_enable_x64"),
        ({"dtype": "float16"}, "dtype must be one of"),
        ({"row_covariance": np.ones((8, 8))}, "row_covariance must be symmetric and positive"),
        ({"context_mean": np.ones(6)}, "context_mean has shape"),
        ({"policy": "softmax"}, "policy must be a function"),
        ({"policy": jb.policies.Softmax(floor=0.6)}, r"floor must be in \[0, 1/2\]"),
        ({"policy": jb.policies.Softmax(0)}, "temperature must be positive"),
        ({"policy": lambda scores, t: scores + 1}, "sum to 1"),
        ({"policy": lambda scores, t: 0.5}, "policy's result has shape"),
        (PAPER | {"intercept": True}, 'intercept is not a setting.*"streaming"'),
        (PAPER | {"step_size": -1.0}, "step_size must be"),
        (PAPER | {"optimizer": optax.adam(0.1)}, "pass optax.adam and"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        jb.init(**{"shape": SHAPE, "rank": RANK} | settings)


def test_the_type_follows_the_start(float64):
    state = new_state("paper", start=near(world()).astype(np.float32))
    state, info = jb.update(state, np.ones(SHAPE), np.ones(2), jax.random.PRNGKey(0))
    results = (state, info, jb.entries(state, arm=0))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} == {"float32", "int32", "bool"}
    assert new_state("streaming").dtype == np.float64
