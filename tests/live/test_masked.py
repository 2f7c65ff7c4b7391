"""A value that NumPy masks is a missing one. `test_experiment.py` has the calls of a service."""

from functools import partial

import numpy as np
from numpy.testing import assert_array_equal

import jaxbandit as jb

from ..problems import KEY, new_state
from .serving import XS, assert_same


def test_a_masked_value_is_never_learnt_by_the_pure_calls():
    state, X, y = new_state("streaming"), XS[:2], np.ones((2, 2), "float32")
    second = partial(np.ma.array, mask=[False, True])
    holed = np.ma.array(X, mask=X[1, 0, 0] == X)
    columns = X, *np.float32([[0, 0], [1, 1], [0.5, 0.5]])
    for place, masked in enumerate([holed, *map(second, columns[1:])]):
        given = *columns[:place], masked, *columns[place + 1 :]
        assert_array_equal(jb.replay(state, *given)[1].skipped, [False, True])
        assert jb.observe(state, *(column[1] for column in given))[1].skipped
    for Xs, ys in ((holed, y), (list(holed), y), (X, np.ma.array(y, mask=[[0, 0], [1, 1]]))):
        assert_array_equal(jb.rollout(state, Xs, ys, KEY)[1].skipped, [False, True])
        assert jb.update(state, Xs[1], ys[1], KEY)[1].skipped
    assert_same(jb.act(state, holed[1], KEY), jb.act(state, holed[1].filled(np.nan), KEY))
