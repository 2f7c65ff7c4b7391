"""The steps towards the best fit of one rank."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import MonkeyPatch

from jaxbandit._likelihood.expansion import Expansion
from jaxbandit._likelihood.frame import Form, Layout
from jaxbandit._likelihood.solver import newton_step, tangent_space


@given(st.integers(0, 2**31), st.sampled_from([(7, 5), (5, 7), (6, 6)]), st.integers(0, 2))
def test_a_step_by_conjugate_gradients_tends_to_newtons(seed, shape, rank):
    generator, layout = np.random.default_rng(seed), Layout(shape, 2, 2)
    bases = tuple(np.linalg.qr(generator.normal(size=(side, side))).Q for side in shape)
    corner = np.eye(*shape) * (np.arange(shape[1]) < rank)
    position = layout.turned(layout.join(corner, np.ones(2)), bases)
    features = generator.normal(size=(200, layout.size))
    information = Form(features.T @ features, 200.0)
    expansion = Expansion(
        layout, position, 10 * generator.normal(size=len(position)), *[information] * 2
    )
    space = tangent_space(layout, position, bases, rank, rank)
    with MonkeyPatch.context() as patch:
        patch.setattr("jaxbandit._likelihood.solver.CONJUGATE_STEPS", 20)
        steps = [newton_step(expansion, position, space, rank, exact) for exact in (False, True)]
    assert np.any(steps[1])
    np.testing.assert_allclose(*steps, atol=1e-7)
