"""A user's `jit` optimises fully, which the other tests do not, and XLA has miscompiled there.

`make test-optimised` runs this without `conftest.py`, which lowers the optimisation.
"""

import jax
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb

from .problems import KEY, new_state, rounds


@pytest.mark.parametrize("method", ["paper", "streaming", "newton"])
def test_a_users_jit_changes_no_answer(method):
    def entries(state, Xs, ys):
        return jb.entries(jb.rollout(state, Xs, ys, KEY)[0], arm=1)

    plain, jitted = (f(new_state(method), *rounds()) for f in (entries, jax.jit(entries)))
    assert_allclose((jitted.value - plain.value) / plain.stderr, 0, atol=1e-3)
    assert_allclose(jitted.stderr, plain.stderr, rtol=1e-3)
