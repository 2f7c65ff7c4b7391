"""The p-value of `equal_arms` is the tail of the law that it names."""

import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb

from ..problems import METHODS, finished, world


@pytest.mark.parametrize("method", METHODS)
def test_the_p_value_is_the_tail_of_snedecors_f(method):
    state = finished(method, jb.Environment(np.asarray(world().matrices)[[0, 0]]))
    test, sample = jb.equal_arms(state), min(jb.diagnose(state).effective_observations)
    expected = stats.f.sf(test.statistic / test.degrees_of_freedom, test.degrees_of_freedom, sample)
    assert 0.001 < expected < 0.999
    assert test.p_value == pytest.approx(expected, rel=1e-3)
